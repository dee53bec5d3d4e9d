import { expect, onTestFinished, test } from 'vitest';
import { decisionApi } from '../../src/admin/index.ts';
import { createQuotas } from '../../src/index.ts';
import { SECRET } from './serve.ts';

const caller = { user: 'u', person: true };

function start() {
  const policy = { user: [{ limit: '$20', resets: 'monthly' }] };
  const quotas = createQuotas({ policy, now: () => Date.UTC(2027, 1, 10) });
  onTestFinished(() => quotas.close());
  const api = decisionApi({ quotas, secret: SECRET });
  return async (name, body) => {
    const init = { method: 'POST', headers: { authorization: `Bearer ${SECRET}` }, body: JSON.stringify(body) };
    return (await api(new Request(`http://localhost/v1/${name}`, init))).json();
  };
}

test('a hold reserves up to its bound until it is settled', async () => {
  const post = start();
  const { hold } = await post('hold', { caller, cost: '$1', upTo: '$50' });
  expect((await post('usage', { user: 'u' })).limits).toMatchObject([{ used: 1_000_000, reserved: 19_000_000 }]);
  expect((await post('hold', { caller, cost: '$1' })).body).toContain('held for calls that are still running');
  await post('settle', { hold, cost: { tokens: 900, microusd: 2_500_000 } });
  expect(await post('charge', { caller, cost: '$0.50' })).toMatchObject({ allowed: true, remaining: 17_000_000 });
});

test("a monthly budget follows the caller's billing day", async () => {
  const post = start();
  await post('charge', { caller: { ...caller, renewsOn: 31 }, cost: '$1' });
  expect((await post('usage', { user: 'u' })).limits).toMatchObject([{ resetsAt: Date.UTC(2027, 1, 28) }]);
  expect(await post('charge', { caller: { ...caller, renewsOn: 32 } })).toMatchObject({
    status: 400,
    detail: 'caller.renewsOn: must be a day of the month, from 1 to 31',
  });
});
