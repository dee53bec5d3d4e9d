import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { encodeRecords, replay, snapshotEntry } from '../../src/counters/log/entries.ts';
import { appliedLimit, expiryOf } from '../../src/model/applied-limit.ts';
import { ALL_AGENTS, OwnerState } from '../../src/model/owner-state.ts';
import { applyRecord } from '../../src/model/record.ts';
import { takeSnapshot } from '../../src/model/snapshot.ts';
import { SAMPLE_LOG, SAMPLE_SNAPSHOT_END, SAMPLE_STATE, T } from './sample-log.ts';

// Replaying throws outcomes away, so they are taken from the model.
vi.mock('../../src/model/record.ts', { spy: true });

const ID = 'process10000001';
const DAY = 86_400_000;

/** A charge's outcome as the sample log has it. */
const outcomeOf = (value) => value.refusals?.reduce((bits, index) => bits | (1 << index), 0) ?? value;

function outcomesOf(state, entry) {
  vi.mocked(applyRecord).mockClear();
  replay(state, entry);
  return vi.mocked(applyRecord).mock.results.map(({ value }) => outcomeOf(value));
}

/** All that a state holds, read without the code of snapshots. */
function contentsOf(state) {
  const [counters, starvedUntil] = [{}, {}];
  for (const [pool, key] of state.keys.entries()) {
    for (const [row, holder] of ['person', 'agents', ...state.agents].entries()) {
      if (state.entries(pool, row).length > 0) counters[`${key} ${holder}`] = state.entries(pool, row);
      if (state.starvedUntil(pool, row) > 0) starvedUntil[`${key} ${holder}`] = state.starvedUntil(pool, row);
    }
  }
  return {
    expiresAt: state.expiresAt,
    counters,
    starvedUntil,
    holds: [...(state.holds?.values() ?? [])],
    contention: Object.fromEntries(state.contention ?? []),
    largeCalls: Object.fromEntries(state.largeCalls ?? []),
  };
}

test.each([
  ['UTC', 0, T],
  ['Pacific/Kiritimati', -840, Date.UTC(2040, 0, 1)],
  ['America/St_Johns', 210, 0],
])('the sample log gives its outcomes and its state in %s, whatever the clock says', (timeZone, offset, now) => {
  vi.stubEnv('TZ', timeZone);
  vi.useFakeTimers({ now });
  onTestFinished(() => void vi.useRealTimers().unstubAllEnvs());
  expect(new Date(T).getTimezoneOffset()).toBe(offset);

  const state = new OwnerState();
  expect(SAMPLE_LOG.map(({ entry }) => outcomesOf(state, entry))).toEqual(SAMPLE_LOG.map(({ outcomes }) => outcomes));
  expect(contentsOf(state)).toEqual(SAMPLE_STATE);
});

test('each entry of the sample log is written as it was read', () => {
  const state = new OwnerState();
  const [snapshot, ...others] = SAMPLE_LOG.map(({ entry }) => entry);
  replay(state, snapshot);
  expect(snapshotEntry(ID, state)).toBe(snapshot);
  for (const entry of others) {
    outcomesOf(state, entry);
    const records = vi.mocked(applyRecord).mock.calls.map(([, record]) => record);
    expect(encodeRecords(records)).toBe(entry.slice(entry.indexOf(' ') + 1));
  }
});

test('a snapshot of the sample log keeps its format, and loads as the same state', () => {
  const [state, loaded] = [new OwnerState(), new OwnerState()];
  for (const { entry } of SAMPLE_LOG) replay(state, entry);
  const snapshot = snapshotEntry(ID, state);
  expect(snapshot.slice(-SAMPLE_SNAPSHOT_END.length)).toBe(SAMPLE_SNAPSHOT_END);
  replay(loaded, snapshot);
  expect(contentsOf(loaded)).toEqual(SAMPLE_STATE);
});

test.each([
  ['records of a newer format', `${ID}${T} 3c\t"a"\t1\t[]`],
  ['a snapshot of a newer format', `${ID}0 3s\t[0,[],[],[]]`],
  ['a record of an unknown kind', `${ID}${T} 2x\t"a"\t1`],
])('an entry with %s is an error that says to upgrade', (_, entry) => {
  expect(() => replay(new OwnerState(), entry)).toThrow(/newer grantquota; upgrade/);
});

/** One limit of each kind, as applied at `at`. */
function limitsAt(at, holder) {
  const limit = (key, size, kind, times, shadow = false) =>
    appliedLimit({ key, size, ceiling: 0.8 * size, shadow }, holder ? size / 2 : size, kind, times);
  const midnight = Math.floor(at / DAY) * DAY;
  return [
    limit('rolling', 30, 'rolling', [60_000]),
    limit('aligned', 60, 'aligned', [600_000]),
    limit('daily', 200, 'calendar', [midnight, midnight + DAY, midnight + 2 * DAY]),
    limit('slots', 40, 'concurrent', [15_000]),
    limit('shadow', 10, 'rolling', [1000], true),
    appliedLimit({ key: 'tally', size: 0, ceiling: 0, isTally: true }, 0, 'aligned', [60_000]),
  ];
}

const step = fc.record({
  // The clock mostly creeps, and sometimes leaps either way.
  afterMs: fc.oneof(
    { arbitrary: fc.nat(4000), weight: 12 },
    { arbitrary: fc.constantFrom(61_000, 700_000, DAY, -5000, -DAY, -3 * DAY), weight: 1 },
  ),
  kind: fc.constantFrom('charge', 'charge', 'charge', 'charge', 'refused', 'late', 'lease', 'update', 'save', 'close'),
  // More agents than a state keeps without an index.
  holder: fc.oneof(fc.constantFrom(undefined, 'a', 'b', '🤖"\n'), fc.nat(20).map(String)),
  units: fc.array(fc.integer({ min: -1, max: 8 }), { minLength: 6, maxLength: 6 }),
  pick: fc.nat(4),
});

function recordOf({ kind, holder, units, pick }, at) {
  const limits = limitsAt(kind === 'late' ? at - DAY : at, holder);
  const limit = limits[pick];
  if (kind === 'lease') {
    const request = { least: units[0] + 2, waiting: units[0] + units[1] + 3, expected: units[2] + 1 };
    return { kind, holder: ALL_AGENTS, limits: [limit], request };
  }
  if (!['update', 'save', 'close'].includes(kind))
    return { kind: 'charge', holder, limits, units, mayPass: kind !== 'refused' };
  const changes = [{ limit, expiresAt: expiryOf(limit, at - 500 * (units[0] + 1)), units: 3 * units[1] - 10 }];
  const saves = kind === 'save' ? { id: `h${pick}`, keepUntil: at + 60_000, data: `"${at}"` } : undefined;
  const closes = kind === 'close' ? `h${pick}` : undefined;
  const sighting = kind === 'update' ? [limit.key, limit.perMs, units[2] + 1, units[3] + 1] : undefined;
  return { kind: 'update', update: { holder, changes, saves, closes, sighting } };
}

test('a snapshot from any point and the rest of the log give the same outcomes and state as the whole log', () => {
  const property = fc.property(fc.array(step, { maxLength: 60, size: 'max' }), (steps) => {
    // The writer applies its own records, and never reads their text.
    const writer = new OwnerState();
    let at = T;
    const log = steps.map((step) => {
      at += step.afterMs;
      const [snapshot, record] = [snapshotEntry(ID, writer), recordOf(step, at)];
      return {
        snapshot,
        entry: `${ID}${at} ${encodeRecords([record])}`,
        outcome: outcomeOf(applyRecord(writer, record, at)),
      };
    });
    const summaryOf = (state, outcomes) => JSON.stringify([outcomes, contentsOf(state), takeSnapshot(state)]);
    for (const [from, { snapshot }] of log.entries()) {
      const reader = new OwnerState();
      if (from > 0) replay(reader, snapshot);
      const outcomes = log.slice(from).flatMap(({ entry }) => outcomesOf(reader, entry));
      expect(summaryOf(reader, outcomes)).toBe(
        summaryOf(
          writer,
          log.slice(from).map(({ outcome }) => outcome),
        ),
      );
    }
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});
