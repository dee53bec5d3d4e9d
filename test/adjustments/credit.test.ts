import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { detailOf } from '../../src/http/refusal-detail.ts';
import { statusReport } from '../../src/http/status-report.ts';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { sqlSettings } from '../../src/sql.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { callRedis, openProcess } from '../support/shared-stores.ts';
import { agent, burst, MAIN_STORES, onEveryStore, openInMemory, person, START, send } from '../support/stores.ts';

const u = { user: 'u' };
const FEBRUARY = Date.UTC(2027, 1);
const dollars = (amount) => ({ microusd: Math.round(amount * 1e6) });
const budget = (limit, resets = 'monthly') => ({ limit, resets });
const PREPAID = { user: [budget('$0')] };
const spend = async (quotas, amount, caller = person()) =>
  (await quotas.charge(caller, { cost: dollars(amount) })).allowed;
const left = async (quotas, user = u) => (await quotas.usage(user)).limits[0].credit / 1e6;
const leftInPool = async (quotas) => (await quotas.pools({ tenant: 'acme' }))[0].credit;

onEveryStore((open) => {
  test('$100 paid on 30 January lasts, less what was used beyond the budget', async () => {
    const { quotas, join, clock } = open({ user: [budget('$20')] }, { at: FEBRUARY - 2 * DAY_MS });
    const other = join();
    await quotas.topUp(u, '$100');
    expect([await spend(quotas, 19), await spend(other, 2)]).toEqual([true, true]);
    clock.now = Date.UTC(2029, 5, 5);
    expect([await left(other), await spend(quotas, 119.01), await spend(quotas, 119)]).toEqual([99, false, true]);
    expect([await left(other), (await quotas.usage(u)).topUps, await quotas.adjustments()]).toEqual([0, undefined, []]);
  });

  test('racing processes spend it once, in one period or two', async () => {
    const { quotas, join, clock } = open({ user: [budget(10, 'daily')] });
    const fleet = [quotas, join(), join()];
    const race = async (calls) =>
      (await Promise.all(fleet.map((one) => burst(one, person(), calls)))).reduce((sum, passed) => sum + passed);
    await quotas.topUp(u, { requests: 25 });
    expect(await race(7)).toBe(21);
    // Only the first process knows of these.
    expect(await send(quotas, person(), 4)).toBe(4);
    clock.now += DAY_MS;
    expect(await race(20)).toBe(20);
    clock.now += DAY_MS;
    expect(await race(20)).toBe(10);
  });

  test("a tenant's credit pays once for use beyond two budgets, whichever process leases it", async () => {
    const limits = [budget(10, 'daily'), budget(15)];
    const { quotas, join, clock } = open({ user: [{ limit: 1000, per: '1m' }], tenant: { limits } });
    const [other, caller] = [join(), { ...person(), tenant: 'acme' }];
    await quotas.topUp({ tenant: 'acme' }, { requests: 100 });
    expect([await burst(quotas, caller, 20), await burst(other, caller, 20)]).toEqual([20, 20]);
    // Leased units count as spent until they go back.
    for (const one of [quotas, other]) await internalsOf(one).counters.flush?.();
    expect(await leftInPool(quotas)).toBe(70);
    clock.now += DAY_MS;
    expect(await send(other, caller, 100)).toBe(75);
  });

  test('a call that is settled after its period pays its true cost', async () => {
    const { quotas, join, clock } = open(PREPAID, { at: FEBRUARY - 1000 });
    await quotas.topUp(u, '$10');
    const [over, under] = [
      await quotas.hold(person(), { cost: dollars(4) }),
      await quotas.hold(person(), { cost: dollars(1) }),
    ];
    clock.now = FEBRUARY + 1000;
    expect(await spend(join(), 1)).toBe(true);
    await over.settle(dollars(0.5));
    await under.settle(dollars(2));
    expect(await left(quotas)).toBe(6.5);
  });

  test('a cancellation takes back what is unspent, once', async () => {
    const { quotas, join } = open(PREPAID);
    await quotas.topUp(u, '$10', { id: 'first' });
    await quotas.topUp(u, '$10', { id: 'a second' });
    await spend(join(), 4);
    const both = await Promise.all([
      quotas.cancelTopUp('first', { by: 'sam' }),
      join().cancelTopUp('first', { by: 'sam' }),
    ]);
    expect(both.map(({ takenBack }) => takenBack)).toEqual([dollars(6), dollars(6)]);
    expect(both.map(({ repeated }) => repeated).sort()).toEqual([false, true]);
    expect(await quotas.topUp(u, '$10', { id: 'first' })).toMatchObject({ repeated: true });
    expect(await quotas.adjustments()).toMatchObject([{ id: 'a second', left: dollars(10) }]);
    expect([await spend(quotas, 10.01), await spend(quotas, 10)]).toEqual([false, true]);
    expect((await quotas.auditLog()).map(({ action }) => action)).toEqual(['cancelTopUp', 'topUp', 'topUp']);
    await expect(quotas.cancelTopUp('frist')).rejects.toMatchObject({ code: 'unknown-top-up' });
  });
}, MAIN_STORES);

describe('a prepaid account', () => {
  test('refuses every call until it is topped up, and names no wait that would not help', async () => {
    const { quotas } = openInMemory(PREPAID);
    const reasons = () => Promise.all([person(), agent('a')].map(async (caller) => (await quotas.hold(caller)).reason));
    expect(await reasons()).toEqual(['too-costly', 'too-costly']);
    await quotas.topUp(u, '$10');
    expect([await spend(quotas, 5.01, agent('a')), await spend(quotas, 5, agent('a'))]).toEqual([false, true]);
    // Next month it has half of what is left.
    expect((await quotas.charge(agent('a'), { cost: dollars(2) })).reason).toBe('exhausted');
    expect((await quotas.charge(agent('a'), { cost: dollars(3) })).reason).toBe('too-costly');
    await spend(quotas, 5);
    expect(await reasons()).toEqual(['too-costly', 'too-costly']);
    expect(detailOf(await quotas.hold(person()), person())).toBe(
      "Too little credit is left for this call in the user's quota. Do not retry until it is topped up.",
    );
  });

  test('pays for an overrun out of the next top-up', async () => {
    const { quotas } = openInMemory(PREPAID);
    await quotas.topUp(u, '$1');
    await (await quotas.hold(person(), { cost: dollars(0.5) })).settle(dollars(1.5));
    await quotas.topUp(u, '$1');
    expect(await left(quotas)).toBe(0.5);
  });

  test('shows its credit to the status endpoint', async () => {
    const { quotas } = openInMemory(PREPAID);
    await quotas.topUp(u, '$10');
    const status = async () => statusReport(await internalsOf(quotas).status(agent('a')), agent('a')).limits;
    expect(await status()).toMatchObject([{ allowance: 5e6, credit: 10e6 }]);
    await spend(quotas, 2.5);
    expect(await status()).toMatchObject([{ allowance: 5e6, dollars: { credit: '$7.50' } }]);
  });

  test('needs a budget, not a rate', () => {
    expect(() => openInMemory({ user: [{ limit: '$0', per: '1h' }] })).toThrow('for a prepaid account, write');
  });
});

test('credit that ends soonest is spent first, and a refund goes back to it', async () => {
  const { quotas, clock } = openInMemory(PREPAID);
  await quotas.topUp(u, '$10', { id: 'paid' });
  await spend(quotas, 3);
  await quotas.topUp(u, '$2', { id: 'gift', until: START + DAY_MS });
  await (await quotas.hold(person(), { cost: dollars(4) })).settle(dollars(0.5));
  expect((await quotas.usage(u)).topUps).toMatchObject([
    { id: 'gift', left: dollars(1.5) },
    { id: 'paid', left: dollars(7) },
  ]);
  clock.now += DAY_MS;
  expect([await spend(quotas, 7.01), await spend(quotas, 7)]).toEqual([false, true]);
  await expect(quotas.topUp(u, '$1', { until: START })).rejects.toThrow('until must be in the future');
});

test('a change of plan neither takes credit nor gives any back', async () => {
  const { quotas } = openInMemory({ user: [budget('$20')], plans: { pro: { user: [budget('$200')] } } });
  const onPro = { ...person(), plan: 'pro' };
  await spend(quotas, 150, onPro);
  await quotas.topUp(u, '$10');
  expect([await spend(quotas, 4), await left(quotas)]).toEqual([true, 6]);
  await (await quotas.hold(onPro, { cost: dollars(30) })).settle(dollars(20));
  expect([await left(quotas), await spend(quotas, 6.01), await spend(quotas, 6)]).toEqual([6, false, true]);
});

test('a top-up says which rolling limits still refuse', async () => {
  const { quotas } = openInMemory({ user: [{ limit: '$10', per: '24h', name: 'guard' }, budget('$10')] });
  expect(await quotas.topUp(u, '$1')).not.toHaveProperty('stillRefusing');
  await spend(quotas, 4.9, agent('a'));
  await spend(quotas, 1, agent('a'));
  expect(await quotas.topUp(u, '$5')).toMatchObject({ stillRefusing: ['guard'] });
  await spend(quotas, 10, person('v'));
  expect(await quotas.topUp({ user: 'v' }, '$5')).toMatchObject({ stillRefusing: ['guard'] });
});

test("a tenant's top-up finds the ledger however its name is typed", async () => {
  const { quotas } = openInMemory({ user: [{ limit: 100, per: '1m' }], tenant: { limits: [budget(1)] } });
  const caller = { ...person(), tenant: 'acme' };
  await send(quotas, caller, 1);
  await quotas.topUp({ tenant: 'ACME' }, { requests: 10 }, { id: 'p' });
  await send(quotas, caller, 3);
  expect((await quotas.cancelTopUp('p')).takenBack).toEqual({ requests: 7 });
});

test('a new counter store does not bring back what was spent before the latest top-up', async () => {
  const clock = { now: START };
  const options = { policy: PREPAID, now: () => clock.now, settings: memorySettings({ now: () => clock.now }) };
  const quotas = createQuotas(options);
  await quotas.topUp(u, '$100');
  await spend(quotas, 99);
  clock.now = FEBRUARY;
  await quotas.topUp(u, '$5');
  const moved = createQuotas({ ...options, counters: memoryCounters({ now: options.now }) });
  expect((await moved.adjustments()).map(({ left }) => left)).toEqual([dollars(5), dollars(1)]);
  expect([await spend(moved, 6.01), await spend(moved, 6)]).toEqual([false, true]);
});

test.skipIf(!hasRedis)('running processes spend no credit twice when Redis is emptied', async () => {
  const { url, stop } = await startRedis();
  onTestFinished(stop);
  const [clock, file] = [{ now: START }, join(scratchFolder(), 'quotas.db')];
  const now = () => clock.now;
  const start = async () =>
    openProcess({ user: [budget(10)] }, { url, now, settings: await sqlSettings({ url: file, now }) });
  const first = await start();
  await first.topUp(u, { requests: 50 });
  expect(await send(first, person(), 40)).toBe(40);
  clock.now = FEBRUARY;
  expect(await send(first, person(), 15)).toBe(15);
  clock.now += 5000;
  await callRedis(url, 'FLUSHALL');
  expect(await send(first, person(), 5)).toBe(5);
  await first.close();

  clock.now += 5000;
  await callRedis(url, 'FLUSHALL');
  const fleet = [await start(), await start()];
  expect((await Promise.all(fleet.map((one) => burst(one, person(), 30)))).reduce((a, b) => a + b)).toBe(10);
});

test("a tenant's credit is spent once, however calls spell its name", async () => {
  const { quotas } = openInMemory({ user: [{ limit: 100, per: '1m' }], tenant: { limits: [budget('$0')] } });
  await quotas.topUp({ tenant: 'Acme' }, '$10', { id: 'p' });
  const passed = [];
  for (const tenant of ['acme', 'Acme', 'ACME']) passed.push(await spend(quotas, 4, { ...person(), tenant }));
  expect([passed, await leftInPool(quotas)]).toEqual([[true, true, false], 2e6]);
  expect((await quotas.cancelTopUp('p')).takenBack).toEqual(dollars(2));
});

test('what a running call gives back after a cancellation is taken by the next', async () => {
  const { quotas } = openInMemory(PREPAID);
  await quotas.topUp(u, '$10', { id: 'p' });
  const hold = await quotas.hold(person(), { cost: dollars(8) });
  expect((await quotas.cancelTopUp('p')).takenBack).toEqual(dollars(2));
  await hold.settle(dollars(1));
  expect(await quotas.cancelTopUp('p')).toMatchObject({ takenBack: dollars(9), repeated: false });
  expect(await quotas.cancelTopUp('p')).toMatchObject({ takenBack: dollars(9), repeated: true });
  expect(await spend(quotas, 0.01)).toBe(false);
});
