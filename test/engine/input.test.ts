import { expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';

const TEN = { user: [{ limit: 10, per: '1m' }] };
const A = { user: 'u', agent: 'a' };

test.each([
  [undefined, {}, 'invalid-caller', 'user must be text of 1 to 512 characters, but is missing'],
  [{ agent: 'a' }, {}, 'invalid-caller', 'but is missing'],
  [{ ...A, user: '' }, {}, 'invalid-caller', 'but is empty'],
  [{ ...A, user: 7 }, {}, 'invalid-caller', 'but is of type number'],
  [{ ...A, agent: 'x'.repeat(513) }, {}, 'invalid-caller', 'is 513 characters long'],
  [{ ...A, agent: '\ud800' }, {}, 'invalid-caller', 'not well-formed'],
  [{ ...A, agent: null }, {}, 'invalid-caller', 'agent must be text'],
  [{ ...A, tenant: '' }, {}, 'invalid-caller', 'tenant must be text'],
  [{ user: 'u' }, {}, 'invalid-caller', 'either an agent or person: true'],
  [{ user: 'u', person: 'yes' }, {}, 'invalid-caller', 'either an agent or person: true'],
  [{ ...A, person: true }, {}, 'invalid-caller', 'not both'],
  [{ ...A, plan: 'gold' }, {}, 'unknown-plan', 'no plan "gold"; its plans are pro'],
  [{ ...A, plan: 'constructor' }, {}, 'unknown-plan', 'no plan "constructor"'],
  [A, { cost: -1 }, 'invalid-cost', 'but is -1'],
  [A, { cost: 1.5 }, 'invalid-cost', 'but is 1.5'],
  [A, { cost: Number.NaN }, 'invalid-cost', 'but is NaN'],
  [A, { cost: Infinity }, 'invalid-cost', 'but is Infinity'],
  [A, { cost: '2' }, 'invalid-cost', 'of type string'],
  [A, { cost: { requests: -2 } }, 'invalid-cost', 'cost.requests must be'],
  [A, { cost: { request: 2 } }, 'invalid-cost', 'the policy counts only requests'],
])('charging %j with %j is an error that charges nothing', async (caller, options, code, message) => {
  const quotas = createQuotas({ policy: { ...TEN, plans: { pro: TEN } } });
  await expect(quotas.charge(caller, options)).rejects.toMatchObject({
    code,
    message: expect.stringContaining(message),
  });
  expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
});

test.each(['25', 0.25, '101%', '-1%', 'abc', '1.234%', undefined])(
  'the share %j is an error that changes nothing',
  async (share) => {
    const quotas = createQuotas({ policy: TEN });
    await expect(quotas.setShare(A, share)).rejects.toMatchObject({ code: 'invalid-share' });
    expect((await quotas.charge(A)).remaining).toBe(4);
  },
);

test.each([
  [{ user: [] }, 'policy.user: must have at least one limit'],
  [{ user: [{ limit: 0, per: '1m' }] }, 'policy.user[0].limit: must be a whole number from 1'],
  [{ user: [{ limit: 5, per: 60 }] }, 'policy.user[0].per: must be a number with a unit'],
  [{ user: [{ limit: 5, per: '60' }] }, 'must be a number with a unit'],
  [{ user: [{ limit: 5, per: '1M' }] }, '1M is ambiguous'],
  [{ user: [...TEN.user, { limit: 5, per: '60s' }] }, 'policy.user[1]: has the same unit and period'],
  [{ ...TEN, reserv: '5%' }, 'policy.reserv: unknown key; did you mean reserve?'],
  [{ ...TEN, agentShare: 1 }, 'policy.agentShare: must be from 0% to 100%'],
  [{ ...TEN, operators: { a: { clients: ['x'] }, b: { clients: ['x'] } } }, 'is also a client of a'],
])('the policy %j fails at construction', (policy, message) => {
  expect(() => createQuotas({ policy })).toThrow(message);
});

test.each([
  [10, '50%', '20%', { reserve: 2, grant: 5 }],
  [1, '50%', '20%', { reserve: 0, grant: 1 }],
  [7, '1%', '1%', { reserve: 1, grant: 1 }],
  [100, '100%', '100%', { reserve: 99, grant: 1 }],
  [100, '29 %', '7%', { reserve: 7, grant: 29 }],
  [1000, '12,5%', '0%', { reserve: 0, grant: 125 }],
])('a limit of %d with a share of %s and a reserve of %s gives %j', async (limit, agentShare, reserve, expected) => {
  const quotas = createQuotas({ policy: { user: [{ limit, per: '1 minute' }], agentShare, reserve } });
  await quotas.charge(A);
  const { limits, grants } = await quotas.usage({ user: 'u' });
  expect({ reserve: limits[0].reserve, grant: grants[0].limits[0].limit }).toEqual(expected);
});
