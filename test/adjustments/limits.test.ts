import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { agent, onMemoryAndRedis, person, START, send } from '../support/stores.ts';

const u = { user: 'u' };
const rate = (limit) => ({ limit, per: '1h' });
const tokens = (limit, resets = 'monthly') => ({ limit, resets, unit: 'tokens' });
const sizes = async (quotas, user = u) => (await quotas.usage(user)).limits.map(({ limit }) => limit);
const spend = async (quotas, caller, amount) => (await quotas.charge(caller, { cost: { tokens: amount } })).allowed;
const left = async (quotas, caller) => (await quotas.charge(caller, { cost: { tokens: 0, requests: 0 } })).remaining;

onMemoryAndRedis((open) => {
  test('an override keeps use, lets a refused agent pass at once, and moves its share and the reserve', async () => {
    const { quotas, join } = open({ user: [rate(10)] });
    const other = join();
    expect(await send(other, agent('a'), 8)).toBe(5);
    await quotas.override(u, { limits: [rate(20)] });
    expect(await send(other, agent('a'), 8)).toBe(5);
    await quotas.setShare(agent('a'), '100%');
    expect(await send(other, agent('a'), 8)).toBe(6);
    expect(await send(other, person(), 8)).toBe(4);
    expect(await send(other, agent('a', 'v'), 8)).toBe(5);
    await quotas.clearOverride(u);
    expect((await quotas.usage(u)).limits).toMatchObject([{ limit: 10, used: 20 }]);
  });

  test.each([
    ['tenant', { tenant: 'acme' }, 8, 16],
    ['operator', { operator: 'bots' }, 10, 20],
  ])("a spent %s's pool grows at once with a top-up or an override", async (kind, target, first, doubled) => {
    const limits = [{ limit: 10, resets: 'daily' }];
    const operators = { bots: { clients: ['a'], limits: kind === 'operator' ? limits : undefined } };
    const { quotas, join } = open({ user: [rate(1000)], operators, tenant: kind === 'tenant' ? { limits } : {} });
    const [other, caller] = [join(), { ...agent('a'), tenant: 'acme' }];
    expect(await send(other, caller, 12)).toBe(first);
    await quotas.topUp(target, { requests: 10 });
    expect(await send(other, caller, 12)).toBe(doubled - first);
    await quotas.override(target, { limits: [{ limit: 20, resets: 'daily' }] });
    expect(await send(other, caller, 12)).toBe(first);
  });

  test("credit carries over into the user's next billing month", async () => {
    const { quotas, clock } = open({ user: [tokens(100)] });
    const caller = { ...person(), renewsOn: 20 };
    expect([await spend(quotas, caller, 100), await spend(quotas, caller, 1)]).toEqual([true, false]);
    await quotas.topUp(u, { tokens: 50 });
    clock.now = Date.UTC(2027, 0, 20) - 1;
    expect([await spend(quotas, caller, 51), await spend(quotas, caller, 20)]).toEqual([false, true]);
    clock.now++;
    expect([await spend(quotas, caller, 131), await spend(quotas, caller, 130)]).toEqual([false, true]);
  });
});

function open(policy) {
  const clock = { now: START };
  return { clock, quotas: createQuotas({ policy, now: () => clock.now }) };
}

describe('an override', () => {
  const money = { limit: '$20', resets: 'monthly', timeZone: 'Asia/Tokyo', name: 'spend' };
  const plans = { pro: { user: [rate(50), money], agentShare: '10%', reserve: '50%' } };
  const policy = { user: [rate(10), money], plans, operators: { bots: {} } };

  test('replaces only the limits that it names, and keeps their names and time zones', async () => {
    const { quotas } = open(policy);
    await quotas.override(u, { limits: [rate(30), { concurrent: 2 }] });
    expect(await sizes(quotas)).toEqual([30, 20_000_000, 2]);
    await quotas.override(u, {
      limits: [{ limit: 'unlimited' }, { limit: '$50', resets: 'monthly' }],
    });
    expect((await quotas.usage(u)).limits).toMatchObject([
      { name: 'spend', limit: 50_000_000, period: { timeZone: 'Asia/Tokyo' } },
    ]);
    expect(await send(quotas, agent('a'), 40)).toBe(40);
  });

  test('may lift every limit', async () => {
    const { quotas } = open({ user: [rate(1)] });
    await quotas.override(u, { limits: [{ limit: 'unlimited' }] });
    expect([await send(quotas, agent('a'), 5), await send(quotas, person(), 5)]).toEqual([5, 5]);
  });

  test('ends by itself, and applies again if the clock is put back', async () => {
    const { quotas, clock } = open(policy);
    const until = START + 1000;
    await quotas.override(u, { plan: 'PRO', until: new Date(until).toISOString() }, { by: 'sam' });
    const override = { kind: 'override', target: u, plan: 'pro', until, at: START, by: 'sam' };
    expect(await quotas.usage(u)).toMatchObject({ plan: 'pro', override, defaultShare: '10%' });
    clock.now = until;
    expect([(await quotas.usage(u)).override, await quotas.adjustments()]).toEqual([undefined, []]);
    expect(await send(quotas, person(), 12)).toBe(10);
    clock.now = until - 1;
    expect(await send(quotas, person(), 12)).toBe(12);
  });

  test('whose plan has left the policy gives way to the plan of the call, until it is back', async () => {
    const { quotas } = open(policy);
    await quotas.override(u, { plan: 'pro' });
    quotas.setPolicy({ user: policy.user });
    expect(await send(quotas, person(), 12)).toBe(10);
    quotas.setPolicy(policy);
    expect(await send(quotas, person(), 60)).toBe(40);
  });

  test("goes by the user in the tenant, then the user in every tenant, then the tenant's plan", async () => {
    const { quotas } = open(policy);
    const [inAcme, inZed] = ['acme', 'zed'].map((tenant) => ({ ...u, tenant }));
    const rates = () => Promise.all([inAcme, inZed, u].map(async (user) => (await sizes(quotas, user))[0]));
    await quotas.override({ tenant: 'Acme' }, { plan: 'pro' });
    expect(await rates()).toEqual([50, 10, 10]);
    await quotas.override(u, { limits: [rate(60)] });
    expect(await rates()).toEqual([60, 60, 60]);
    await quotas.override(inAcme, { limits: [rate(70)] });
    expect(await rates()).toEqual([70, 60, 60]);
    expect((await quotas.usage(inAcme)).limits[0].reserve).toBe(35);
  });

  test('gives a tenant a pool where the policy has none', async () => {
    const { quotas } = open(policy);
    await quotas.override({ tenant: 'acme' }, { limits: [rate(3)] });
    const passed = (tenant) => send(quotas, { ...person(), tenant }, 5);
    expect([await passed('acme'), await passed('zed')]).toEqual([3, 5]);
  });

  test('is not changed through the objects that were passed or returned', async () => {
    const { quotas } = open(policy);
    const limits = [rate(30)];
    await quotas.override(u, { limits });
    limits[0].limit = 1;
    (await quotas.adjustments())[0].limits[0].limit = 2;
    expect((await sizes(quotas))[0]).toBe(30);
  });

  test('shares what is compiled for it with equal overrides, and that is freed when its policy is', async () => {
    const { quotas } = open(policy);
    for (const user of ['u', 'v']) await quotas.override({ user }, { limits: [rate(30)] });
    const limitOf = async (user) => (await quotas.charge(agent('a', user))).limits[0].limit;
    expect(await limitOf('u')).toBe(await limitOf('v'));

    setFlagsFromString('--expose-gc');
    const compiled = new WeakRef(await limitOf('u'));
    quotas.setPolicy(policy);
    for (const user of ['u', 'v']) await limitOf(user);
    await new Promise(setImmediate);
    runInNewContext('gc')();
    expect(compiled.deref()).toBeUndefined();
  });

  test.each([
    [u, {}, 'invalid-override', 'must have a plan, limits, or both'],
    [u, { limit: [rate(1)] }, 'invalid-override', 'did you mean limits?'],
    [u, { limits: [{ limit: 5, per: '1M' }] }, 'invalid-override', 'override.limits[0].per: 1M is ambiguous'],
    [u, { limits: [tokens(5)] }, 'invalid-override', 'is in tokens, but the policy counts only requests, money'],
    [u, { limits: [{ ...rate(5), shadow: true }] }, 'invalid-override', 'must not be a shadow limit'],
    [u, { plan: 'gold' }, 'unknown-plan', 'its plans are pro'],
    [u, { plan: 'pro', until: START / 1000 }, 'invalid-override', 'must be in the future, but is 1970'],
    [u, { plan: 'pro', until: new Date('soon') }, 'invalid-override', 'override.until: must be a Date'],
    [u, { plan: 'pro', until: '2030-01-01T10:00' }, 'invalid-override', 'override.until: needs a time zone'],
    [{ tenant: 't' }, { limits: [{ concurrent: 1 }] }, 'invalid-override', 'must not have a concurrent limit'],
    [{ operator: 'bots' }, { plan: 'pro' }, 'invalid-override', 'is for a user or a tenant'],
    [{ operator: 'bot' }, { limits: [rate(1)] }, 'invalid-target', 'its operators are bots'],
    [{}, { plan: 'pro' }, 'invalid-target', 'names nobody'],
    [{ user: 42 }, { plan: 'pro' }, 'invalid-target', 'target.user: must be text'],
    [agent('a'), { plan: 'pro' }, 'invalid-target', 'use pause or setShare'],
  ])('of %j to %j is refused, and changes nothing', async (target, terms, code, words) => {
    const { quotas } = open(policy);
    await expect(quotas.override(target, terms)).rejects.toMatchObject({
      code,
      message: expect.stringContaining(words),
    });
    expect([await quotas.adjustments(), await quotas.auditLog()]).toEqual([[], []]);
  });
});

describe('a top-up', () => {
  test('raises each budget in its unit until its end, with the shares and the reserve', async () => {
    const budgets = [tokens(100, 'daily'), tokens(200, 'weekly'), tokens(300)];
    const { quotas, clock } = open({ user: [...budgets, { ...rate(1000), unit: 'tokens' }] });
    await quotas.topUp(u, { tokens: 60 }, { until: START + DAY_MS });
    await quotas.topUp(u, { tokens: 40 }, { until: new Date(START + 17 * DAY_MS) });
    expect((await quotas.usage(u)).limits[0]).toMatchObject({ limit: 200, toppedUp: 100, reserve: 40 });
    expect(await left(quotas, agent('a'))).toBe(100);
    const seen = [];
    // From a Friday, these are the same day, Saturday, Monday and the 1st.
    for (const days of [0, 1, 3, 17]) {
      clock.now = START + days * DAY_MS;
      seen.push([
        ...(await sizes(quotas)),
        (await quotas.usage(u)).topUps?.length,
        (await quotas.adjustments()).length,
      ]);
    }
    expect(seen).toEqual([
      [200, 300, 400, 1000, 2, 2],
      [140, 240, 340, 1000, 1, 1],
      [140, 240, 340, 1000, 1, 1],
      [100, 200, 300, 1000, undefined, 0],
    ]);
  });

  test('is given once, in the tenant that it names or in none', async () => {
    const { quotas } = open({ user: [tokens(100)] });
    const [inAcme, inZed] = ['acme', 'zed'].map((tenant) => ({ ...u, tenant }));
    const budgets = () => Promise.all([u, inAcme, inZed].map(async (user) => (await sizes(quotas, user))[0]));
    await spend(quotas, { ...inAcme, person: true }, 1);
    await expect(quotas.topUp(u, { tokens: 5 }, { id: 'p' })).rejects.toThrow('only in a tenant ("acme")');
    await quotas.topUp(inAcme, { tokens: 5 }, { id: 'p' });
    expect(await budgets()).toEqual([100, 105, 100]);
    await spend(quotas, person(), 1);
    await quotas.topUp(u, { tokens: 7 });
    await quotas.override(u, { limits: [tokens(200)] });
    expect(await budgets()).toEqual([207, 205, 200]);
  });

  test('that comes before the first call waits for a plan with a budget in its unit', async () => {
    const money = (limit) => [{ limit, resets: 'monthly' }];
    const { quotas, clock } = open({ user: [rate(10)], plans: { pro: { user: [rate(10), ...money('$20')] } } });
    await quotas.topUp(u, '$5');
    const caller = { ...person(), plan: 'pro', renewsOn: 10 };
    const budget = async () => (await quotas.charge(caller, { cost: { microusd: 1 } })).limits.map((r) => r.allowance);
    expect(await budget()).toContain(25_000_000);
    clock.now = Date.UTC(2027, 1, 10) - 1;
    expect(await budget()).toContain(25_000_000);
    expect(await sizes(quotas, { ...u, plan: 'pro' })).toEqual([10, 25_000_000]);
    clock.now++;
    expect(await budget()).toContain(25_000_000);
  });

  test("needs a budget in the plan that the user's agents call under, unless it names another", async () => {
    const plans = { free: { user: [rate(10), { unit: 'tokens', limit: 'unlimited' }] } };
    const { quotas } = open({ user: [rate(10), tokens(100)], plans });
    await quotas.charge({ ...agent('a'), plan: 'free' });
    await expect(quotas.topUp(u, { tokens: 5 }, { id: 'p' })).rejects.toThrow('latest call has no daily');
    await quotas.override(u, { limits: [tokens(10)] });
    expect(await quotas.topUp(u, { tokens: 5 }, { id: 'p' })).toMatchObject({ repeated: false });
    expect(await sizes(quotas)).toEqual([10, 15]);
  });

  test.each([
    [{ requests: 5 }, 'no daily, weekly or monthly budget in "requests"; its budgets are in tokens'],
    ['$5', 'budget in "money"'],
    ['5 USD', 'must have the dollar sign first'],
    ['$1.500', 'is ambiguous'],
    ['$0', 'must add something'],
    [{}, 'must add something'],
    [{ tokens: -1 }, 'amounts.tokens: must be a whole number from 1'],
    [{ tokens: 1.5 }, 'a whole number from 1'],
    [500, 'must be amounts by unit'],
  ])('of %j is refused', async (amounts, words) => {
    const { quotas } = open({ user: [rate(10), tokens(100)] });
    const message = expect.stringContaining(words);
    await expect(quotas.topUp(u, amounts)).rejects.toMatchObject({ code: 'invalid-top-up', message });
  });
});
