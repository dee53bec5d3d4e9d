import fc from 'fast-check';
import { expect, test } from 'vitest';
import { internalsOf } from '../../src/quotas/internals.ts';
import { agent, MAIN_STORES, onEveryStore, onMemoryAndRedis, person } from '../support/stores.ts';

const [A, B] = [agent('a'), agent('b')];
const BUDGET = { limit: 10_000, unit: 'tokens', resets: 'monthly' };
const call = (tokens, most = Infinity) => ({ cost: { tokens }, upTo: { tokens: most } });
const budgetOf = async (quotas) => (await quotas.usage({ user: 'u' })).limits[0];
const WAIT = { reason: 'exhausted', retryAfterMs: 1000, violations: [{ reserved: true }] };

onEveryStore((open) => {
  test('parallel calls through two processes reserve no more than the share', async () => {
    const { quotas, join } = open({ user: [BUDGET] });
    const processes = [quotas, join()];
    const holds = await Promise.all(Array.from({ length: 20 }, (_, i) => processes[i % 2].hold(A, call(100, 1200))));
    expect(holds.filter(({ allowed }) => allowed)).toHaveLength(5);
    expect(holds.find(({ allowed }) => !allowed)).toMatchObject({ ...WAIT, scope: 'grant' });
    const { limits, grants } = await quotas.usage({ user: 'u' });
    expect([limits[0], grants[0].limits[0]]).toMatchObject(Array(2).fill({ used: 500, reserved: 4500 }));

    await Promise.all(holds.map((held) => held.settle?.({ tokens: 300 })));
    expect(await budgetOf(quotas)).toMatchObject({ used: 1500 });
    expect(await budgetOf(quotas)).not.toHaveProperty('reserved');
  });
}, MAIN_STORES);

onMemoryAndRedis((open, store) => {
  test('a call with no bound holds what is left, and its release keeps only the estimate', async () => {
    const { quotas } = open({ user: [BUDGET] });
    const held = await quotas.hold(A, call(100));
    expect(held).toMatchObject({ remaining: 4900, limits: [{ held: 100, remaining: 4900 }] });
    expect(await quotas.hold(A, call(1))).toMatchObject({ remaining: 0, limits: [{ resetMs: 1000 }] });
    for (let i = 0; i < 5; i++) expect(await quotas.charge(A, { cost: { tokens: 1 } })).toMatchObject(WAIT);
    await held.release();
    expect(await quotas.charge(A, { cost: { tokens: 4900 } })).toMatchObject({ allowed: true, remaining: 0 });
  });

  test('agents reserve none of the reserve, and starve nobody by reserving', async () => {
    const { quotas } = open({ user: [BUDGET] });
    const holds = [await quotas.hold(A, call(1)), await quotas.hold(B, call(1))];
    expect(await quotas.charge(agent('c'), { cost: { tokens: 1000 } })).toMatchObject({ ...WAIT, scope: 'agents' });
    expect((await quotas.charge(person(), { cost: { tokens: 2000 } })).allowed).toBe(true);
    for (const held of holds) await held.settle({ tokens: 0 });
    // Beside a starved agent, this one would get only a fair share.
    expect((await quotas.charge(A, { cost: { tokens: 5000 } })).allowed).toBe(true);
  });

  test('a call with no bound holds up others by its own agent’s share, and no more', async () => {
    const { quotas, clock, join } = open({ user: [BUDGET] });
    await quotas.setShare(A, '10%');
    await (await quotas.hold(A, call(100))).detach(60_000);
    clock.now += 30_000;
    expect((await join().charge(B, { cost: { tokens: 5000 } })).allowed).toBe(true);
    expect(await quotas.charge(person(), { cost: { tokens: 4001 } })).toMatchObject(WAIT);
    expect((await quotas.charge(person(), { cost: { tokens: 4000 } })).allowed).toBe(true);
  });

  test.for([
    ['budget', BUDGET],
    ['rate', { limit: 10_000, unit: 'tokens', per: '20s' }],
  ])('under a %s, a call passes only if the bounds of those that are running fit', async ([, limit]) => {
    const step = fc.record({
      who: fc.constantFrom('a', 'a', 'b', 'c', undefined),
      cost: fc.integer({ min: 1, max: 200 }),
      rest: fc.constantFrom(0, 300, 300, 1000, 4000, Infinity),
      ends: fc.option(fc.record({ index: fc.nat(), tokens: fc.constantFrom(0, 10, 500) }), { freq: 2 }),
      share: fc.oneof({ arbitrary: fc.constant(0), weight: 5 }, fc.constantFrom(10, 30, 50, 80)),
      waitMs: fc.constantFrom(0, 0, 3000),
    });
    const { quotas, clock, join } = open({ user: [limit] });
    const processes = [quotas, join()];
    let users = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 30, maxLength: 40 }), async (steps) => {
      const user = `u${users++}`;
      const running = [];
      /** By agent, its allowance when it last reserved. */
      const allowances = {};
      const restOf = (who) => running.reduce((sum, one) => sum + (one.who === who ? one.rest : 0), 0);
      for (const [i, { who, cost, rest, ends, share, waitMs }] of steps.entries()) {
        const process = processes[i % 2];
        const caller = who ? agent(who, user) : person(user);
        clock.now += waitMs;
        if (who && share) await process.setShare(caller, `${share}%`);
        const [ended] = ends ? running.splice(ends.index % (running.length || 1), 1) : [];
        if (ended) await process.settle(ended.id, { tokens: Math.min(ends.tokens, ended.most) });

        const { limits, grants } = await process.usage({ user });
        const usedBy = (name) => grants.find((grant) => grant.agent === name)?.limits[0].used ?? 0;
        const claimOf = (name) => Math.min(restOf(name), name === who ? Infinity : allowances[name] - usedBy(name));
        const agents = Object.keys(allowances).reduce(
          (sum, name) => sum + Math.max(0, claimOf(name)),
          limits[0].agents,
        );
        const left = 10_000 - limits[0].person - restOf(undefined) - Math.min(8000, agents);

        const held = await process.hold(caller, call(cost, cost + rest));
        if (!who && cost <= left) expect(held.allowed).toBe(true);
        if (!held.allowed) continue;
        expect(left).toBeGreaterThan(0);
        if (who) {
          expect(agents).toBeLessThan(8000);
          expect(usedBy(who) + restOf(who)).toBeLessThan(held.limits[0].allowance);
          if (rest > 0) allowances[who] = held.limits[0].allowance;
        }
        running.push({ who, rest, most: cost + rest, id: await held.detach(3_600_000) });
      }
    });
    await fc.assert(property, { seed: 15, numRuns: store === 'memory' ? 24 : 4 });
  });

  test('the last of a budget goes to one call, which pays in full', async () => {
    const { quotas } = open({ user: [BUDGET] });
    await quotas.charge(A, { cost: { tokens: 4999 } });
    expect(await quotas.hold(A, call(5001))).toMatchObject({ reason: 'too-costly' });
    const [first, second] = await Promise.all([quotas.hold(A, call(300)), quotas.hold(A, call(300))]);
    expect([first.allowed, second.reason]).toEqual([true, 'exhausted']);
    expect(second.retryAfterMs).toBe(Date.UTC(2027, 1, 1) - Date.UTC(2027, 0, 15, 12));
    await first.release();
    expect(await budgetOf(quotas)).toMatchObject({ used: 5299 });
  });

  test('an estimate must fit beside reservations, and under a rate', async () => {
    const { quotas } = open({
      user: [BUDGET],
      plans: { rate: { user: [{ limit: 1000, unit: 'tokens', per: '1m' }] } },
    });
    await quotas.hold(A, call(100, 4900));
    expect(await quotas.hold(A, call(101))).toMatchObject(WAIT);
    const rated = { ...person('v'), plan: 'rate' };
    await quotas.charge(rated, { cost: { tokens: 999 } });
    expect(await quotas.hold(rated, call(2))).toMatchObject({ reason: 'exhausted', retryAfterMs: 60_000 });
  });

  test('a revised cost comes out of the reservation', async () => {
    const { quotas } = open({ user: [BUDGET] });
    const held = await quotas.hold(A, call(100, 1000));
    await held.revise({ tokens: 700 });
    expect(await budgetOf(quotas)).toMatchObject({ used: 700, reserved: 300 });
    await held.revise({ tokens: 200 });
    expect(await budgetOf(quotas)).toMatchObject({ used: 200, reserved: 800 });
    await held.revise({ tokens: 1500 });
    expect((await quotas.charge(A, { cost: { tokens: 3500 } })).allowed).toBe(true);
  });

  test('a reservation lasts while it is renewed, and lapses when it is not', async () => {
    const { quotas, clock } = open({ user: [BUDGET] });
    await quotas.hold(A, call(100));
    for (let i = 0; i < 3; i++) {
      clock.now += 10_000;
      expect(await quotas.hold(A, call(100))).toMatchObject(WAIT);
    }
    clock.now += 15_000;
    // In memory, every call renews it first, since the process that holds it is evidently alive.
    expect(await quotas.charge(A, { cost: { tokens: 4900 } })).toMatchObject({ allowed: store !== 'memory' });
  });

  test('a detached hold reserves for its lifetime, or until any process settles it', async () => {
    const { quotas, clock, join } = open({ user: [BUDGET] });
    const id = await (await quotas.hold(A, call(100, 1000))).detach(60_000);
    await (await quotas.hold(A, call(100, 500))).detach(60_000);
    clock.now += 59_000;
    await join().settle(id, { tokens: 200 });
    expect(await budgetOf(quotas)).toMatchObject({ used: 300, reserved: 400 });
    clock.now += 1000;
    expect(await budgetOf(quotas)).not.toHaveProperty('reserved');
  });

  test('a pool that spans users takes the estimate and then the true cost, and stays open meanwhile', async () => {
    const { quotas, join } = open({ user: [BUDGET], service: [{ ...BUDGET, limit: 3000 }] });
    const held = await quotas.hold(person(), call(100));
    expect((await quotas.hold(person('v'), call(100))).allowed).toBe(true);
    await held.settle({ tokens: 2900 });
    expect(await join().hold(person('w'), call(100))).toMatchObject({ allowed: false, scope: 'service' });
  });

  test('a shadow limit only reports a reservation, and a probe makes none', async () => {
    const { quotas } = open({ user: [{ ...BUDGET, shadow: true }] });
    await internalsOf(quotas).preflight(A, call(100));
    const [first, second] = [await quotas.hold(A, call(100)), await quotas.hold(A, call(100))];
    expect([first.shadow, second]).toMatchObject([undefined, { allowed: true, shadow: WAIT }]);
    expect(await budgetOf(quotas)).toMatchObject({ used: 200, reserved: 4800 });
    await first.release();
    expect((await quotas.hold(A, call(100))).shadow).toBeUndefined();
    await second.release();
    expect(await budgetOf(quotas)).toMatchObject({ used: 300, reserved: 4700 });
  });

  test('surplus agents reserve from the allowance that they share', async () => {
    const { quotas } = open({ user: [BUDGET] });
    for (let i = 0; i < 10; i++) await quotas.charge(agent(`old${i}`));
    const held = await quotas.hold(A, { upTo: { tokens: Infinity }, reports: [] });
    expect(await quotas.hold(B, call(1))).toMatchObject(WAIT);
    await held.release();
    expect((await quotas.charge(B, { cost: { tokens: 5000 } })).allowed).toBe(true);
  });

  if (store !== 'memory') return;

  test('parallel calls that wait their turn behind a running one are not a loop', async () => {
    const { quotas, clock } = open({ user: [BUDGET] });
    const loops = [];
    quotas.events.on('loop', (caller) => loops.push(caller));
    await (await quotas.hold(A, call(100))).detach(60_000);
    for (let i = 0; i < 100; i++, clock.now += 100) expect(await quotas.hold(A, call(100))).toMatchObject(WAIT);
    expect(loops).toEqual([]);
  });

  test('a wrong upTo is an error that costs nothing', async () => {
    const { quotas } = open({ user: [BUDGET] });
    const hold = (upTo) => quotas.hold(A, { cost: { tokens: 10 }, upTo });
    await expect(hold(500)).rejects.toThrow('upTo must be amounts by unit');
    await expect(hold({ token: 500 })).rejects.toThrow(
      'upTo is in "token", but the policy counts only requests, tokens',
    );
    for (const tokens of [9, 10.5, Number.NaN, '500', undefined]) {
      await expect(hold({ tokens })).rejects.toThrow('upTo.tokens must be Infinity or a whole number of at least 10');
    }
    await expect(quotas.charge(A, call(10))).rejects.toThrow('upTo is only for hold');
    expect(await budgetOf(quotas)).toMatchObject({ used: 0 });
  });
});
