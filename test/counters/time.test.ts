import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { PostgresStore } from '../../src/counters/postgres/postgres-store.ts';
import { RedisStore } from '../../src/counters/redis/redis-store.ts';
import { createQuotas } from '../../src/index.ts';
import { usedBy } from '../support/shared-stores.ts';
import { agent, MAIN_STORES, onEveryStore, person, START, send } from '../support/stores.ts';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const [A, B, C] = ['a', 'b', 'c'].map((name) => agent(name));

/** Each kind of period, and the longest wait that it may give. */
const PERIODS = [
  ['a limit per minute', { per: '1m' }, MINUTE],
  ['a limit per 30 days', { per: '30d' }, 30 * DAY],
  ['a daily budget', { resets: 'daily' }, DAY],
  ['a monthly budget', { resets: 'monthly' }, 31 * DAY],
];

/** An agent may hold 50, and agents together 80. */
const forUsers = (period) => ({ user: [{ limit: 100, ...period }] });
const forOperator = (period) => ({
  user: [{ limit: 1000, per: '1m' }],
  operators: { acme: { clients: ['a'], limits: [{ limit: 50, ...period }] } },
});

const passes = async (quotas, caller, cost = 1) => (await quotas.charge(caller, { cost })).allowed;

/** Each new user also makes the sweeper look at two others. */
const newUsersCall = (quotas, suffix = '') =>
  Promise.all(['v', 'w', 'x', 'y', 'z'].map((user) => quotas.charge(agent('b', user + suffix))));

onEveryStore((open, store) => {
  // Where only the way to the server differs, one rolling limit and one budget are enough.
  const periods = ['memory', 'Redis', 'PostgreSQL'].includes(store) ? PERIODS : [PERIODS[0], PERIODS[3]];

  describe.each(periods)('%s', (_, period, longestMs) => {
    test.each([
      ['an hour', HOUR],
      ['400 days', 400 * DAY],
    ])('keeps its use when the clock steps back %s, and its wait is true and within a period', async (_, stepMs) => {
      const { quotas, clock, join } = open(forUsers(period));
      await quotas.charge(A, { cost: 50 });
      await quotas.charge(B, { cost: 10 });
      await quotas.charge(person(), { cost: 40 });
      await quotas.charge(agent('a', 'other'), { cost: 50 });
      expect(await passes(quotas, A)).toBe(false);
      clock.now -= stepMs;
      await newUsersCall(quotas);

      const other = join();
      const callers = [A, B, C, person(), agent('a', 'other')];
      const waits = [];
      for (const caller of callers) {
        for (const process of [quotas, other]) waits.push((await process.charge(caller)).retryAfterMs);
      }
      for (const waitMs of waits) expect(waitMs).toBeLessThanOrEqual(longestMs);
      expect(await usedBy(other)).toEqual([100]);
      clock.now += Math.max(...waits);
      for (const caller of callers) expect(await passes(quotas, caller)).toBe(true);
    });

    test('of an operator gives a true wait within a period when the clock steps back', async () => {
      const { quotas, clock, join } = open(forOperator(period));
      await quotas.charge(A, { cost: 50 });
      expect(await passes(quotas, A)).toBe(false);
      clock.now -= 400 * DAY;
      for (const process of [quotas, join()]) {
        const { scope, retryAfterMs } = await process.charge(agent('a', 'other'));
        expect(scope).toBe('operator');
        // Shared limits free their units at the end of a bucket, which is a twentieth of a window.
        expect(retryAfterMs).toBeLessThanOrEqual(1.05 * longestMs);
      }
      clock.now += (await quotas.charge(A)).retryAfterMs;
      expect(await passes(quotas, A, 50)).toBe(true);
    });

    test.each([40, 400])('stays spent after calls with the clock %i days ahead', async (days) => {
      const { quotas, clock, join } = open(forUsers(period));
      const spent = [A, agent('a', 'idle'), person('p')];
      for (const caller of spent) await quotas.charge(caller, { cost: caller.person ? 100 : 50 });
      clock.now += days * DAY;
      for (const caller of [A, B, A, person('p')]) expect(await passes(quotas, caller)).toBe(true);
      await newUsersCall(quotas);
      clock.now = START;
      for (const process of [quotas, join()]) {
        for (const caller of spent) {
          const { allowed, retryAfterMs } = await process.charge(caller);
          expect(allowed).toBe(false);
          expect(retryAfterMs).toBeLessThanOrEqual(longestMs);
        }
      }
    });

    test('of an operator stays spent after a call with the clock 40 days ahead', async () => {
      const { quotas, clock, join } = open(forOperator(period));
      await quotas.charge(A, { cost: 50 });
      clock.now += 40 * DAY;
      expect(await passes(quotas, A)).toBe(true);
      clock.now = START;
      for (const process of [quotas, join()]) expect(await send(process, agent('a', 'other'), 3)).toBe(0);
    });

    if (store !== 'memory') return;

    test('stays spent after a hold is refunded with the clock 40 days ahead', async () => {
      const { quotas, clock } = open(forUsers(period));
      await quotas.charge(A, { cost: 50 });
      clock.now += 40 * DAY;
      await (await quotas.hold(A, { cost: 5 })).settle(0);
      clock.now = START;
      expect(await send(quotas, A, 3)).toBe(0);
    });

    test('stays spent for each of eight agents after a ninth calls with the clock 40 days ahead', async () => {
      const { quotas, clock } = open({ ...forUsers(period), agentShare: '5%' });
      const agents = Array.from({ length: 8 }, (_, i) => agent(`a${i}`));
      for (const caller of agents) await quotas.charge(caller, { cost: 5 });
      clock.now += 40 * DAY;
      await quotas.charge(B);
      clock.now = START;
      for (const caller of agents) expect(await passes(quotas, caller)).toBe(false);
    });
  });

  describe('a call that outlasts its window', () => {
    const tokens = (amount) => ({ tokens: amount });
    const limit = (period) => ({ limit: 100_000, unit: 'tokens', ...period });

    test.each([
      { revisions: [4000], cost: 100, inUse: 100 },
      { revisions: [4000], cost: 0, inUse: 0 },
      { revisions: [4000, 200, 9000], cost: 100, inUse: 100 },
      { revisions: [5], cost: 4000, inUse: 3995 },
      { revisions: [4000], cost: 4000, inUse: 3990 },
      { revisions: [], cost: 4, inUse: 0 },
    ])('holds $inUse after 10, revisions to $revisions and a cost of $cost', async ({ revisions, cost, inUse }) => {
      const { quotas, clock, join } = open({ user: [limit({ per: '1m' }), limit({ resets: 'monthly' })] });
      const held = await quotas.hold(A, { cost: tokens(10) });
      clock.now += 70_000;
      await quotas.charge(A, { cost: tokens(7) });
      for (const revision of revisions) {
        await held.revise(tokens(revision));
        clock.now += 4000;
      }
      await held.settle(tokens(cost));
      expect(await usedBy(join())).toEqual([7 + inUse, 7 + cost]);
    });

    test('leaves its operator the rest of a revision that was too high', async () => {
      const operators = { acme: { clients: ['a'], limits: [{ limit: 5000, unit: 'tokens', per: '1m' }] } };
      const { quotas, clock, join } = open({ user: [limit({ per: '1m' })], operators });
      const held = await quotas.hold(A, { cost: tokens(10) });
      clock.now += 70_000;
      await held.revise(tokens(4000));
      await held.settle(tokens(100));
      const other = join();
      expect(await passes(other, agent('a', 'other'), tokens(4901))).toBe(false);
      expect(await passes(other, agent('a', 'other'), tokens(4900))).toBe(true);
    });
  });

  describe.skipIf(store === 'memory')('a record that is written before midnight and stamped after it', () => {
    const MIDNIGHT = Date.UTC(2027, 1, 1);

    /** Midnight comes while the next batch is on its way. */
    function passMidnightInFlight(clock) {
      clock.now = MIDNIGHT - 1;
      for (const { prototype } of [RedisStore, PostgresStore]) {
        const { run } = prototype;
        const spy = vi.spyOn(prototype, 'run').mockImplementation(function (batch) {
          if (batch.replyKey !== '') clock.now = MIDNIGHT;
          return run.call(this, { ...batch, now: clock.now });
        });
        onTestFinished(() => spy.mockRestore());
      }
    }

    test.each(['daily', 'monthly'])('is judged in the new period of a %s budget, and counts once', async (resets) => {
      const user = [
        { limit: 100, resets },
        { limit: 1000, per: '1d' },
      ];
      const { quotas, clock, join } = open({ user }, { at: MIDNIGHT - HOUR });
      await quotas.charge(A, { cost: 50 });
      passMidnightInFlight(clock);
      const held = await quotas.hold(A, { cost: 30 });
      expect(held).toMatchObject({ allowed: true, remaining: 20 });
      expect(await usedBy(join())).toEqual([30, 80]);
      await held.settle(10);
      expect(await usedBy(join())).toEqual([10, 60]);
    });

    test('takes an operator’s units from the new day', async () => {
      const { quotas, clock, join } = open(forOperator({ resets: 'daily' }), { at: MIDNIGHT - HOUR });
      await quotas.charge(A, { cost: 50 });
      passMidnightInFlight(clock);
      expect(await passes(quotas, A, 30)).toBe(true);
      const other = join();
      expect([await passes(other, A, 21), await passes(other, A, 20)]).toEqual([false, true]);
    });
  });
}, MAIN_STORES);

test.each(PERIODS)('%s outlasts five minutes of sweeping in memory with the clock 40 days ahead', async (_, period) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  let now = START;
  const quotas = createQuotas({ policy: forUsers(period), now: () => now });
  await quotas.charge(A, { cost: 50 });
  now += 40 * DAY;
  await newUsersCall(quotas);
  await vi.advanceTimersByTimeAsync(5 * MINUTE);
  await newUsersCall(quotas, 'later');
  now = START;
  expect(await passes(quotas, A)).toBe(false);
  await quotas.close();
});
