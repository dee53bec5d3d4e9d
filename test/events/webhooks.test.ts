import { Webhook } from 'standardwebhooks';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { describeConfig } from '../../src/cli/check.ts';
import { describeValues } from '../../src/cli/config-values.ts';
import { configSchema } from '../../src/gateway/config.ts';
import { createQuotas } from '../../src/index.ts';
import { count } from '../settings/databases.ts';
import { startSite } from '../support/gateway.ts';
import { agent, DAILY, fleetOn, person, SOON, secret, settingsStores, startReceiver, status } from './fleet.ts';

const batchOf = (serial, event) => ({
  serial,
  calls: [],
  newGrants: [],
  use: [],
  peaks: [],
  retries: [],
  plans: [],
  events: [event],
});

const HOUR_MS = 3_600_000;
const outcomes = (heard) => heard.webhook.map(({ outcome }) => outcome);
const until = (read, length) => expect.poll(read, SOON).toHaveLength(length);

const stores = settingsStores();
const sqlite = stores[1];

describe.each(stores)('with settings in $name', (store) => {
  test('a receiver that was down gets each event afterwards, once and under one id, across a restart', async () => {
    const { start, heard, pass } = await fleetOn(store);
    const receiver = await startReceiver(status(503));
    const options = { webhooks: [receiver.webhook] };
    const first = await start(options);
    for (let n = 0; n < 3; n++) await first.charge({ user: `u${n}`, person: true }, { cost: 80 });
    await until(() => heard.webhook, 3);
    pass(6000);
    first.setEventOptions(options);
    await until(() => heard.webhook, 6);
    await first.close();
    const failed = receiver.requests.splice(0);

    receiver.answer = status(200);
    pass(HOUR_MS);
    const fleet = await Promise.all([start(options), start(options)]);
    await until(() => heard.webhook, 9);
    await Promise.all(fleet.map((quotas) => quotas.close()));
    pass(HOUR_MS);
    await (await start(options)).close();
    const sent = (requests) => requests.map(({ id, body }) => id + body).sort();
    expect(sent(receiver.requests)).toEqual([...new Set(sent(failed))]);
    expect(receiver.requests).toHaveLength(3);
    expect(receiver.requests.find(({ data }) => data.user === 'u0')).toMatchObject({
      type: 'threshold',
      timestamp: '2027-01-15T12:00:00.000Z',
      data: { scope: 'user', percent: 80, used: 80, limit: { name: 'daily', unit: 'requests', size: 100 } },
    });
  });

  test('a process with only a listener and one with only webhooks take no event from each other', async () => {
    const { start, heard } = await fleetOn(store);
    const receiver = await startReceiver();
    const kinds = { listener: {}, webhooks: { listens: false, webhooks: [receiver.webhook] } };
    for (const [kind, users] of [
      ['listener', ['u1']],
      ['webhooks', ['u1', 'u2']],
      ['listener', ['u1', 'u2']],
    ]) {
      const quotas = await start({ ...kinds[kind], thresholds: [10] });
      for (const user of users) await quotas.charge({ user, person: true }, { cost: 10 });
      await quotas.close();
    }
    expect(heard.threshold.map(({ user }) => user)).toEqual(['u1', 'u2']);
    expect(receiver.requests.map(({ data }) => data.user).sort()).toEqual(['u1', 'u2']);
  });

  test("a dead process's lease runs out, and a full backlog loses its oldest deliveries", async () => {
    const { start, pass } = await fleetOn(store);
    const { store: settingsStore } = (await start()).settings;
    const { events } = settingsStore;
    const [url, now] = ['https://app.example.com/hooks', Date.now()];
    for (const [i, id] of ['old', 'new'].entries()) {
      await settingsStore.write(batchOf(i + 1, { key: id, expiresAt: now + 9, deliveries: [{ id, url, body: '{}' }] }));
      pass(1);
    }
    expect([await events.trim(url, 1), await events.trim(url, 1)]).toEqual([1, 0]);
    const racing = await Promise.all([1, 2].map(() => events.lease(url, 4, now + 100, now + 1)));
    expect(racing.flat()).toMatchObject([{ id: 'new', attempts: 1, createdAt: now + 1 }]);
    expect(await events.lease(url, 4, now + 200, now + 100)).toMatchObject([{ id: 'new', attempts: 2 }]);
    await events.postpone(racing.flat()[0], now);
    expect(await events.lease(url, 4, now + 300, now + 199)).toEqual([]);
  });

  test("forget erases a user's events, deliveries and loops, and nobody else's", async () => {
    const { start, heard, pass, url } = await fleetOn(store);
    const receiver = await startReceiver(status(500));
    const options = { webhooks: [receiver.webhook], thresholds: [100] };
    const quotas = await start(options);
    await quotas.charge({ user: 'u2', person: true }, { cost: 100 });
    for (let n = 0; n < 24; n++) await quotas.charge({ ...agent, tenant: 't' }, { cost: 50 }).then(() => pass(240));
    await until(() => new Set(receiver.requests.map(({ id }) => id)), 3);
    await expect.poll(() => heard.webhook.length === receiver.requests.length, SOON).toBe(true);
    expect(await quotas.loops()).toHaveLength(1);
    await quotas.forget({ user: 'u1' });
    expect(await quotas.loops()).toEqual([]);
    const rows = await Promise.all(['events', 'deliveries', 'retries'].map((table) => url && count(url, table)));
    if (url) expect(rows).toEqual([2, 1, 0]);
    const left = await quotas.settings.store.events.lease(receiver.url, 9, 0, Date.now() + HOUR_MS);
    expect(left.map(({ body }) => JSON.parse(body).data.user)).toEqual(['u2']);
  });
});

test("another process's pending event does not bring a forgotten user back", async () => {
  const { start, url } = await fleetOn(sqlite);
  // No process polls, so the other has not heard of the erasure.
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  const [eraser, other] = [await start(), await start()];
  const event = { key: 'k', account: { user: 'u1' }, expiresAt: Date.now() + 1, deliveries: [] };
  await eraser.forget({ user: 'u1' });
  expect(await other.settings.store.write(batchOf(1, event))).toEqual([]);
  expect(await count(url, 'events')).toBe(0);
});

test('a stored delivery is not sent once its URL is removed, nor by a process with no webhooks', async () => {
  const { start, heard, pass } = await fleetOn();
  const [removed, other] = [await startReceiver(status(500)), await startReceiver()];
  const quotas = await start({ webhooks: [removed.webhook] });
  await quotas.charge(person, { cost: 80 });
  await until(() => heard.webhook, 1);
  quotas.setEventOptions({ webhooks: [other.webhook] });
  pass(HOUR_MS);
  await quotas.charge(person, { cost: 20 });
  await quotas.close();
  await (await start()).close();
  expect([removed, other].map(({ requests }) => requests.map(({ data }) => data.percent))).toEqual([[80], [100]]);
});

test('a receiver that never answers gets four requests at once, times out, and delays no other', async () => {
  const { start, heard } = await fleetOn();
  const [dead, live] = [await startReceiver(() => {}), await startReceiver()];
  const timers = vi.spyOn(globalThis, 'setTimeout');
  onTestFinished(() => timers.mockRestore());
  const quotas = await start({ webhooks: [dead.webhook, live.webhook] });
  for (let n = 0; n < 10; n++) await quotas.charge({ user: `u${n}`, person: true }, { cost: 80 });
  await until(() => heard.webhook, 10);
  await until(() => dead.requests, 4);
  expect(live.requests).toHaveLength(10);
  for (const [expire, ms] of timers.mock.calls) if (ms === 15_000) expire();
  await until(() => heard.webhook, 14);
  expect(heard.webhook.at(-1)).toMatchObject({ url: dead.url, outcome: 'failed', reason: 'no answer in 15 s' });
  quotas.setEventOptions({});
});

test.each([
  ['a redirect is not followed', status(307, { location: '/elsewhere' }), 'failed'],
  ['410 ends the retries', status(410), 'dropped'],
  ['a body that never ends is not waited for', (response) => response.writeHead(200).write('x'), 'delivered'],
])('%s', async (_, answer, outcome) => {
  const { start, heard } = await fleetOn();
  const receiver = await startReceiver(answer);
  const quotas = await start({ webhooks: [receiver.webhook] });
  await quotas.charge(person, { cost: 80 });
  await quotas.close();
  expect([outcomes(heard), receiver.requests.map(({ path }) => path)]).toEqual([[outcome], ['/hooks']]);
});

test.each([
  [
    '410, until the webhooks are set again',
    status(410),
    (quotas, { webhooks }) => quotas.setEventOptions({ webhooks }),
    1,
  ],
  ['429, until its Retry-After is over', status(429, { 'retry-after': '60' }), (_, __, pass) => pass(80_000), 2],
])('a receiver gets no other event after %s', async (_, answer, resume, delivered) => {
  const { start, heard, pass } = await fleetOn();
  const receiver = await startReceiver(answer);
  const waits = [];
  const options = { webhooks: [receiver.webhook], waitUntil: (promise) => waits.push(promise) };
  const quotas = await start(options);
  const charge = (cost) => quotas.charge(person, { cost }).then(() => Promise.all(waits));
  await charge(80);
  receiver.answer = status(204);
  await charge(20);
  expect(receiver.requests).toHaveLength(1);
  resume(quotas, options, pass);
  await charge(0);
  expect(outcomes(heard).slice(1)).toEqual(Array(delivered).fill('delivered'));
});

test('a frozen host stays awake for more deliveries than it sends at once', async () => {
  const { start, heard } = await fleetOn();
  const receiver = await startReceiver();
  const waits = [];
  const thresholds = [10, 20, 30, 40, 50, 60, 70, 80, 90, 100];
  const quotas = await start({ thresholds, webhooks: [receiver.webhook], waitUntil: (promise) => waits.push(promise) });
  await quotas.charge(person, { cost: 100 });
  await Promise.all(waits);
  expect(outcomes(heard)).toEqual(Array(10).fill('delivered'));
});

test('a frozen host delivers within waitUntil, heeds Retry-After, and gives up after three days', async () => {
  const { start, heard, pass } = await fleetOn();
  const receiver = await startReceiver(status(429, { 'retry-after': '600' }));
  const waits = [];
  const quotas = await start({ webhooks: [receiver.webhook], waitUntil: (promise) => waits.push(promise) });
  async function attemptsAfter(ms, cost = 0) {
    pass(ms);
    await quotas.charge(person, { cost });
    await Promise.all(waits);
    return receiver.requests.length;
  }
  expect([await attemptsAfter(0, 80), await attemptsAfter(599_000), await attemptsAfter(122_000)]).toEqual([1, 1, 2]);
  expect([await attemptsAfter(72 * HOUR_MS), await attemptsAfter(2 * HOUR_MS)]).toEqual([3, 3]);
  expect(outcomes(heard)).toEqual(['failed', 'failed', 'dropped']);
});

test('a webhook gets only the events that it names, and the longest ids fit in 20 kB', async () => {
  const { start } = await fleetOn();
  const receiver = await startReceiver();
  const webhooks = [{ ...receiver.webhook, events: ['approval'] }];
  const quotas = await start({ policy: { ...DAILY, agentShare: '0%' }, webhooks });
  const id = '\u0001'.repeat(512);
  await quotas.charge(person, { cost: 100 });
  await quotas.charge({ user: id, tenant: id, agent: id, agentName: id.repeat(100) });
  await quotas.close();
  expect(receiver.requests).toMatchObject([{ type: 'approval', data: { user: id, tenant: id, agent: id } }]);
  expect(Buffer.byteLength(receiver.requests[0].body)).toBeLessThan(20_000);
});

const url = 'https://app.example.com/hooks';
test.each([
  [{ webhooks: [{ url, secret: 'whsec_c2hvcnQ=' }] }, 'webhooks[0].secret: must be whsec_'],
  [{ webhooks: [{ url, secret: `${secret}!` }] }, 'webhooks[0].secret: must be whsec_'],
  [{ webhooks: [{ url: 'app.example.com', secret }] }, 'webhooks[0].url: must be an https://'],
  [{ webhooks: [{ url: 'https://me:pw@app.example.com', secret }] }, 'with no user or password'],
  [{ webhooks: [url, `${url} `].map((url) => ({ url, secret })) }, 'webhooks[1].url: is listed twice'],
  [{ webhooks: [{ url, secret, events: ['loops'] }] }, 'must be one of threshold, loop, approval'],
  [{ thresholds: [0.8] }, 'thresholds[0]: must be a whole percentage'],
])('%j is refused', (options, message) => {
  expect(() => createQuotas({ policy: DAILY, ...options })).toThrow(message);
});

test('a gateway delivers, takes new webhooks on reload, and shows failures but no secret', async () => {
  const [first, second] = [await startReceiver(), await startReceiver(status(500))];
  const policy = { user: [{ limit: 4, resets: 'monthly' }] };
  const site = await startSite({ policy, thresholds: ['50%', 100], webhooks: [first.webhook] });
  await site.call();
  await until(() => first.requests, 1);
  expect(first.requests[0].data).toMatchObject({ ...agent, scope: 'grant', percent: 50 });

  const changes = { thresholds: [100], webhooks: [{ url: `${second.url}?key=hush`, secret }] };
  expect(await site.reload(changes)).toBe(true);
  await site.call();
  await expect.poll(() => site.logs.join(), SOON).toContain('a webhook delivery failed');
  expect(second.requests[0]).toMatchObject({ path: '/hooks?key=hush', data: { percent: 100 } });
  const metrics = await site.metrics();
  expect(metrics).toContain('grantquota_webhook_deliveries_total{outcome="delivered"} 1');
  expect(metrics).toMatch(/grantquota_webhook_deliveries_total\{outcome="failed"\} [1-9]/);
  const config = configSchema.parse({ upstream: 'http://127.0.0.1:3000', auth: site.issuer.auth, policy, ...changes });
  for (const hidden of ['hush', secret.slice(6)])
    expect(site.logs.join() + describeConfig(config)).not.toContain(hidden);
});

describe('while a secret is being changed', () => {
  const next = `whsec_${Buffer.alloc(32, 'next').toString('base64')}`;
  const verifiers = ({ body, headers }) =>
    [secret, next].filter((key) => {
      try {
        return new Webhook(key).verify(body, headers);
      } catch {
        return false;
      }
    });

  test('a waiting delivery is signed with the secrets that are listed when it is sent', async () => {
    const { start, heard, pass } = await fleetOn();
    const receiver = await startReceiver(status(503));
    const quotas = await start({ webhooks: [receiver.webhook] });
    await quotas.charge(person, { cost: 80 });
    await until(() => heard.webhook, 1);
    expect(verifiers(receiver.requests[0])).toEqual([secret]);
    for (const [index, secrets] of [[secret, next], [next]].entries()) {
      receiver.secret = next;
      pass(HOUR_MS);
      quotas.setEventOptions({ webhooks: [{ url: receiver.url, secret: secrets }] });
      await until(() => heard.webhook, index + 2);
      expect(verifiers(receiver.requests[index + 1])).toEqual(secrets);
    }
  });

  test('a gateway takes both on reload, and shows neither', async () => {
    const receiver = await startReceiver();
    const policy = { user: [{ limit: 2, resets: 'monthly' }] };
    const site = await startSite({ policy, thresholds: [100], webhooks: [receiver.webhook] });
    const webhooks = [{ url: receiver.url, secret: [next, secret] }];
    expect(await site.reload({ webhooks })).toBe(true);
    await site.call();
    await until(() => receiver.requests, 1);
    expect(verifiers(receiver.requests[0])).toEqual([secret, next]);
    const config = configSchema.parse({ upstream: 'http://127.0.0.1:3000', auth: site.issuer.auth, policy, webhooks });
    expect(describeValues(config).join()).toContain('webhooks[0].secret[1]');
    expect(site.logs.join() + describeValues(config).join()).not.toContain('whsec_');
  });

  test.each([
    [[next, 'hunter2'], 'options.webhooks[0].secret[1]: must be whsec_'],
    [[next, undefined], 'options.webhooks[0].secret[1]: must be whsec_'],
    [[], 'options.webhooks[0].secret: must have at least one'],
  ])('the list %j is refused', (secrets, message) => {
    const webhooks = [{ url: 'http://127.0.0.1:3000/hooks', secret: secrets }];
    expect(() => createQuotas({ policy: DAILY, webhooks })).toThrow(message);
  });
});
