import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Idempotency } from '../../src/admin/idempotency.ts';
import { decisionApi } from '../../src/admin/index.ts';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { query } from '../settings/databases.ts';
import { scratchFolder } from '../support/files.ts';
import { MAIN_STORES, onEveryStore, openInMemory } from '../support/stores.ts';

const policy = { user: [{ limit: '$10', resets: 'monthly' }, { concurrent: 1 }] };
const caller = { user: 'ann', person: true };
const costing = (dollars) => ({ caller, cost: `$${dollars}` });

/** Sends a request to one process's decision API. */
function clientOf(quotas) {
  const api = decisionApi({ quotas, secret: 'secret' });
  return async (name, body, key?) => {
    const headers = { authorization: 'Bearer secret', ...(key !== undefined && { 'idempotency-key': key }) };
    const init = { method: 'POST', headers, body: JSON.stringify(body) };
    const response = await api(new Request(`http://127.0.0.1/v1/${name}`, init));
    return { http: response.status, ...(await response.json()) };
  };
}

const used = async (quotas) => (await quotas.usage(caller)).limits.map((limit) => limit.used);

onEveryStore((open) => {
  function twoProcesses() {
    const { quotas, clock, join } = open(policy);
    return { quotas, clock, one: clientOf(quotas), other: clientOf(join()) };
  }

  test('a charge that is sent again to any process counts once for ten minutes, with the same reply', async () => {
    const { quotas, clock, one, other } = twoProcesses();
    const first = await one('charge', costing(1), 'k');
    expect(first).toMatchObject({ http: 200, allowed: true });
    await one('charge', costing(2), 'another');
    clock.now += 599_000;
    for (const send of [one, other]) expect(await send('charge', costing(1), 'k')).toEqual(first);
    expect(await used(quotas)).toEqual([3e6, 0]);
    clock.now += 2000;
    await other('charge', costing(1), 'k');
    expect(await used(quotas)).toEqual([4e6, 0]);
  });

  test('a repeat has no usage event', async () => {
    const { quotas } = open(policy);
    const [send, spent] = [clientOf(quotas), []];
    quotas.events.on('usage', ({ units }) => spent.push(units.microusd));
    for (let i = 0; i < 2; i++) {
      await send('charge', costing(1), 'k');
      await send('settle', { hold: (await send('hold', costing(3), 'h')).hold, cost: '$2' });
    }
    expect(spent).toEqual([1e6, 2e6]);
  });

  test('a hold that is sent eight times at once is one hold, and settling it frees its slot', async () => {
    const { quotas, one, other } = twoProcesses();
    const replies = await Promise.all(
      Array.from({ length: 8 }, (_, i) => (i % 2 ? one : other)('hold', costing(3), 'k')),
    );
    expect(replies).toEqual(Array(8).fill({ ...replies[0], allowed: true }));
    expect(await used(quotas)).toEqual([3e6, 1]);
    expect(await other('settle', { hold: replies[7].hold, cost: '$0.10' })).toMatchObject({
      counted: true,
    });
    expect(await one('hold', costing(3), 'k')).toEqual(replies[0]);
    expect(await used(quotas)).toEqual([100_000, 0]);
  });

  test('the same key with another request is an error, and counts nothing', async () => {
    const { quotas, one, other } = twoProcesses();
    const first = await one('charge', { caller, cost: { requests: 1, microusd: 1e6 } }, 'k');
    for (const [name, body] of [
      ['charge', costing(2)],
      ['charge', { ...costing(1), caller: { user: 'bob', person: true } }],
      ['hold', { caller, cost: { requests: 1, microusd: 1e6 } }],
    ])
      expect(await other(name, body, 'k')).toMatchObject({ http: 422, code: 'idempotency-conflict' });
    const respelt = { cost: { microusd: 1e6, requests: 1 }, caller: { person: true, tenant: null, user: 'ann' } };
    expect(await other('charge', respelt, 'k')).toEqual(first);
    expect(await used(quotas)).toEqual([1e6, 0]);
  });

  test('after a refusal or an error, the key is judged again', async () => {
    const { one, other } = twoProcesses();
    const { hold } = await one('hold', costing(1));
    expect(await one('hold', costing(1), 'k')).toMatchObject({ allowed: false });
    expect(await one('hold', { caller: { ...caller, plan: 'none' } }, 'k')).toMatchObject({ code: 'unknown-plan' });
    await one('release', { hold });
    expect(await other('hold', costing(1), 'k')).toMatchObject({ allowed: true });
  });
}, MAIN_STORES);

test('a key outlasts a restart of embedded counters, and what is kept for it names no user', async () => {
  const url = join(scratchFolder(), 'settings.db');
  const replies = [];
  for (let run = 0; run < 2; run++) {
    const quotas = createQuotas({ policy, settings: await sqlSettings({ url }) });
    onTestFinished(() => quotas.close());
    replies.push(await clientOf(quotas)('hold', costing(3), 'k'));
    expect(await used(quotas)).toEqual([3e6, 1]);
    if (run === 1) await quotas.forget(caller);
    await quotas.close();
  }
  expect(replies[1]).toEqual(replies[0]);
  const rows = await query(url, 'select data from grantquota_snapshots');
  expect(rows).toEqual([{ data: expect.not.stringContaining(replies[0].hold.split('.')[1]) }]);
});

test('a top-up with no id takes the key as its id', async () => {
  const send = clientOf(openInMemory(policy).quotas);
  const topUp = () => send('top-up', { user: 'ann', amounts: '$5' }, 'payment-1');
  expect([await topUp(), await topUp()]).toMatchObject([{ repeated: false }, { repeated: true }]);
});

test.each(['', 'x'.repeat(256), 'é'])('the key %j is refused', async (key) => {
  const send = clientOf(openInMemory(policy).quotas);
  expect(await send('charge', costing(1), key)).toMatchObject({
    http: 400,
    detail: expect.stringContaining('1 to 255'),
  });
});

test('past the most keys, a new key is refused until older ones expire, and refused calls take no room', async () => {
  const clock = { now: 0 };
  const replies = new Idempotency(memoryCounters({ now: () => clock.now }), 2);
  const send = (key, allowed = true) => replies.once(key, {}, async () => ({ allowed }));
  for (const key of ['a', 'b', 'c']) await send(key, false);
  for (const key of ['a', 'b', 'a']) await send(key);
  await expect(send('c')).rejects.toMatchObject({ status: 429, code: 'too-many-replies' });
  clock.now += 660_000;
  expect(await send('c')).toEqual({ allowed: true });
});

test('behind a request that never ends, a repeat is told to come back, and is decided a minute later', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const replies = new Idempotency(memoryCounters({ now: () => Date.now() }));
  void replies.once('k', {}, () => new Promise(() => {}));
  const repeat = () => replies.once('k', {}, async () => ({ allowed: true }));
  const waiting = expect(repeat()).rejects.toMatchObject({ status: 409, code: 'in-progress' });
  await vi.advanceTimersByTimeAsync(60_000);
  await waiting;
  expect(await repeat()).toEqual({ allowed: true });
});
