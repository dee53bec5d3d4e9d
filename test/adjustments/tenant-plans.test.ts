import { expect, test } from 'vitest';
import { DAY_MS } from '../../src/model/period.ts';
import { compilePolicy } from '../../src/policy/policy.ts';
import { onMemoryAndRedis, openInMemory, START, send } from '../support/stores.ts';

const monthly = (limit) => [{ limit, resets: 'monthly' }];
const policy = {
  user: monthly(50),
  reserve: '0%',
  tenant: { limits: monthly(10), overrides: { globex: { limits: monthly(15) } } },
  plans: {
    team: { user: monthly(60), tenant: monthly(20) },
    enterprise: { user: monthly(70), tenant: monthly(30), reserve: '50%' },
    open: { user: monthly(80), tenant: 'unlimited' },
    solo: { user: monthly(90) },
  },
};
const ACME = { tenant: 'acme' };
const [ann, bob] = ['ann', 'bob'].map((user) => ({ user, ...ACME, person: true }));
const on = (month, day) => Date.UTC(2027, month - 1, day);
const poolOf = async (quotas, tenant = ACME) => (await quotas.pools(tenant))[0];

onMemoryAndRedis((open) => {
  test('one override moves a tenant’s users and its pool, up or down, and keeps what is spent', async () => {
    const { quotas, join, clock } = open(policy);
    const other = join();
    expect(await send(quotas, ann, 12)).toBe(10);
    await other.override(ACME, { plan: 'enterprise' });
    clock.now += 2000;
    expect(await send(other, bob, 25)).toBe(20);
    expect(await quotas.charge(ann)).toMatchObject({ allowed: false, scope: 'tenant' });
    expect(await quotas.usage(ann)).toMatchObject({ plan: 'enterprise', limits: [{ limit: 70, used: 10 }] });

    await quotas.override(ACME, { plan: 'team' });
    expect(await other.pools()).toContainEqual(expect.objectContaining({ owner: 'acme', limit: 20, used: 30 }));
    await quotas.clearOverride(ACME);
    expect(await poolOf(other)).toMatchObject({ limit: 10, used: 30 });
  });

  test('no user’s plan, day or override resizes or resets the pool', async () => {
    const { quotas, join, clock } = open(policy);
    const other = join();
    await quotas.override({ user: 'bob', ...ACME }, { plan: 'open' });
    expect(await send(quotas, { ...ann, plan: 'enterprise', renewsOn: 16 }, 12)).toBe(10);
    clock.now = on(1, 17);
    const refusal = { allowed: false, scope: 'tenant', retryAfterMs: on(2, 1) - clock.now };
    expect(await other.charge({ ...ann, plan: 'open', renewsOn: 16 })).toMatchObject(refusal);
    expect(await other.charge(bob)).toMatchObject(refusal);
  });

  test('a pool resets on its billing day, through a short month and a change of plan', async () => {
    const { quotas, join, clock } = open(policy, { at: on(2, 10) });
    const other = join();
    await quotas.override(ACME, { plan: 'team', renewsOn: 31 });
    expect(await send(quotas, ann, 25)).toBe(20);
    clock.now = on(2, 28) - 5000;
    expect(await other.charge(bob)).toMatchObject({ allowed: false, retryAfterMs: 5000 });

    clock.now = on(2, 28);
    expect(await send(other, bob, 25)).toBe(20);
    await other.override(ACME, { plan: 'enterprise' });
    clock.now = on(3, 30);
    expect(await send(quotas, ann, 25)).toBe(10);
    expect(await poolOf(other)).toMatchObject({ limit: 30, used: 30, resetsAt: on(3, 31) });
    clock.now = on(3, 31);
    expect(await poolOf(quotas)).toMatchObject({ used: 0, resetsAt: on(4, 30) });
  });

  test.each([
    [20, [on(1, 20), 4], [on(2, 1), 0]],
    [10, [on(2, 1), 6], [on(2, 10), 0]],
  ])('after a change to day %i, what was spent before counts until the 1st', async (renewsOn, ...steps) => {
    const { quotas, join, clock } = open(policy);
    const other = join();
    await quotas.charge(ann, { cost: 4 });
    await quotas.override(ACME, { renewsOn });
    clock.now += 2000;
    expect(await send(other, bob, 10)).toBe(6);
    let before = 10;
    for (const [at, used] of steps) {
      clock.now = at - 1;
      expect((await poolOf(quotas)).used).toBe(before);
      clock.now = at;
      expect((await poolOf(quotas)).used).toBe(used);
      before = used;
    }
  });

  test('a true cost counts in the tenant’s billing month in which its call began', async () => {
    const { quotas, join, clock } = open(policy);
    await quotas.override(ACME, { plan: 'team', renewsOn: 16 });
    const hold = async () => (await join().hold({ user: 'ann', ...ACME, agent: 'a' })).detach(1000);
    const [early, late] = [await hold(), await hold()];
    await join().settle(early, 7);
    expect((await poolOf(quotas)).used).toBe(8);
    clock.now = on(1, 16);
    await join().settle(late, 7);
    expect((await poolOf(quotas)).used).toBe(0);
  });
});

test('a plan’s pool takes the place of the policy’s, and an override’s limits go on top', async () => {
  const { quotas, clock } = openInMemory(policy);
  const globex = { tenant: 'globex' };
  const sizeOn = (terms) => quotas.override(globex, terms).then(async () => (await poolOf(quotas, globex))?.limit);
  expect(await sizeOn({ plan: 'solo' })).toBe(15);
  expect(await sizeOn({ plan: 'open' })).toBeUndefined();
  expect(await sizeOn({ plan: 'team', limits: monthly(99) })).toBe(99);
  expect(await sizeOn({ plan: 'enterprise', until: START + DAY_MS })).toBe(30);
  const agent = { user: 'ann', ...globex, agent: 'a' };
  expect(await send(quotas, agent, 20)).toBe(15);
  clock.now += DAY_MS;
  expect(await quotas.charge({ ...bob, ...globex })).toMatchObject({ allowed: false, scope: 'tenant' });
});

test('a unit that only a plan’s pool counts can be charged, and its pool is listed as calls spell it', async () => {
  const plans = { team: { user: monthly(5), tenant: monthly('$10') } };
  const { quotas } = openInMemory({ user: monthly(5), plans });
  await quotas.override({ tenant: 'ACME' }, { plan: 'team' });
  await quotas.charge(ann, { cost: { microusd: 7 } });
  expect(await quotas.pools()).toMatchObject([{ owner: 'acme', limit: 10_000_000, used: 7 }]);
});

test('the day is for monthly budgets alone, and ends with the override', async () => {
  const { quotas } = openInMemory(policy);
  await quotas.override(ACME, { renewsOn: 20, limits: [{ limit: 5, resets: 'weekly' }] });
  expect((await quotas.pools(ACME)).map(({ resetsAt }) => resetsAt)).toEqual([on(1, 20), on(1, 18)]);
  expect((await quotas.usage(ann)).limits[0].resetsAt).toBe(on(2, 1));
  await quotas.clearOverride(ACME);
  await quotas.override(ACME, { plan: 'team' });
  expect((await poolOf(quotas)).resetsAt).toBe(on(2, 1));
});

test('mistakes in a plan’s pool or a billing day are named', async () => {
  const withPool = (tenant) => () => compilePolicy({ ...policy, plans: { team: { user: monthly(1), tenant } } });
  expect(withPool([{ concurrent: 2 }])).toThrow(/plans\.team\.tenant.*must not have a concurrent limit/);
  expect(withPool(monthly('$5'))).toThrow(/plans\.team\.tenant.*has none for requests/);
  const { quotas } = openInMemory(policy);
  await expect(quotas.override(ACME, { renewsOn: 32 })).rejects.toThrow(/renewsOn.*from 1 to 31/);
  await expect(quotas.override({ user: 'ann', ...ACME }, { renewsOn: 3 })).rejects.toThrow('is only for a tenant');
});
