import { isObject } from '../common/is-object.ts';
import { type Credit, isCredit } from './credit.ts';
import { type Contention, FIRST_GRANT, type LargeCall, OwnerState, type SavedHold } from './owner-state.ts';

/**
 * An owner's state as JSON, in a log or a checkpoint. It is a stored format, which every later release must
 * read. It leaves nothing out, so a process that loads it goes on exactly as the process that took it.
 */
export type Snapshot = [
  expiresAt: number,
  keys: readonly string[],
  agents: readonly string[],
  /**
   * For each row, and in it for each pool: how many entries the counter has, and then the entries. A count is negative,
   * less one, if the time until which the counter is starved follows it. Times are milliseconds before `expiresAt`.
   */
  counters: readonly number[],
  holds?: readonly [id: string, keepUntil: number, data: string][],
  contention?: readonly [key: string, Contention][],
  largeCalls?: readonly [key: string, LargeCall][],
  /** A log keeps its version here. */
  version?: number | null,
  credit?: Credit,
];

export function takeSnapshot(state: OwnerState): Snapshot {
  return snapshotWith(state, state.holds);
}

function snapshotWith(state: OwnerState, holds: OwnerState['holds']): Snapshot {
  const { expiresAt, keys, agents, contention, largeCalls, credit } = state;
  const counters: number[] = [];
  for (let row = 0; row < state.rowCount; row++) {
    for (let pool = 0; pool < keys.length; pool++) {
      const entries = state.entries(pool, row);
      const starvedUntil = state.starvedUntil(pool, row);
      if (starvedUntil > 0) counters.push(-1 - entries.length / 2, expiresAt - starvedUntil);
      else counters.push(entries.length / 2);
      for (let i = 0; i < entries.length; i += 2)
        counters.push(expiresAt - (entries[i] as number), entries[i + 1] as number);
    }
  }
  const snapshot: Snapshot = [expiresAt, keys, agents, counters];
  const hasRest = contention || largeCalls?.size || credit;
  if (holds?.size || hasRest) {
    snapshot[4] = [...(holds?.values() ?? [])].map(({ id, keepUntil, data }) => [id, keepUntil, data]);
  }
  if (hasRest) snapshot.push([...(contention ?? [])], [...(largeCalls ?? [])]);
  if (credit) snapshot.push(null, credit);
  return snapshot;
}

/** Throws unless the text is a whole snapshot. Items that a later release has added are left alone. */
export function parseSnapshot(text: string): Snapshot {
  const snapshot: Snapshot = JSON.parse(text);
  const [expiresAt, keys, agents, counters, holds, contention, largeCalls, , credit] = snapshot;
  const isText = (value: unknown): boolean => typeof value === 'string';
  const isKeyed = ([key, value]: [string, unknown]): boolean => isText(key) && isObject(value);
  const isWhole =
    Number.isFinite(expiresAt) &&
    keys.every(isText) &&
    agents.every(isText) &&
    counters.every(Number.isFinite) &&
    countersIn(counters) === keys.length * (FIRST_GRANT + agents.length) &&
    (holds ?? []).every(([id, keepUntil, data]) => isText(id) && Number.isFinite(keepUntil) && isText(data)) &&
    (contention ?? []).every(isKeyed) &&
    (largeCalls ?? []).every(isKeyed) &&
    (credit === undefined || isCredit(credit));
  if (!isWhole) throw new SyntaxError('this is not a snapshot');
  return snapshot;
}

/** How many counters a snapshot's numbers describe, or NaN if the last is cut short. */
function countersIn(numbers: readonly number[]): number {
  let [counters, next] = [0, 0];
  for (; next < numbers.length; counters++) {
    const count = numbers[next] as number;
    next += count < 0 ? -2 * count : 1 + 2 * count;
  }
  return next === numbers.length ? counters : Number.NaN;
}

/** Fills a new state, and returns it. */
export function loadSnapshot<State extends OwnerState>(state: State, snapshot: Snapshot): State {
  const [expiresAt, keys, agents, counters, holds, contention, largeCalls, , credit] = snapshot;
  state.reshape(keys, agents);
  state.keepUntil(expiresAt);
  let next = 0;
  const read = (): number => counters[next++] as number;
  for (let row = 0; row < state.rowCount; row++) {
    for (let pool = 0; pool < keys.length; pool++) {
      let count = read();
      if (count < 0) {
        state.setStarvedUntil(pool, row, expiresAt - read());
        count = -1 - count;
      }
      if (count === 0) continue;
      const entries: number[] = [];
      for (; count > 0; count--) entries.push(expiresAt - read(), read());
      state.setEntries(pool, row, entries);
    }
  }
  if (contention?.length) state.contention = new Map(contention);
  if (largeCalls?.length) state.largeCalls = new Map(largeCalls);
  if (credit) state.credit = structuredClone(credit);
  if (holds?.length)
    state.holds = new Map(holds.map(([id, keepUntil, data]): [string, SavedHold] => [id, { id, keepUntil, data }]));
  return state;
}

export function copyOf(state: OwnerState): OwnerState {
  return loadSnapshot(new OwnerState(), takeSnapshot(state));
}

/** A copy without the saved holds. There may be thousands, and no rule reads them: their units are in the counters. */
export function copyOfUse(state: OwnerState): OwnerState {
  return loadSnapshot(new OwnerState(), snapshotWith(state, undefined));
}
