import { expect, onTestFinished, test } from 'vitest';
import { askHook } from '../../src/identity/hook.ts';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { createMetrics } from '../../src/monitoring/index.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';

const policy = { user: [{ limit: 10, resets: 'monthly' }], anonymous: [{ limit: 10, per: '1m' }] };
const A = { user: 'u', agent: 'a' };

function open() {
  const quotas = createQuotas({ policy });
  onTestFinished(() => quotas.close());
  return quotas;
}

test.each([
  ['charge', (quotas) => quotas.charge(A, { costs: 5 }), 'options.costs: unknown key; did you mean cost?'],
  ['charge by unit', (quotas) => quotas.charge(A, { tokens: 5 }), 'the keys here are cost, upTo'],
  ['charge of a number', (quotas) => quotas.charge(A, 5), 'must be a mapping with the keys cost'],
  ['hold', (quotas) => quotas.hold(A, { cost: 1, upto: { requests: 5 } }), 'did you mean upTo?'],
  ['history', (quotas) => quotas.history(A, { hour: 5 }), 'did you mean hours?'],
  ['adjustments', (quotas) => quotas.adjustments({ before: 5 }), 'filter.before: unknown key'],
  ['setEventOptions', (quotas) => quotas.setEventOptions({ webhook: [] }), 'did you mean webhooks?'],
  ['createQuotas', () => createQuotas({ policy, counter: memoryCounters() }), 'did you mean counters?'],
  ['memoryCounters', () => memoryCounters({ clock: Date.now }), 'options.clock: unknown key'],
  ['memorySettings', () => memorySettings({ reportdays: 5 }), 'did you mean reportDays?'],
  ['sqlSettings', () => sqlSettings({ url: ':memory:', prefx: 'a_' }), 'did you mean prefix?'],
  ['embeddedCounters', () => embeddedCounters({ setings: {} }), 'did you mean settings?'],
  ['createMetrics', () => createMetrics({ register: {} }), 'did you mean registry?'],
])('%s refuses options that it would not read', async (_, use, message) => {
  const quotas = open();
  const error = { code: 'invalid-options', message: expect.stringContaining(message) };
  await expect(async () => use(quotas)).rejects.toMatchObject(error);
  expect((await quotas.usage(A)).limits[0].used).toBe(0);
});

test.each([
  [{ ...A, tenantId: 't' }, 'tenant'],
  [{ ...A, tenant_id: 7 }, 'tenant'],
  [{ ...A, tennant: 't' }, 'tenant'],
  [{ ...A, Plan: 'pro' }, 'plan'],
  [{ ...A, paln: 'pro' }, 'plan'],
  [{ ...A, renews_on: 5 }, 'renewsOn'],
  [{ ...A, operatorID: 'Acme' }, 'operator'],
  [{ user: 'u', person: true, agentId: 'a' }, 'agent'],
  [{ userId: 'u', agent: 'a' }, 'user'],
  [{ address: '192.0.2.1', user_id: 'u' }, 'user'],
])('%j is an error that names %s, wherever a caller is taken', async (caller, key) => {
  const quotas = open();
  for (const method of ['charge', 'hold', 'usage', 'history', 'forget', 'pause', 'block', 'clearOverride']) {
    await expect(quotas[method](caller), method).rejects.toThrow(`did you mean ${key}?`);
  }
  await expect(askHook(() => caller, {}, { issuer: 'i' })).rejects.toThrow(`did you mean ${key}?`);
});

test.each([
  { id: 7, email: 'u@example.com', name: 'U', role: 'admin', clientId: 'a', userAgent: 'curl', operation: 'read' },
  { tenants: ['a', 'b'], persona: 'pirate', clan: 'x', machineId: 'm', renewsAt: 5, userId: 7, username: 'u' },
  { tenantId: 't', tenant: undefined, planId: null },
])('a caller, and a target that is a user, may also have %j', async (own) => {
  const quotas = open();
  expect(await quotas.charge({ ...A, ...own })).toMatchObject({ allowed: true });
  await quotas.block({ user: 'u', ...own });
  expect((await quotas.adjustments()).map(({ target }) => target)).toEqual([{ user: 'u' }]);
});

test.each([
  [{ tenant: 't', email: 'u@example.com' }, 'target.email: unknown key'],
  [{ user: 'u', until: 5 }, 'target.until: is no part of a target'],
])('%j does not pass for a wider target', async (target, message) => {
  await expect(open().block(target)).rejects.toThrow(message);
});

test.each([Promise.resolve(5), new Map([['requests', 5]])])('%o does not pass for a cost of one request', (cost) =>
  expect(open().charge(A, { cost })).rejects.toThrow(`but is a ${cost.constructor.name}`),
);
