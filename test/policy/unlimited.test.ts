import { expect, test } from 'vitest';
import { compilePolicy } from '../../src/policy/policy.ts';
import { agent, openInMemory, send } from '../support/stores.ts';

const RATE = { limit: 100, per: '1m' };
const BUDGET = { limit: 1000, unit: 'tokens', resets: 'monthly' };
const NO_BUDGET = { unit: 'tokens', limit: 'unlimited' };

const withPlan = (user, defaults = [RATE, BUDGET]) => ({ user: defaults, plans: { pro: { user } } });
const withOverride = (limits) => ({ user: [RATE], tenant: { limits: [RATE, BUDGET], overrides: { big: { limits } } } });

test.each([
  [withPlan([RATE]), /^policy.plans.pro.user: .*none for tokens.*\{ unit: tokens, limit: unlimited \}$/],
  [withPlan([BUDGET]), /^policy.plans.pro.user: .*none for requests/],
  [withPlan([RATE, { ...NO_BUDGET, unit: 'token' }]), /none for tokens/],
  [withPlan([RATE, { ...BUDGET, shadow: true }]), /none for tokens/],
  [withPlan([{ concurrent: 'unlimited' }], [RATE, { concurrent: 4 }]), /none for requests/],
  [withOverride([RATE]), /^policy.tenant.overrides.big.limits: .*none for tokens/],
  [withPlan([RATE, BUDGET, NO_BUDGET]), /^policy.plans.pro.user\[2\]: says unlimited, but/],
  [withPlan([{ ...BUDGET, ...NO_BUDGET }, RATE, BUDGET]), /^policy.plans.pro.user\[0\]: says unlimited, but/],
  [withOverride(null), /^policy.tenant.overrides.big.limits: must be a list.*or unlimited$/],
])('a plan or an override cannot lose a limit by accident (%#)', (policy, fault) => {
  expect(() => compilePolicy(policy)).toThrow(fault);
});

test.each([
  [[RATE, NO_BUDGET], ['requests/1m']],
  [[RATE, { ...BUDGET, limit: 'unlimited', timeZone: 'Asia/Tokyo' }], ['requests/1m']],
  [[RATE, { ...NO_BUDGET, per: '1d' }, { concurrent: 'unlimited' }], ['requests/1m']],
  [[{ limit: 'unlimited' }, { ...RATE, unit: 'tokens' }], ['tokens/1m']],
  [
    [RATE, NO_BUDGET, { ...BUDGET, shadow: true }],
    ['requests/1m', 'tokens/monthly'],
  ],
  ['unlimited', []],
])('%j comes to the limits %j', (limits, keys) => {
  const expected = keys.map((key) => ({ key }));
  expect(compilePolicy(withPlan(limits)).plans.get('pro')?.limits).toMatchObject(expected);
  expect(compilePolicy(withOverride(limits)).tenants.get('big')?.limits).toMatchObject(expected);
});

test('a plan need not repeat a shadow limit, and an override with only a weight keeps the default limits', () => {
  expect(compilePolicy(withPlan([RATE], [RATE, { ...BUDGET, shadow: true }])).plans.get('pro')?.limits).toHaveLength(1);
  expect(compilePolicy(withOverride(undefined)).tenants.get('big')?.limits).toHaveLength(2);
});

const pro = { ...agent('a'), plan: 'pro' };
const cost = { tokens: 5000 };

test('a plan with unlimited tokens keeps its other limits', async () => {
  const { quotas } = openInMemory(withPlan([{ limit: 6, per: '1m' }, NO_BUDGET]));
  expect(await send(quotas, pro, 5, { cost })).toBe(3);
  expect(await send(quotas, agent('a', 'free'), 5, { cost })).toBe(0);
});

test('an agent on a plan with no limits passes until it is paused', async () => {
  const { quotas } = openInMemory(withPlan('unlimited'));
  expect(await send(quotas, pro, 3, { cost })).toBe(3);
  const hold = await quotas.hold(pro, { cost });
  expect(hold).toMatchObject({ allowed: true, remaining: Infinity });
  await hold.settle({ tokens: 9000 });
  expect(await quotas.usage({ user: 'u', plan: 'pro' })).toMatchObject({ limits: [], grants: [{ agent: 'a' }] });
  await quotas.pause(agent('a'));
  expect(await quotas.charge(pro)).toMatchObject({ reason: 'paused' });
});
