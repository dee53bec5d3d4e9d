import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { agent, onMemoryAndRedis, person, START, send } from '../support/stores.ts';

const DAY_MS = 86_400_000;
const shadowOf = (...user) => ({ user, shadow: true });
const tokens = (amount) => ({ cost: { tokens: amount } });
const BUDGET = { limit: 100, unit: 'tokens', resets: 'daily' };

/** The highest peak under each limit. */
const peaks = async (quotas, query?) =>
  (await quotas.demand(query)).limits.map(({ percentiles }) => percentiles.at(-1)?.size);

describe('beside real enforcement of the same traffic', () => {
  const kinds = {
    'a rate': (size) => ({ limit: size, unit: 'tokens', per: '1m' }),
    'a budget': (size) => ({ limit: size, unit: 'tokens', resets: 'daily' }),
    'a concurrency limit': (size) => ({ concurrent: size }),
  };
  const calls = fc.array(
    fc.record({
      user: fc.constantFrom('a', 'b', 'c'),
      agent: fc.constantFrom(undefined, 'x', 'x', 'y', 'z'),
      afterMs: fc.constantFrom(0, 0, 700, 2900, 11_000),
      estimate: fc.integer({ min: 1, max: 30 }),
      // A true cost above its estimate is demand that enforcement does not refuse, and has a test of its own.
      refund: fc.integer({ min: 0, max: 30 }),
      settlesAfter: fc.integer({ min: 0, max: 9 }),
    }),
    { minLength: 20, maxLength: 60 },
  );
  const terms = fc.record({
    reserve: fc.constantFrom('0%', '20%', '55%'),
    agentShare: fc.constantFrom('15%', '50%', '100%'),
  });

  /** It starts just before midnight. Each user is in a tenant of their own, by which their peak can be asked for. */
  async function replay(policy, traffic) {
    let now = START + DAY_MS / 2 - 40_000;
    const quotas = createQuotas({ policy, now: () => now });
    const refused = new Set();
    const settles = traffic.map(() => []);
    for (const [i, { user, agent, afterMs, estimate, refund, settlesAfter }] of traffic.entries()) {
      now += afterMs;
      const hold = await quotas.hold(
        { user, tenant: user, ...(agent ? { agent } : { person: true }) },
        tokens(estimate),
      );
      if (!hold.allowed) refused.add(user);
      else settles[i + settlesAfter]?.push(() => hold.settle({ tokens: Math.max(0, estimate - refund) }));
      for (const settle of settles[i]) await settle();
    }
    return { quotas, refused };
  }

  async function refusedUnder(policy, traffic) {
    const { quotas, refused } = await replay(policy, traffic);
    await quotas.close();
    return refused;
  }

  test.each(Object.entries(kinds))(
    "a user's peak under %s is the smallest size that refuses them nothing",
    (_, limit) =>
      fc.assert(
        fc.asyncProperty(calls, terms, fc.boolean(), async (traffic, terms, isAllShadow) => {
          const policyOf = (size) => ({
            ...terms,
            user: [limit(size)],
            tenant: { limits: [{ ...BUDGET, limit: 1e9 }] },
          });
          const trial = isAllShadow ? { shadow: true } : { user: [{ ...limit(3), shadow: true }] };
          const { quotas } = await replay({ ...policyOf(3), ...trial }, traffic);
          for (const user of new Set(traffic.map((call) => call.user))) {
            const [peak] = await peaks(quotas, { tenant: user });
            for (const size of [peak - 1, peak].filter((size) => size > 0)) {
              const refused = await refusedUnder(policyOf(size), traffic);
              expect(refused.has(user)).toBe(size < peak);
              expect((await quotas.demand({ size })).limits[0].asked).toEqual({ size, met: refused.size });
            }
          }
          await quotas.close();
        }),
        { seed: 16, numRuns: 30 },
      ),
  );
});

onMemoryAndRedis((open) => {
  test("demand goes past the limit, and adds up a user's calls through several processes", async () => {
    const { quotas, join } = open(shadowOf({ limit: 5, per: '1m' }));
    const other = join();
    for (let i = 0; i < 10; i++) for (const process of [quotas, other]) await process.charge(agent('a'));
    await other.demand();
    expect((await quotas.demand({ size: 40 })).limits).toMatchObject([
      { name: '1m', users: 1, present: { size: 5, met: 1 }, asked: { size: 40, met: 0 } },
    ]);
    expect(await peaks(quotas)).toEqual([40]);
  });

  test('a true cost counts, even of a call that would have been refused and that another process settles', async () => {
    const { quotas, join } = open(shadowOf(BUDGET));
    const hold = await quotas.hold(agent('a'), tokens(500));
    expect(hold.shadow.reason).toBe('too-costly');
    const other = join();
    await other.settle(await hold.detach(60_000), { tokens: 9000 });
    expect(await peaks(other)).toEqual([18_000]);
  });

  test('calls that run side by side in several processes count together, and only while they run', async () => {
    const { quotas, join } = open(shadowOf({ concurrent: 1 }));
    const other = join();
    for (let round = 0; round < 2; round++) {
      const holds = [await quotas.hold(person()), await other.hold(person()), await quotas.hold(person())];
      await other.demand();
      await quotas.demand();
      for (const hold of holds) await hold.release();
    }
    expect(await peaks(quotas)).toEqual([3]);
  });

  test('a trial size is shown the calls that were served, and not those that the enforced limit refused', async () => {
    const { quotas } = open({
      user: [
        { limit: 8, per: '1m' },
        { limit: 2, per: '1m', shadow: true },
      ],
    });
    expect(await send(quotas, person(), 20)).toBe(8);
    expect((await quotas.demand()).limits).toMatchObject([{ name: '1m_shadow', present: { size: 2, met: 1 } }]);
    expect(await peaks(quotas)).toEqual([8]);
  });
});

describe('in one process', () => {
  const open = (policy, options = {}) => createQuotas({ policy, now: () => START, ...options });

  test('a hold with no estimate counts what it reports, and the next needs room for one unit more', async () => {
    const quotas = open(shadowOf(BUDGET));
    await (await quotas.hold(person())).settle({ tokens: 700 });
    expect(await peaks(quotas)).toEqual([700]);
    await quotas.hold(person());
    expect(await peaks(quotas)).toEqual([701]);
  });

  test('a share that the user has chosen counts, and a paused agent wants nothing', async () => {
    const quotas = open(shadowOf(BUDGET));
    await quotas.setShare(agent('small'), '10%');
    await quotas.pause(agent('paused'));
    await quotas.charge(agent('paused'), tokens(9000));
    await quotas.charge(agent('small'), tokens(30));
    expect(await peaks(quotas)).toEqual([300]);
  });

  test('each plan has its own demand, which is still shown once its limits are enforced', async () => {
    const policy = {
      user: [BUDGET],
      plans: { pro: { user: [BUDGET] }, idle: { user: [BUDGET] } },
      anonymous: [BUDGET],
    };
    const quotas = open({ ...policy, shadow: true });
    await quotas.charge(person('free'), tokens(7));
    await quotas.charge({ ...person('paying'), plan: 'pro' }, tokens(900));
    await quotas.charge({ address: '192.0.2.1' }, tokens(50));
    quotas.setPolicy(policy);
    expect((await quotas.demand()).limits).toMatchObject([
      { plan: undefined, shadow: false, users: 1, present: { met: 0 } },
      { plan: 'pro', shadow: false, users: 1, present: { met: 1 } },
    ]);
    expect([await peaks(quotas, { plan: null }), await peaks(quotas, { plan: 'pro' })]).toEqual([[7], [900]]);
    expect(await peaks(quotas, { name: 'other' })).toEqual([]);
  });

  test('users are counted against round sizes and percentiles', async () => {
    const quotas = open(shadowOf(BUDGET));
    for (let i = 1; i <= 100; i++) await quotas.charge(person(`u${i}`), tokens(i));
    const [{ users, sizes, percentiles }] = (await quotas.demand()).limits;
    expect(users).toBe(100);
    expect(sizes).toEqual([8, 10, 15, 20, 30, 40, 50, 60, 80, 100].map((size) => ({ size, met: 100 - size })));
    expect(percentiles.map(({ size }) => size)).toEqual([50, 90, 95, 99, 100, 100]);
    await quotas.charge(person('huge'), tokens(1e12));
    expect((await quotas.demand()).limits[0].sizes.map(({ size }) => size)).toEqual(
      Array.from({ length: 12 }, (_, i) => 10 ** (i + 1)),
    );
  });

  test('with no limit in shadow mode, a call updates nothing more', async () => {
    const counters = memoryCounters();
    const update = vi.spyOn(counters, 'update');
    const quotas = open({ user: [BUDGET] }, { counters });
    await quotas.charge(agent('a'), tokens(5));
    expect(update).not.toHaveBeenCalled();
    expect((await quotas.demand()).limits).toEqual([]);
  });

  test('a host that freezes is kept awake until the peak is stored', async () => {
    const settings = memorySettings({ now: () => START });
    const waits = [];
    await open(shadowOf(BUDGET), { settings, waitUntil: (work) => waits.push(work) }).charge(person(), tokens(5));
    await Promise.all(waits);
    expect(await peaks(open(shadowOf(BUDGET), { settings }))).toEqual([5]);
  });

  test('a peak that could not be stored is kept for the next try', async () => {
    const settings = memorySettings({ now: () => START });
    const quotas = open(shadowOf(BUDGET), { settings });
    await quotas.charge(person(), tokens(5));
    const write = vi.spyOn(settings.store, 'write').mockRejectedValueOnce(new Error('away'));
    await expect(settings.flush()).rejects.toThrow('away');
    expect(write.mock.calls[0][0].peaks).toHaveLength(1);
    expect(await peaks(quotas)).toEqual([5]);
  });

  test.each([
    [{ size: 1.5 }, 'demand.size: must be a whole number'],
    [{ from: 'Monday' }, 'demand.from: must be a Date'],
    [{ from: START, to: START - 1 }, 'demand.from: must be earlier than to'],
    [{ tennant: 'acme' }, 'did you mean tenant?'],
    [{ plan: 'gold' }, 'no plan "gold"'],
  ])('the query %j is refused with its cause', async (query, message) => {
    await expect(open(shadowOf(BUDGET)).demand(query)).rejects.toThrow(message);
  });
});
