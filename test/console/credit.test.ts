import { expect, test } from 'vitest';
import { doing, site } from './site.ts';

const ADA = { user: 'ada', tenant: 't1' };
const PREPAID = [{ limit: '$0', resets: 'monthly' }] as const;
const cancelling = (target: object, id: string) => ({ do: JSON.stringify({ action: 'cancelTopUp', target, id }) });

test("a tenant's and an operator's pages show what is left of their credit", async () => {
  const operators = { Acme: { clients: ['bot'], limits: [{ limit: '$1', resets: 'monthly' }] } } as const;
  const app = site({}, { user: [{ limit: 100, per: '1m' }], tenant: { limits: PREPAID }, operators });
  await app.quotas.topUp({ tenant: 't1' }, '$100', { id: 'pay-1' });
  await app.quotas.topUp({ operator: 'Acme' }, '$10');
  await app.call({ ...ADA, agent: 'bot' }, 1, { microusd: 3e6 });
  expect(await app.read({ view: 'tenant', tenant: 't1' })).toMatch(
    /\$97 left of \$100 No end · pay-1 .* Prepaid credit \$97 left/,
  );
  expect(await app.read({ view: 'operator', operator: 'Acme' }, 'limits')).toContain(
    '$3 of $11 this month · $8 of credit left',
  );
});

test('an agent with no credit passes after a top-up, and no page speaks of a month of $0', async () => {
  const app = site({}, { user: PREPAID, tenant: { limits: PREPAID } });
  await app.call({ ...ADA, agent: 'bot' }, 1, { microusd: 1e6 });
  expect(await app.read({ view: 'user', ...ADA }, 'refusals')).toMatch(/prepaid credit .* After a top-up .* A top-up/);
  for (const place of [{}, { view: 'user', ...ADA }, { view: 'tenant', tenant: 't1' }, { view: 'shadow' }]) {
    expect(await app.html(place)).not.toMatch(/NaN|Infinity|∞|\$0 per month|resets in/);
  }
});

test("a tenant's administrator sees credit, and cannot cancel it", async () => {
  const app = site({ staff: () => ({ name: 'Tia', tenant: 't1' }) });
  await app.call({ ...ADA, person: true });
  await app.quotas.topUp(ADA, '$5', { id: 'pay-1' });
  const page = await app.read({ view: 'user', ...ADA });
  expect(page).toContain('$5 left of $5');
  expect(page).not.toMatch(/Cancel top-up|pay-1/);
  for (const target of [ADA, { tenant: 't1' }]) expect((await app.post(cancelling(target, 'pay-1'))).status).toBe(403);
  expect(await app.quotas.adjustments()).toHaveLength(1);
});

test("a link cannot offer one user's top-up under another's name", async () => {
  const app = site();
  await app.quotas.topUp(ADA, '$5', { id: 'pay-1' });
  expect(await app.read(cancelling({ user: 'bob' }, 'pay-1'), 'change')).toContain('Nothing to take back');
});

test('a top-up cannot be of $0, or end in the past', async () => {
  const app = site();
  for (const fields of [{ 'amount:microusd': '0' }, { 'amount:microusd': '5', until: '2026-01-01T00:00' }]) {
    expect((await app.post(doing('topUp', ADA), { id: 'a', ...fields })).status).toBe(422);
  }
  expect(await app.quotas.adjustments()).toEqual([]);
});
