// Promise 10: a quiet user gets through a pool that spans users, beside other users' runaways.

import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { rateLimitFields } from '../../src/http/fields.ts';
import { playCrowd, range } from '../support/crowd.ts';
import { burst, onMemoryAndRedis, person, send } from '../support/stores.ts';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const MIDNIGHT = Date.UTC(2027, 0, 15);
const { SEED = 2027, RUNS = 1 } = process.env;

const perMinute = (limit) => [{ limit, per: '1m' }];
const daily = (limit) => [{ limit, resets: 'daily' }];
const ROOMY = perMinute(1_000_000);
const SCOPES = ['operator', 'unverified', 'tenant', 'service', 'service, in a tenant'];

/** A policy in which agents have `size` of one pool, and the agent that a user has there. */
function poolOf(scope, size, period = { per: '1m' }) {
  const limits = [{ limit: size, ...period }];
  const tenant = scope.includes('tenant') ? { tenant: 't' } : {};
  const pool = {
    operator: { operators: { acme: { clients: ['a'], limits } } },
    unverified: { unverified: { limits } },
    tenant: { tenant: { limits } },
  }[scope] ?? { service: limits };
  return { policy: { user: ROOMY, reserve: '0%', ...pool }, of: (user) => ({ user, agent: 'a', ...tenant }) };
}

/** `count` users who each call every `everyMs`, spread evenly over that time. */
const spread = (count, everyMs, callerOf, more) =>
  range(count).map((i) => ({ caller: callerOf(`quiet-${i}`, i), everyMs, fromMs: (i * everyMs) / count, ...more }));

const loopersOf = (count, callerOf, more) => range(count).map((i) => ({ caller: callerOf(`loop-${i}`, i), ...more }));

/** The same processes, taking calls one at a time as they come. Otherwise the network would decide who gets a last unit. */
function inOrder(processes) {
  let last = Promise.resolve();
  return processes.map((process) => ({
    charge(caller, options) {
      last = last.then(() => process.charge(caller, options));
      return last;
    },
  }));
}

onMemoryAndRedis((open, store) => {
  const effort = store === 'memory' ? 4 : 0.6;
  const check = (runs, arbitrary, property) =>
    fc.assert(fc.asyncProperty(arbitrary, property), {
      seed: Number(SEED),
      numRuns: Math.ceil(runs * Number(RUNS) * effort),
      endOnFailure: true,
    });
  const some = (cases) => cases.slice(0, Math.ceil(cases.length * effort));

  /** Plays a crowd through two processes. */
  function play(policy, crowd, at) {
    const { quotas, clock, join } = open(policy, { at });
    return playCrowd({ processes: [quotas, join()], clock, ...crowd });
  }

  describe('a rolling pool', () => {
    const crowds = fc.record({
      scope: fc.constantFrom(...SCOPES),
      size: fc.integer({ min: 100, max: store === 'memory' ? 3000 : 400 }),
      loopers: fc.integer({ min: 1, max: 12 }),
      /** In percent of the most that the promise covers: for each quiet user, and for all of them. */
      each: fc.oneof(fc.constant(100), fc.integer({ min: 1, max: 100 })),
      together: fc.oneof(fc.constant(100), fc.integer({ min: 1, max: 100 })),
      tokens: fc.constantFrom(0, 0, 700),
      joinAfterMs: fc.nat(MINUTE),
      isSticky: fc.boolean(),
    });

    test('passes 90% of quiet users’ calls after two windows, is 80% used, and treats loopers alike', () =>
      check(8, crowds, async ({ scope, size, loopers: count, each, together, tokens, joinAfterMs, isSticky }) => {
        const scale = tokens || 1;
        const { policy, of } = poolOf(scope, size * scale, { per: '1m', ...(tokens && { unit: 'tokens' }) });
        const cost = tokens ? { tokens } : 1;
        const calls = Math.max(1, Math.floor((each / 100) * Math.min((0.8 * size) / count / 5, size / 10)));
        const users = Math.max(1, Math.floor(((together / 100) * size) / 10 / calls));
        const quiet = spread(users, MINUTE / calls, of, { cost }).map((q) => ({
          ...q,
          fromMs: q.fromMs + joinAfterMs,
        }));
        const loopers = loopersOf(count, of, { cost });
        const route = isSticky ? ({ user }) => Number(user.startsWith('quiet')) : undefined;
        const from = joinAfterMs + 2 * MINUTE;
        const crowd = { loopers, quiet, forMs: from + 2 * MINUTE, tickMs: 1000, route };
        const { quotas, clock, join } = open(policy);
        const { passed, held } = await playCrowd({ processes: inOrder([quotas, join()]), clock, ...crowd });

        const heavy = loopers.map(({ caller }) => held(MINUTE, from, ({ user }) => user === caller.user) / scale);
        if (process.env.FIGURES) console.log(store, passed(from), held(MINUTE, from) / scale / size, heavy);
        expect(passed(from)).toBeGreaterThanOrEqual(0.9);
        expect(held(MINUTE, from) / scale).toBeGreaterThanOrEqual(0.8 * size);
        expect(Math.min(...heavy)).toBeGreaterThanOrEqual(Math.min(0.85 * Math.max(...heavy), Math.max(...heavy) - 1));
      }));

    const inTenant = (user) => ({ user, agent: 'a', tenant: 't' });
    const alone = (user) => ({ user, agent: 'a' });
    const acme = { acme: { clients: ['a'], limits: perMinute(1000) } };
    const largePlan = ['a', 'b'].map((agent) => ({ caller: { user: 'big', agent, plan: 'large' } }));
    test.each(
      some([
        ['an operator’s 1,000 beside 20', { user: perMinute(100), operators: acme }, loopersOf(20, alone), 50, alone],
        [
          'the 300 for unverified agents beside one on a large plan',
          { user: perMinute(100), plans: { large: { user: perMinute(5000) } }, unverified: { limits: perMinute(300) } },
          largePlan,
          10,
          alone,
        ],
        [
          'the service’s 500 beside ten',
          { user: perMinute(100), service: perMinute(500) },
          loopersOf(10, alone),
          15,
          alone,
        ],
        [
          'a tenant’s 5,000 beside six',
          { user: perMinute(2000), tenant: { limits: perMinute(5000) } },
          loopersOf(6, inTenant),
          50,
          inTenant,
        ],
      ]).flatMap((row) => [
        [row[0], 'side by side', ...row.slice(1)],
        [row[0], 'one after another', ...row.slice(1)],
      ]),
    )('of %s, who loop %s, passes 19 of 20 quiet calls', async (_, order, policy, loopers, users, of) => {
      const quiet = spread(users, MINUTE / 2, of);
      const inTurn = order === 'one after another';
      const { passed } = await play(policy, { loopers, quiet, forMs: 4 * MINUTE, tickMs: 2000, inTurn });
      if (process.env.FIGURES) console.log(store, _, order, passed(), passed(2 * MINUTE));
      expect(passed(2 * MINUTE)).toBeGreaterThanOrEqual(0.95);
    });

    test('has room for quiet users at once, after runaways have all come in one burst', async () => {
      const { policy, of } = poolOf('operator', 1000);
      const { quotas } = open({ ...policy, user: perMinute(100) });
      await Promise.all(range(20).map((i) => burst(quotas, of(`loop-${i}`), 200)));
      expect(await Promise.all(range(25).map((i) => burst(quotas, of(`quiet-${i}`), 2)))).toEqual(Array(25).fill(2));
    });

    test('is not opened to loopers by a user who holds little and asks for much', async () => {
      const { policy, of } = poolOf('operator', 1000);
      const { quotas } = open(policy);
      await quotas.charge(of('greedy'));
      await send(quotas, of('loop'), 20);
      expect(await send(quotas, of('greedy'), 1, { cost: 990 })).toBe(0);
      await send(quotas, of('loop'), 1000);
      expect(await send(quotas, of('quiet'), 100)).toBe(100);
    });

    test('counts a user’s agents together, and a machine like a user', async () => {
      const { quotas } = open(poolOf('unverified', 1000).policy);
      await quotas.charge(alone('quiet'));
      let passed = await send(quotas, { user: 'backend', machine: true }, 400);
      for (const agent of ['a', 'b', 'c', 'd']) passed += await send(quotas, { user: 'many', agent }, 1000);
      expect(passed).toBeLessThan(950);
      expect(await send(quotas, alone('quiet'), 50)).toBe(50);
    });

    test('is all there for a lone user, and again once the others have gone', async () => {
      const { policy, of } = poolOf('operator', 100);
      const { quotas, clock, join } = open(policy);
      expect((await send(quotas, of('u'), 60)) + (await send(join(), of('u'), 1))).toBe(61);
      clock.now += 2 * MINUTE;
      expect(await send(quotas, of('u'), 200)).toBe(100);
      await quotas.charge(of('other'));
      clock.now += 1.1 * MINUTE;
      expect(await send(quotas, of('u'), 200)).toBeLessThan(95);
      clock.now += 3 * MINUTE;
      expect(await send(quotas, of('u'), 200)).toBe(100);
    });

    test('is all there again for a lone user, after it was shared while the clock was a year ahead', async () => {
      const { policy, of } = poolOf('operator', 100);
      const { quotas, clock, join } = open(policy);
      clock.now += 365 * DAY;
      for (const user of ['other', 'u']) await quotas.charge(of(user));
      clock.now -= 365 * DAY;
      const process = join();
      await process.charge(of('u'));
      clock.now += 3 * MINUTE;
      expect(await send(process, of('u'), 200)).toBe(100);
    });

    test('keeps nothing back from people', async () => {
      const { policy, of } = poolOf('tenant', 200);
      const { quotas } = open(policy);
      const agents = (await send(quotas, of('u1'), 20)) + (await send(quotas, of('u2'), 200));
      expect(agents).toBeLessThan(185);
      expect(await send(quotas, { ...person('u2'), tenant: 't' }, 200)).toBe(200 - agents);
    });

    test('stays fair to other users when one’s estimates are settled lower', async () => {
      const { policy, of } = poolOf('operator', 1000, { per: '1m', unit: 'tokens' });
      const { quotas } = open(policy);
      await quotas.charge(of('other'), { cost: { tokens: 1 } });
      await (await quotas.hold(of('modest'), { cost: { tokens: 700 } })).settle({ tokens: 5 });
      await send(quotas, of('loop'), 200, { cost: { tokens: 10 } });
      expect(await send(quotas, of('modest'), 10, { cost: { tokens: 5 } })).toBe(10);
    });

    test('in shadow mode reports what it would refuse, and counts only the rest', async () => {
      const { policy, of } = poolOf('operator', 100, { per: '1m', shadow: true });
      const { quotas } = open(policy);
      await quotas.charge(of('quiet'));
      const decisions = [];
      for (const _ of range(120)) decisions.push(await quotas.charge(of('loop')));
      expect(decisions.filter(({ allowed, shared }) => allowed && !shared)).toHaveLength(120);
      const enforced = open(poolOf('operator', 100).policy).quotas;
      await enforced.charge(of('quiet'));
      expect(decisions.filter(({ shadow }) => !shadow)).toHaveLength(await send(enforced, of('loop'), 120));
      expect(await quotas.charge(of('quiet'))).not.toHaveProperty('shadow');
    });
  });

  describe('a shared budget', () => {
    const days = fc.record({
      scope: fc.constantFrom(...SCOPES),
      size: fc.integer({ min: 500, max: store === 'memory' ? 20_000 : 1500 }),
      runaways: fc.integer({ min: 1, max: 2 }),
      users: fc.integer({ min: 1, max: 20 }),
    });

    test('passes 95% of the calls of quiet users who want 8% of it, and is spent by its end', () =>
      check(5, days, async ({ scope, size, runaways, users }) => {
        const { policy, of } = poolOf(scope, size, { resets: 'daily' });
        const { quotas, clock, join } = open(policy, { at: MIDNIGHT - HOUR });
        // The pool has had other users before.
        for (const user of ['x', 'y']) await quotas.charge(of(user));
        clock.now = MIDNIGHT;
        const quiet = spread(users, (DAY * users) / (0.08 * size), of);
        const crowd = { loopers: loopersOf(runaways, of), quiet, forMs: DAY - 1, tickMs: 20 * MINUTE };
        const { passed, ledger } = await playCrowd({ processes: [quotas, join()], clock, ...crowd });
        if (process.env.FIGURES) console.log(store, 'budget', passed());
        expect(passed()).toBeGreaterThanOrEqual(0.95);
        const rest = await send(quotas, of('loop-0'), size / 10);
        expect(ledger.calls.length + rest).toBe(size);
      }));

    test('of an operator lasts all day for quiet users, though one agent loops', async () => {
      const size = store === 'memory' ? 50_000 : 2500;
      const { policy, of } = poolOf('operator', size, { resets: 'daily' });
      const quiet = spread(50, (DAY * 500) / size, of);
      const loopers = loopersOf(1, of, { fromMs: 1 });
      const { passed } = await play(policy, { loopers, quiet, forMs: DAY, tickMs: 10 * MINUTE }, MIDNIGHT);
      expect(passed()).toBe(1);
    });

    test.each(some([1, 10]))(
      'of the service lasts for other tenants and colleagues, though %d of a tenant loop',
      async (count) => {
        const size = store === 'memory' ? 200_000 : 4000;
        const everyMs = (5 * MINUTE * 200_000) / size;
        const others = spread(20, everyMs, (user) => ({ user, agent: 'a', tenant: user }));
        const colleague = { caller: { user: 'colleague', agent: 'a', tenant: 'noisy' }, everyMs, fromMs: HOUR };
        const loopers = loopersOf(count, (user) => ({ user, agent: 'a', tenant: 'noisy' }));
        const crowd = { loopers, quiet: [...others, colleague], forMs: DAY - 1, tickMs: 10 * MINUTE };
        const { passed, ledger } = await play({ user: ROOMY, service: daily(size) }, crowd, MIDNIGHT);
        expect(passed(0, ({ tenant }) => tenant !== 'noisy')).toBeGreaterThanOrEqual(0.95);
        expect(passed(0, ({ tenant }) => tenant === 'noisy')).toBeGreaterThanOrEqual(count === 1 ? 0.95 : 0.8);
        expect(ledger.calls.length).toBeGreaterThan(0.99 * 0.8 * size);
      },
    );

    test.each([
      ['an operator', poolOf('operator', 1000, { resets: 'daily' })],
      ['a tenant', poolOf('tenant', 1000, { resets: 'daily' })],
      ['the service', poolOf('service', 1000, { resets: 'daily' })],
      [
        'the service, each in its own tenant,',
        { ...poolOf('service', 1000, { resets: 'daily' }), of: (user) => ({ user, agent: 'a', tenant: user }) },
      ],
    ])('of %s can be spent to 99%% at once by fifty equal users', async (_, { policy, of }) => {
      const { quotas } = open(policy, { at: MIDNIGHT });
      let passed = 0;
      for (const i of range(50)) passed += await send(quotas, of(`user-${i}`), 20);
      expect(passed).toBeGreaterThanOrEqual(990);
    });

    test('is all there for its only user, and for people', async () => {
      const { policy, of } = poolOf('tenant', 100, { resets: 'daily' });
      const { quotas, clock } = open(policy, { at: MIDNIGHT });
      expect(await send(quotas, of('u'), 200)).toBe(100);
      await quotas.charge(of('other'));
      clock.now += DAY;
      expect(await send(quotas, of('u'), 200)).toBe(80);
      expect(await send(quotas, { ...person('u'), tenant: 't' }, 200)).toBe(20);
    });
  });

  describe('the numbers of a shared pool', () => {
    const users = fc.constantFrom('u1', 'u2', 'u3');
    const histories = fc.record({
      scope: fc.constantFrom(...SCOPES),
      size: fc.integer({ min: 1, max: 150 }),
      period: fc.constantFrom({ per: '1m' }, { per: '1m' }, { resets: 'daily' }),
      steps: fc.array(
        fc.tuple(fc.oneof(fc.constant(0), fc.nat(20_000)), users, fc.integer({ min: 1, max: 5 }), fc.nat(40)),
        { minLength: 2, maxLength: 10 },
      ),
      user: users,
      cost: fc.integer({ min: 1, max: 20 }),
      laterMs: fc.oneof(fc.constant(0), fc.nat(2 * MINUTE)),
    });

    async function replay({ scope, size, period, steps }) {
      const { policy, of } = poolOf(scope, size, period);
      const { quotas, clock, join } = open(policy);
      for (const [afterMs, user, cost, calls] of steps) {
        clock.now += afterMs;
        await send(quotas, of(user), calls, { cost });
      }
      return { quotas, clock, join, of };
    }

    test('the remainder can be spent, at once or later', () =>
      check(40, histories, async (history) => {
        const { quotas, clock, of } = await replay(history);
        const { remaining } = await quotas.charge(of(history.user));
        expect(remaining).toBeLessThan(history.size);
        clock.now += history.laterMs;
        expect(await send(quotas, of(history.user), remaining)).toBe(remaining);
      }));

    test('a retry passes after the wait or any longer one, through any process, however often it was tried before', () =>
      check(40, histories, async (history) => {
        const { quotas, clock, join, of } = await replay(history);
        const charge = (process) => process.charge(of(history.user), { cost: history.cost });
        let refusal;
        do refusal = await charge(quotas);
        while (refusal.allowed);
        expect(refusal.reason).toBe(history.cost > history.size ? 'too-costly' : 'exhausted');
        if (history.cost > history.size) return;

        expect(refusal.retryAfterMs).toBeLessThanOrEqual(history.period.per ? 1.05 * MINUTE : DAY);
        const dueAt = clock.now + refusal.retryAfterMs;
        clock.now += Math.floor(refusal.retryAfterMs / 2);
        if ((await charge(quotas)).allowed) return;
        clock.now = dueAt + history.laterMs;
        expect((await charge(join())).allowed).toBe(true);
      }));

    test('a call of cost 0 is told a remainder that can be spent, though it is the first of its user and process', async () => {
      const { policy, of } = poolOf('operator', 300);
      const { quotas, join } = open(policy);
      await quotas.charge(of('other'), { cost: 190 });
      const process = join();
      const { remaining } = await process.charge(of('u'), { cost: 0 });
      expect(remaining).toBeGreaterThan(0);
      expect(await send(process, of('u'), remaining)).toBe(remaining);
    });

    test('a tenant is told a real reset, though the service has more tenants than units', async () => {
      const { quotas, clock } = open({ user: ROOMY, service: perMinute(2) });
      const inTenant = (tenant) => ({ user: 'u', agent: 'a', tenant });
      for (const tenant of ['a', 'b', 'c', 'd']) {
        await quotas.charge(inTenant(tenant));
        clock.now += 1000;
      }
      const fields = rateLimitFields(await quotas.charge(inTenant('e'), { cost: 0 }), inTenant('e'), clock.now);
      expect(fields['x-ratelimit-reset']).toMatch(/^\d+$/);
    });

    test('a runaway that headroom holds back is refused within the turn, while quiet calls are under way', async () => {
      const { policy, of } = poolOf('operator', 200);
      const { quotas } = open(policy);
      await quotas.charge(of('quiet'));
      await send(quotas, of('loop'), 300);
      const quiet = quotas.charge(of('quiet'));
      let turned = false;
      setImmediate(() => {
        turned = true;
      });
      expect(await send(quotas, of('loop'), 100)).toBe(0);
      expect(turned).toBe(false);
      expect((await quiet).allowed).toBe(true);
    });

    test('an agent that obeys `remaining` is never refused, and no header has the pool’s size', async () => {
      const { policy, of } = poolOf('operator', 317);
      const { quotas, clock } = open({ ...policy, user: perMinute(400) });
      await send(quotas, of('other'), 190);
      let decision = await quotas.charge(of('u'));
      expect(decision).toMatchObject({ shared: { scope: 'operator' }, limits: [{ remaining: 199 }] });
      const fields = rateLimitFields(decision, of('u'), clock.now);
      expect(fields).toMatchObject({ 'x-ratelimit-limit': '200', 'x-ratelimit-remaining': `${decision.remaining}` });
      expect(fields.ratelimit).toMatch(new RegExp(`^"operator_1m";r=${decision.remaining};t=60;.*"grant_1m";r=199;`));
      expect(JSON.stringify(fields)).not.toContain('317');
      expect((await quotas.charge(of('u'), { cost: 0 })).remaining).toBe(decision.remaining);

      expect(decision.remaining).toBeGreaterThan(60);
      while (decision.remaining > 0) {
        decision = await quotas.charge(of('u'));
        expect(decision.allowed).toBe(true);
      }
    });
  });
});
