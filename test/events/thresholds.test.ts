import { setImmediate } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { onRedisAndPostgres, openProcess } from '../support/shared-stores.ts';
import { agent, DAILY, fleetOn, person, SOON, settingsStores } from './fleet.ts';

const DAY_MS = 86_400_000;
const short = (events) => events.map(({ scope, percent }) => `${scope} ${percent}`);

async function setUp(options = {}) {
  const { start, heard, pass } = await fleetOn();
  const quotas = await start(options);
  /** What has fired since the last look. */
  const fired = () => setImmediate().then(() => short(heard.threshold.splice(0)));
  return { quotas, heard, fired, pass };
}

test('a budget fires at 80% and at 100%, and again in the next period', async () => {
  const { quotas, heard, fired, pass } = await setUp();
  await quotas.charge(person, { cost: 79 });
  expect(await fired()).toEqual([]);
  await quotas.charge(person);
  await setImmediate();
  const limit = { name: 'daily', size: 100 };
  expect(heard.threshold.splice(0)).toMatchObject([
    { user: 'u1', scope: 'user', limit, percent: 80, used: 80, allowance: 100, resetsAtMs: Date.UTC(2027, 0, 16) },
  ]);
  for (let n = 0; n < 30; n++) await quotas.charge(person);
  expect(await fired()).toEqual(['user 100']);
  pass(DAY_MS);
  await quotas.charge(person, { cost: 100 });
  expect(await fired()).toEqual(['user 80', 'user 100']);
});

test("a grant's share has its own thresholds, which start afresh when the share grows", async () => {
  const { quotas, heard, fired } = await setUp({ thresholds: [100, 50] });
  await quotas.charge({ ...agent, tenant: 't' }, { cost: 25 });
  await setImmediate();
  expect(heard.threshold.splice(0)).toMatchObject([
    { ...agent, tenant: 't', scope: 'grant', percent: 50, allowance: 50 },
  ]);
  await quotas.charge({ ...agent, tenant: 't' }, { cost: 25 });
  expect(await fired()).toEqual(['grant 100', 'user 50']);
  await quotas.setShare({ ...agent, tenant: 't' }, '70%');
  await quotas.charge({ ...agent, tenant: 't' }, { cost: 20 });
  expect(await fired()).toEqual(['grant 50', 'grant 100']);
});

test('a budget fires again once a top-up or an override has changed its size', async () => {
  const { quotas, fired } = await setUp();
  await quotas.charge(person, { cost: 100 });
  await fired();
  await quotas.topUp({ user: 'u1' }, { requests: 100 }, { id: 'payment-1' });
  await quotas.charge(person, { cost: 59 });
  expect(await fired()).toEqual([]);
  await quotas.charge(person);
  expect(await fired()).toEqual(['user 80']);
  await quotas.override({ user: 'u2' }, { limits: [{ limit: 10, resets: 'weekly' }] });
  await quotas.settle(await (await quotas.hold({ user: 'u2', person: true })).detach(1000), 10);
  expect(await fired()).toEqual(['user 80', 'user 100']);
});

test('an estimate or a reservation fires nothing, and the true cost does', async () => {
  const { quotas, fired } = await setUp();
  const held = await quotas.hold(person, { cost: 90, upTo: { requests: 100 } });
  await held.settle(10);
  expect(await fired()).toEqual([]);
  const [first, second] = [await quotas.hold(person), await quotas.hold(person)];
  await first.settle(45);
  await second.settle(45);
  expect(await fired()).toEqual(['user 80', 'user 100']);
});

test('the estimates of calls that are still running are left out, until they are ten minutes old', async () => {
  const { quotas, fired, pass } = await setUp();
  const [first, second] = [await quotas.hold(person, { cost: 30 }), await quotas.hold(person, { cost: 30 })];
  await quotas.hold(person, { cost: 35 });
  expect(await quotas.charge(person, { cost: 10 })).toMatchObject({ allowed: false });
  await first.settle(25);
  await second.settle(25);
  expect(await fired()).toEqual([]);
  pass(600_000);
  await quotas.charge(person);
  expect(await fired()).toEqual(['user 80']);
});

test.each(['running', 'detached'])('a %s hold is not measured against the size from before a top-up', async (kind) => {
  const { quotas, fired } = await setUp();
  const held = await quotas.hold(person, { cost: 10 });
  const id = kind === 'detached' ? await held.detach(1000) : undefined;
  await quotas.topUp({ user: 'u1' }, { requests: 100 }, { id: 'payment-1' });
  await (id ? quotas.settle(id, 100) : held.settle(100));
  expect(await fired()).toEqual([]);
  await (await quotas.hold(person)).settle(60);
  expect(await fired()).toEqual(['user 80']);
});

const MONTHLY = [{ limit: 100, resets: 'monthly' }];
test.each([
  ['a plan', { plans: { pro: { user: MONTHLY } } }, { ...person, plan: 'pro' }, { scope: 'user' }],
  ['a billing day', { user: MONTHLY }, { ...person, renewsOn: 20 }, { resetsAtMs: Date.UTC(2027, 0, 20) }],
  ['a machine', { user: MONTHLY }, { user: 'm1', machine: true }, { user: '(machine)m1' }],
  ['a tenant', { tenant: { limits: MONTHLY } }, { ...person, tenant: 't' }, { scope: 'tenant', tenant: 't' }],
  ['the service', { service: MONTHLY }, person, { scope: 'service' }],
  ['an operator', { operators: { acme: { clients: ['a1'], limits: MONTHLY } } }, agent, { operator: 'acme' }],
])("a hold's true cost fires under the budget of %s", async (_, policy, caller, expected) => {
  const { quotas, heard } = await setUp({ policy: { user: [{ limit: 1e6, per: '1m' }], ...policy } });
  await (await quotas.hold(caller)).settle(80);
  await setImmediate();
  expect(heard.threshold).toMatchObject([{ percent: 80, limit: { name: 'monthly' }, ...expected }]);
});

test('a hold fires under a top-up that lasts into the next month, until the billing day', async () => {
  const { quotas, fired, pass } = await setUp({ policy: { user: MONTHLY } });
  pass(10 * DAY_MS);
  await quotas.topUp({ user: 'u1' }, { requests: 100 }, { id: 'payment-1' });
  pass(10 * DAY_MS);
  await (await quotas.hold({ ...person, renewsOn: 20 })).settle(160);
  expect(await fired()).toEqual(['user 80']);
});

test('a hold that is released fires for its estimate', async () => {
  const { quotas, fired } = await setUp();
  const held = await quotas.hold(person, { cost: 90 });
  expect(await fired()).toEqual([]);
  await held.release();
  expect(await fired()).toEqual(['user 80']);
});

test.each([
  ['what is left is too little for its calls', [30, 30, 30, 30], ['user 80', 'user 100']],
  ['only a very large call is refused', [30, 90], []],
  ['a large call is refused with 45% left', [55, 50], []],
  ['a large call is refused with 15% left', [85, 20], ['user 80']],
  ['a call could never fit', [70, 101], []],
])('a refusal counts as 100% or not, when %s', async (_, costs, expected) => {
  const { quotas, fired } = await setUp();
  for (const cost of costs) await quotas.charge(person, { cost });
  expect(await fired()).toEqual(expected);
});

test("agents that are refused at their ceiling are reported, though the person's reserve is left", async () => {
  const { quotas, fired } = await setUp({ thresholds: [100] });
  for (let n = 0; n < 150; n++) await quotas.charge({ user: 'u1', agent: `a${n % 3}` });
  expect(await fired()).toEqual(['agents 100']);
});

test("a tenant's agents at their ceiling are told apart from a tenant that has nothing left", async () => {
  const policy = { user: [{ limit: 1e6, per: '1m' }], tenant: { limits: DAILY.user } };
  const { quotas, heard, fired } = await setUp({ policy, thresholds: [100] });
  for (let n = 0; n < 90; n++) await quotas.charge({ user: `u${n}`, agent: 'a1', tenant: 't' });
  await setImmediate();
  expect(heard.threshold.splice(0)).toMatchObject([{ scope: 'agents', tenant: 't', used: 80, allowance: 80 }]);
  await quotas.charge({ ...person, tenant: 't' }, { cost: 20 });
  expect(await fired()).toEqual(['tenant 100']);
});

test('thousands of new agent ids bring only as many events as the agents that a user can have', async () => {
  const { quotas, heard } = await setUp({ policy: { ...DAILY, agentShare: '0%' } });
  for (let n = 0; n < 2000; n++) await quotas.charge({ user: 'u1', agent: `a${n}` });
  quotas.setPolicy({ ...DAILY, agentShare: '1%' });
  for (let n = 0; n < 2000; n++) await quotas.charge({ user: 'u2', agent: `a${n}` });
  await quotas.close();
  // Ten agents have a share each and the rest have one together. Each share fires at 80% and at 100%.
  expect([heard.approval.length, heard.threshold.length]).toEqual([100, 22]);
});

test('a shared pool fires with no user, and not for a runaway that must only leave headroom', async () => {
  const limits = [{ limit: 1000, resets: 'daily' }];
  const policy = { user: [{ limit: 1e6, per: '1m' }], operators: { acme: { clients: ['a1'], limits } } };
  const { quotas, heard, pass } = await setUp({ policy });
  pass(-11 * 3_600_000);
  await quotas.charge({ user: 'quiet', agent: 'a1' });
  for (let n = 0; n < 1000; n++) await quotas.charge(agent);
  await setImmediate();
  expect(heard.threshold).toMatchObject([{ scope: 'operator', operator: 'acme', percent: 80 }]);
  expect(heard.threshold[0].user).toBeUndefined();
});

test.each([
  ['in shadow mode', { ...DAILY, shadow: true }, person],
  ['for a shadow limit', { user: [{ limit: 100, resets: 'daily', shadow: true }] }, person],
  ['for a rolling limit', { user: [{ limit: 100, per: '1h' }] }, person],
  ['for an unknown caller', { ...DAILY, anonymous: DAILY.user }, { address: '192.0.2.1' }],
])('nothing fires %s', async (_, policy, caller) => {
  const { quotas, fired } = await setUp({ policy });
  for (let n = 0; n < 3; n++) await quotas.charge(caller, { cost: 50 });
  expect(await fired()).toEqual([]);
});

test('with nobody listening no budget is looked at, and a runaway at 100% writes nothing', async () => {
  const [counters, settings] = [memoryCounters(), memorySettings()];
  const [looks, writes] = [vi.spyOn(counters, 'peek'), vi.spyOn(settings.store.events, 'add')];
  const quotas = createQuotas({ policy: DAILY, counters, settings, thresholds: [100] });
  await quotas.charge(agent, { cost: 50 });
  expect(looks).not.toHaveBeenCalled();
  quotas.events.on('threshold', () => {});
  for (let n = 0; n < 500; n++) await quotas.charge(agent);
  await quotas.close();
  expect(writes.mock.calls.flatMap(([events]) => events)).toHaveLength(1);
});

test('an event that the store fails to take fires when it is back', async () => {
  const { quotas, heard } = await setUp();
  vi.spyOn(quotas.settings.store, 'write').mockRejectedValueOnce(new Error('away'));
  await quotas.charge(person, { cost: 80 });
  await setImmediate();
  expect(heard.threshold).toEqual([]);
  await quotas.close();
  expect(short(heard.threshold)).toEqual(['user 80']);
});

describe.each(settingsStores())('with settings in $name', (store) => {
  test('each event fires once in a fleet, and not again after a restart', async () => {
    const { start, heard } = await fleetOn(store);
    const policy = { ...DAILY, agentShare: '0%' };
    const callAll = async (fleet) => {
      const callers = [person, { ...agent, agentName: 'Bot' }];
      for (let n = 0; n < 6; n++)
        await Promise.all(fleet.flatMap((quotas) => callers.map((caller) => quotas.charge(caller, { cost: 10 }))));
      await Promise.all(fleet.map((quotas) => quotas.close()));
    };
    await callAll([await start({ policy }), await start({ policy })]);
    await callAll([await start({ policy })]);
    expect(short(heard.threshold).sort()).toEqual(['user 100', 'user 80']);
    expect(heard.approval).toEqual([{ ...agent, agentName: 'Bot' }]);
  });
});

onRedisAndPostgres((store) => {
  test('a hold that another process settles fires there, and leased units count for nothing', async () => {
    const policy = {
      user: [{ limit: 100, resets: 'monthly' }],
      tenant: { limits: [{ limit: 400, resets: 'monthly' }] },
    };
    const settings = memorySettings();
    const [one, other] = [1, 2].map(() => openProcess(policy, { settings, url: store.url }));
    const heard = [];
    for (const quotas of [one, other]) quotas.events.on('threshold', (event) => heard.push(event));
    const id = await (await one.hold(person)).detach(60_000);
    await other.settle(id, 85);
    await expect
      .poll(() => heard.splice(0), SOON)
      .toMatchObject([{ scope: 'user', percent: 80, limit: { name: 'monthly' } }]);
    for (let n = 0; n < 320; n++) await one.charge({ user: `u${n % 8}`, tenant: 't', person: true });
    await expect.poll(() => heard, SOON).toMatchObject([{ scope: 'tenant', tenant: 't', percent: 80, used: 320 }]);
  });
});
