import { describe, expect, onTestFinished, test } from 'vitest';
import { reportTo } from '../../src/http/charge.ts';
import { createQuotas } from '../../src/index.ts';
import { costSchema, UNPRICED } from '../../src/policy/cost.ts';
import { compilePolicy } from '../../src/policy/policy.ts';

const limitOf = (written) => compilePolicy({ user: [{ resets: 'monthly', ...written }] }).defaultPlan.limits[0];

test.each([
  [{ limit: '$20' }, 20_000_000],
  [{ limit: '$20.00' }, 20_000_000],
  [{ limit: '$ 20' }, 20_000_000],
  [{ limit: '$1,000' }, 1_000_000_000],
  [{ limit: '$0.50' }, 500_000],
  [{ limit: '$.50' }, 500_000],
  [{ limit: '$0.000001' }, 1],
  [{ limit: '$20', unit: 'USD' }, 20_000_000],
  [{ limit: '$20', unit: 'microusd' }, 20_000_000],
  [{ limit: 500, unit: 'microusd' }, 500],
])('%o is a budget of %i millionths of a dollar', (written, size) => {
  expect(limitOf(written)).toMatchObject({ unit: 'microusd', key: 'microusd/monthly', size });
});

test.each([
  [{ limit: '20$' }, /\.limit: must have the dollar sign first/],
  [{ limit: '20 USD' }, /\.limit: must have the dollar sign first/],
  [{ limit: '€20' }, /\.limit: must be in US dollars/],
  [{ limit: '$2,50' }, /\.limit: must be dollars from/],
  [{ limit: '$20/month' }, /\.limit: must be dollars from/],
  [{ limit: '$0.0000001' }, /at most six decimals/],
  [{ limit: '$2000000' }, /to \$1,000,000/],
  [{ limit: '$1.500' }, /\.limit: is ambiguous/],
  [{ limit: '$0', resets: undefined, per: '1d' }, /\.limit: must be more than \$0; for a prepaid account/],
  [{ limit: 0.5 }, /for money, write dollars such as \$20$/],
  [{ limit: '$20', unit: 'tokens' }, /\.unit: is tokens, but the limit is in dollars/],
  [{ limit: 20, unit: '$' }, /\.unit: must be left out for money/],
])('%o is refused with its cause', (written, fault) => expect(() => limitOf(written)).toThrow(fault));

test('money stands wherever a limit does', () => {
  const limits = [{ limit: '$5', per: '1h' }];
  const policy = compilePolicy({
    user: limits,
    plans: { pro: { user: limits } },
    anonymous: limits,
    operators: { acme: { limits } },
    unverified: { limits },
    tenant: { limits, overrides: { big: { limits } } },
    service: limits,
  });
  expect(policy.limits.map(({ size, unit }) => `${size} ${unit}`)).toEqual(Array(8).fill('5000000 microusd'));
});

test('a route or tool may have a fixed cost in dollars', () => {
  expect(costSchema.parse('$0.015')).toEqual({ microusd: 15_000 });
  expect(() => costSchema.parse('1 USD')).toThrow(/dollar sign first/);
});

describe("a model call's cost", () => {
  const TOKENS = { limit: 1000, unit: 'tokens', resets: 'monthly' };
  const MONEY = { limit: '$1', resets: 'monthly' };
  const PERSON = { user: 'u1', person: true };
  const BOTH = { tokens: 30, microusd: 700 };
  const NO_PRICE = { tokens: 30, [UNPRICED]: 'house-model' };

  function under(...user) {
    const quotas = createQuotas({ policy: { user } });
    onTestFinished(() => quotas.close());
    return { quotas, used: async () => (await quotas.usage(PERSON)).limits.map(({ used }) => used) };
  }

  const ways = {
    charge: (quotas, cost) => quotas.charge(PERSON, { cost }),
    hold: async (quotas, cost) => (await quotas.hold(PERSON, { cost })).release(),
    settle: async (quotas, cost) => (await quotas.hold(PERSON)).settle(cost),
    revise: async (quotas, cost) => (await quotas.hold(PERSON)).revise(cost),
    'settle by id': async (quotas, cost) => quotas.settle(await (await quotas.hold(PERSON)).detach(1000), cost),
    report: async (quotas, cost) => {
      const hold = await quotas.hold(PERSON);
      reportTo([hold], cost);
      await hold.finish();
    },
  };

  describe.each(Object.entries(ways))('given to %s', (_, give) => {
    test.each([
      [[TOKENS], BOTH, [30]],
      [[MONEY], BOTH, [700]],
      [[TOKENS, MONEY], BOTH, [30, 700]],
      [[TOKENS], NO_PRICE, [30]],
      [[MONEY], { ...NO_PRICE, microusd: 9 }, [9]],
    ])('counts in the units that the policy has (%#)', async (limits, cost, expected) => {
      const { quotas, used } = under(...limits);
      await give(quotas, cost);
      expect(await used()).toEqual(expected);
    });

    test.each([
      [[MONEY], NO_PRICE, /"house-model" has no price.*"house-model" under prices/],
      [[TOKENS, MONEY], NO_PRICE, /has no price/],
      [[{ limit: 5, per: '1m' }], BOTH, /counts only requests$/],
      [[MONEY], { tokens: 30 }, /cost is in "tokens"/],
      [[TOKENS], { microusd: 700 }, /cost is in "microusd".*limit: \$20/],
      [[MONEY], { token: 30, microusd: 700 }, /cost is in "token"/],
      [[TOKENS, { limit: 20, unit: 'usd', resets: 'monthly' }], BOTH, /counts money if it is written as limit: \$20/],
    ])('is an error where it would be free by mistake (%#)', async (limits, cost, error) => {
      await expect(give(under(...limits).quotas, cost)).rejects.toThrow(error);
    });
  });
});
