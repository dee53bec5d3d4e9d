import { expect, onTestFinished, test } from 'vitest';
import { BatchIds } from '../../src/counters/log/batch-ids.ts';
import { Clock } from '../../src/counters/log/clock.ts';
import { Leases } from '../../src/counters/log/leases.ts';
import { ID_LENGTH } from '../../src/counters/log/log-store.ts';
import { Replicas } from '../../src/counters/log/replicas.ts';
import { UpdateStep } from '../../src/counters/log/steps.ts';
import { sharedLimit } from '../../src/counters/shared-limit.ts';
import { ALL_AGENTS } from '../../src/model/owner-state.ts';
import { applyUpdate } from '../../src/model/update.ts';
import { START } from '../support/stores.ts';

test.each([
  ['allow', { violations: [], isUnavailable: false }],
  ['deny', { violations: [], isUnavailable: true }],
  ['local', { violations: [{ scope: 'operator' }], isUnavailable: false }],
])(
  'when only a shared pool’s server is away, a call that headroom would refuse gets what `%s` says',
  async (onOutage, result) => {
    const clock = new Clock(() => START);
    const replicas = new Replicas({ clock, onOutage, schedule: () => false, fault: () => undefined });
    const leases = new Leases(replicas, clock, onOutage);
    onTestFinished(() => replicas.clear());
    const limit = { key: 'requests/1m', size: 100, ceiling: 100, period: { kind: 'rolling', perMs: 60_000 } };
    const shared = sharedLimit('operator', 'acme', ALL_AGENTS, limit);
    const holding = (key) => [{ limit: { key, bucketMs: 3000 }, expiresAt: START + 60_000, units: 95 }];
    const [user, operator] = [replicas.open('user', 'u'), replicas.open('operator', 'acme')];
    user.syncedAt = START;
    applyUpdate(user.state, { holder: 'a', changes: holding(shared.tallyKey) }, START);
    applyUpdate(
      operator.state,
      { holder: ALL_AGENTS, changes: holding(limit.key), sighting: [limit.key, 60_000, 1, 0] },
      START,
    );

    expect(await leases.take({ user: 'u', shared: [shared], sharedUnits: [1] }, user)).toMatchObject(result);
  },
);

test('batch ids keep their length when the serials run out, under a new name and with new reply keys', () => {
  const young = new BatchIds();
  expect(young.orSuccessor()).toBe(young);
  const old = new BatchIds(36 ** 7 - 1);
  const next = old.orSuccessor();
  expect(next.next()).toHaveLength(ID_LENGTH);
  expect(next.takeReplyKey(0)).not.toBe(old.takeReplyKey(0));
});

test('in an outage, a refund of use that this process has not seen is kept until that use expires', () => {
  let now = START;
  const replicas = new Replicas({
    clock: new Clock(() => now),
    onOutage: 'local',
    schedule: () => false,
    fault: () => undefined,
  });
  onTestFinished(() => replicas.clear());
  const limit = { key: 'tokens/1h', kind: 'rolling', perMs: 3_600_000, bucketMs: 180_000 };
  const changes = [{ limit, expiresAt: START + 60_000, units: -5 }];
  replicas.open('user', 'u').submit(new UpdateStep({ holder: 'a', changes }));
  const unstoredAfter = (ms) => {
    now += ms;
    // Each new replica sweeps two others.
    for (let user = 0; user < 10; user++) replicas.open('user', `${now} ${user}`);
    return replicas.open('user', 'u').unstored.length;
  };
  expect([unstoredAfter(30_000), unstoredAfter(30_000)]).toEqual([1, 0]);
});
