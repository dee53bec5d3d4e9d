import { setImmediate } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { PostgresStore } from '../../src/counters/postgres/postgres-store.ts';
import { memorySettings } from '../../src/index.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { callRedis, newPrefix, onRedisAndPostgres, openProcess } from '../support/shared-stores.ts';
import { agent, person, START, send } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';

const A = agent('a');
const tokens = (amount) => ({ cost: { tokens: amount } });

/** How often Redis has run each command since its statistics were reset, those in scripts included. */
async function commandsRun(url) {
  const stats = await callRedis(url, 'INFO', 'commandstats');
  const all = [...stats.matchAll(/cmdstat_(\S+):calls=(\d+)/g)].map(([, name, calls]) => [name, Number(calls)]);
  return Object.fromEntries(all.filter(([name]) => !/^(config|info|client|hello)/.test(name)));
}

onRedisAndPostgres((store) => {
  /** Gives a function that says how many scripts or batches the store has run since. */
  async function countTrips() {
    if (store.name === 'PostgreSQL') {
      const run = vi.spyOn(PostgresStore.prototype, 'run');
      onTestFinished(() => run.mockRestore());
      return async () => run.mock.calls.length;
    }
    await callRedis(store.url, 'CONFIG', 'RESETSTAT');
    return () => commandsRun(store.url).then(({ evalsha = 0 }) => evalsha);
  }

  test.each([1, 1000])('a thousand waiters of %i users cost the store one trip for each poll', async (users) => {
    const quotas = openProcess(
      { user: [{ concurrent: 2 }] },
      { url: store.url, prefix: newPrefix(), timeoutMs: 20_000 },
    );
    const callers = Array.from({ length: 1000 }, (_, i) => agent('a', `u${i % users}`));
    await Promise.all(callers.slice(0, users).map((caller) => quotas.hold(caller)));
    const { counters } = internalsOf(quotas);
    const poll = vi.spyOn(counters, 'read');
    for (const caller of callers) void quotas.hold(caller, { waitMs: 50_000 });
    await expect.poll(() => poll.mock.calls.length).toBeGreaterThan(1);
    const [trips, before] = [await countTrips(), poll.mock.calls.length];
    await expect.poll(() => poll.mock.calls.length).toBeGreaterThan(before + 4);
    // One poll may have been under way when the counting began.
    expect(await trips()).toBeLessThanOrEqual(poll.mock.calls.length - before + 1);
  });

  describe.each([
    ['a rolling limit', { per: '1h' }],
    ['a budget', { resets: 'monthly' }],
  ])('retries that each have another estimate, under %s,', (_, period) => {
    const limit = (size) => ({ limit: size, unit: 'tokens', ...period });
    const user = [limit(100_000), { concurrent: 10 }];
    const operators = { acme: { clients: ['a'], limits: [limit(20_000)] } };
    /** Each leaves agent a less than 100 tokens. */
    const SPENT = [
      { scope: 'grant', policy: { user }, spending: [[A, 49_950]] },
      { scope: 'user', policy: { user }, spending: [[person(), 99_950]] },
      {
        scope: 'agents',
        policy: { user },
        spending: [
          [agent('b'), 50_000],
          [agent('c'), 26_000],
          [agent('d'), 3500],
          [agent('e'), 450],
        ],
      },
      { scope: 'operator', policy: { user, operators }, spending: [[agent('a', 'other'), 19_950]] },
    ];

    async function spend({ policy, spending }) {
      const clock = { now: START };
      const options = { url: store.url, prefix: newPrefix(), now: () => clock.now };
      const spender = openProcess(policy, options);
      for (const [caller, amount] of spending)
        expect((await spender.charge(caller, tokens(amount))).allowed).toBe(true);
      await spender.close();
      return { quotas: openProcess(policy, options), clock };
    }

    test.each(SPENT)('cost the store a few trips a second when the $scope limit refuses them', async (spent) => {
      const { quotas, clock } = await spend(spent);
      const trips = await countTrips();
      const scopes = new Set();
      // For two seconds, rising at first and then falling, so that no earlier refusal implies the next.
      for (let retry = 0; retry < 2000; retry++, clock.now++) {
        scopes.add((await quotas.hold(A, tokens(retry < 1000 ? 5000 + retry : 3000 - retry))).scope);
      }
      expect([...scopes]).toEqual([spent.scope]);
      expect(await trips()).toBeLessThanOrEqual(8);
    });

    test.each(SPENT)('do not keep out an estimate that the $scope limit has room for', async (spent) => {
      const { quotas } = await spend(spent);
      for (const estimate of [5000, 200, 100]) expect((await quotas.hold(A, tokens(estimate))).allowed).toBe(false);
      expect((await quotas.hold(A, tokens(10))).allowed).toBe(true);
    });
  });

  test('a runaway that makes up ids costs the store no more than one that keeps its id', async () => {
    const policy = { user: [{ limit: 1000, per: '1h' }] };
    const quotas = openProcess(policy, { url: store.url, prefix: newPrefix(), now: () => START });
    for (let i = 0; i < 10; i++) await quotas.charge(agent(`id-${i}`));
    await quotas.charge(agent('id-10'), { cost: 500 });
    const trips = await countTrips();
    const reasons = new Set();
    for (let i = 11; i < 1000; i++) reasons.add((await quotas.charge(agent(`id-${i}`))).reason);
    expect([...reasons]).toEqual(['exhausted', 'pending']);
    expect(await trips()).toBeLessThanOrEqual(8);
  });

  test('spent runaways that take turns write nothing to an idle pool that spans users', async () => {
    const clock = { now: START };
    const policy = { user: [{ limit: 10, per: '1h' }], unverified: { limits: [{ limit: 100, per: '1m' }] } };
    const quotas = openProcess(policy, { url: store.url, prefix: newPrefix(), now: () => clock.now });
    const runaways = [agent('a', 'u1'), agent('a', 'u2')];
    for (const runaway of runaways) await send(quotas, runaway, 6);
    clock.now += 600_000;
    const trips = await countTrips();
    for (let retry = 0; retry < 2000; retry++) {
      expect((await quotas.charge(runaways[retry % 2])).scope).toBe('grant');
      // As between real requests, this lets the process send whatever waits.
      await setImmediate();
    }
    expect(await trips()).toBeLessThanOrEqual(20);
  });

  test('a refusal for a user with 10,000 agents costs the store about as much as any call', async () => {
    const tap = await startTap(store.url);
    const settings = memorySettings();
    const policy = { user: [{ limit: 1_000_000, per: '1h' }] };
    const quotas = openProcess(policy, { url: tap.url, prefix: newPrefix(), now: () => START, settings });
    const agents = Array.from({ length: 10_000 }, (_, i) => agent(`agent-${i}`));
    for (const grant of agents) await quotas.setShare(grant, '1%');
    await Promise.all(agents.map((caller) => quotas.charge(caller)));
    await quotas.charge(agents[0], { cost: 9999 });
    expect((await quotas.usage({ user: 'u' })).grants.filter(({ limits }) => limits[0].used > 0)).toHaveLength(10_000);

    async function costOf(caller, cost = 1) {
      if (store.name === 'Redis') await callRedis(store.url, 'CONFIG', 'RESETSTAT');
      tap.bytes = 0;
      const { scope } = await quotas.charge(caller, { cost });
      const { bytes } = tap;
      const counts = store.name === 'Redis' ? Object.values(await commandsRun(store.url)) : [];
      return { scope, bytes, commands: counts.reduce((sum, calls) => sum + calls, 0) };
    }
    await quotas.charge(person('light'));
    const usual = await costOf(person('light'));
    const byShare = await costOf(agents[0]);
    await quotas.charge(person(), { cost: 980_001 });
    const byUser = await costOf(agents[1]);
    const whileStarved = await costOf(agents[2]);

    expect([usual, byShare, byUser, whileStarved].map(({ scope }) => scope)).toEqual([
      undefined,
      'grant',
      'user',
      'user',
    ]);
    for (const { bytes, commands } of [byShare, byUser, whileStarved]) {
      // Starving an agent makes the log last longer, which takes one more record and a PEXPIRE.
      expect(commands).toBeLessThanOrEqual(2 * usual.commands + 1);
      expect(bytes).toBeLessThan(3 * usual.bytes);
    }
  });
});
