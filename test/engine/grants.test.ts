import { expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';

const policy = { user: [{ limit: 10, per: '1m' }], operators: { acme: { clients: ['denied'], access: 'deny' } } };

test.each([
  [false, { denied: 'denied', free: undefined, paused: 'paused', waiting: 'pending', zero: 'paused' }],
  [true, { denied: undefined, free: undefined, paused: 'paused', waiting: undefined, zero: 'paused' }],
])('with shadow %s, usage says of each agent what its calls are told', async (shadow, expected) => {
  const quotas = createQuotas({ policy: { ...policy, shadow } });
  const grant = (agent) => ({ user: 'u', agent });
  await quotas.charge(grant('free'));
  await quotas.pause(grant('paused'));
  await quotas.setShare(grant('zero'), '0%');
  await quotas.setDefaultShare({ user: 'u' }, '0%');
  const told = {};
  for (const agent of Object.keys(expected)) told[agent] = (await quotas.charge(grant(agent))).reason;
  const { grants } = await quotas.usage({ user: 'u' });
  expect(told).toStrictEqual(expected);
  expect(Object.fromEntries(grants.map(({ agent, barred }) => [agent, barred]))).toStrictEqual(expected);
  await quotas.close();
});
