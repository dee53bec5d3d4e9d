import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { DAY_MS, HOUR_MS } from '../../src/model/period.ts';
import { sqlSettings } from '../../src/sql.ts';
import { query } from '../settings/databases.ts';
import { samplesOf, scratchProject } from '../support/manual.ts';

const START = Date.UTC(2027, 0, 15);
const SUMMARY_LAG_MS = HOUR_MS;

/** Stripe's meter events, at their least helpful: an identifier is forgotten after 24 hours, and summaries lag. */
async function mockStripe(clock) {
  const stripe = { url: '', events: [], duplicates: 0, isDown: false, onEvent: undefined };
  const refusal = (status, message) => [status, { error: { type: 'invalid_request_error', message } }];

  async function create(form) {
    const identifier = form.get('identifier');
    const timestamp = Number(form.get('timestamp'));
    const ageMs = clock.now - 1000 * timestamp;
    if (form.get('event_name') !== 'tokens' || !(ageMs >= 0 && ageMs < 35 * DAY_MS)) return refusal(400, 'Bad event');
    if (stripe.events.some((event) => event.identifier === identifier && clock.now < event.receivedAt + DAY_MS)) {
      stripe.duplicates++;
      return refusal(400, `An event already exists with identifier ${identifier}.`);
    }
    const [customer, value] = ['stripe_customer_id', 'value'].map((key) => form.get(`payload[${key}]`));
    stripe.events.push({ identifier, timestamp, customer, value: Number(value), receivedAt: clock.now });
    await stripe.onEvent?.();
    return [200, { object: 'billing.meter_event', identifier }];
  }

  function summarise(query) {
    const [start, end] = ['start_time', 'end_time'].map((key) => Number(query.get(key)));
    const sum = stripe.events
      .filter(({ customer, timestamp }) => customer === query.get('customer') && start <= timestamp && timestamp < end)
      .filter(({ receivedAt }) => receivedAt + SUMMARY_LAG_MS <= clock.now)
      .reduce((total, { value }) => total + value, 0);
    return [200, { object: 'list', data: [{ aggregated_value: sum }] }];
  }

  async function answer(request) {
    const { pathname, searchParams } = new URL(request.url, stripe.url);
    const route = `${request.method} ${pathname}`;
    if (request.headers.authorization !== 'Bearer test-key') return refusal(401, 'Invalid API key');
    if (route === 'GET /v1/billing/meters/mtr_1/event_summaries') return summarise(searchParams);
    if (route !== 'POST /v1/billing/meter_events') return refusal(404, 'Unrecognized request URL');
    return stripe.isDown ? refusal(500, 'Try again') : create(new URLSearchParams(await text(request)));
  }

  const server = createServer(async (request, response) => {
    const [status, body] = await answer(request);
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  stripe.url = `http://127.0.0.1:${server.address().port}`;
  return stripe;
}

/** The guide's program and its files, beside a service that shares its database and its clock. */
async function followGuide() {
  const clock = { now: START };
  const now = () => clock.now;
  const [folder, stripe] = [scratchProject(), await mockStripe(clock)];
  const program = samplesOf('docs/guides/billing.md')[0].text.replace('https://api.stripe.com', stripe.url);
  expect(program).not.toContain('stripe.com');
  writeFileSync(join(folder, 'bill.mjs'), program);
  writeFileSync(join(folder, 'customers.json'), JSON.stringify({ acme: 'cus_a', globex: 'cus_g' }));
  writeFileSync(join(folder, 'next-hour.txt'), '2027-01-15T00:00Z\n');
  const settings = await sqlSettings({ url: join(folder, 'quotas.db'), now });
  const policy = { user: [{ limit: 1000, unit: 'tokens', resets: 'monthly' }] };
  const quotas = createQuotas({ policy, settings, counters: memoryCounters({ now }), now });
  onTestFinished(() => quotas.close());

  /** Runs the program, so many hours after the start. With `crashes`, it is killed once Stripe has taken an event. */
  async function billAt(hours, { crashes = false } = {}) {
    clock.now = START + hours * HOUR_MS;
    const env = { STRIPE_KEY: 'test-key', STRIPE_METER: 'mtr_1' };
    const setClock = `data:text/javascript,Date.now=()=>${clock.now}`;
    const child = spawn(process.execPath, ['--import', setClock, 'bill.mjs'], { cwd: folder, env });
    const exited = once(child, 'exit');
    stripe.onEvent = crashes ? () => child.kill('SIGKILL') && exited : undefined;
    const [[code, signal], stderr] = await Promise.all([exited, text(child.stderr)]);
    return { ended: signal ?? code, stderr };
  }
  async function useAt(hours, tenant, tokens) {
    clock.now = START + hours * HOUR_MS;
    await quotas.charge({ user: 'ann', tenant, person: true }, { cost: { tokens } });
    await settings.flush();
  }
  const billed = () =>
    stripe.events.map(
      ({ customer, timestamp, value }) => `${(1000 * timestamp - START) / HOUR_MS} ${customer} ${value}`,
    );
  return { folder, stripe, billAt, useAt, billed };
}

test('each finished hour is billed once, through an outage, a crash after sending, and a stop of two days', async () => {
  const { stripe, billAt, useAt, billed } = await followGuide();
  await useAt(0.1, 'acme', 1);
  await useAt(0.2, 'acme', 2);
  await useAt(0.3, 'globex', 4);
  await useAt(0.4, 'unpaid', 8);
  await useAt(1.5, 'acme', 16);

  stripe.isDown = true;
  expect(await billAt(2)).toEqual({ ended: 1, stderr: expect.stringContaining('Stripe answered 500') });
  stripe.isDown = false;
  expect((await billAt(2.1, { crashes: true })).ended).toBe('SIGKILL');
  expect(await billAt(2.2)).toEqual({ ended: 0, stderr: '' });
  expect([billed(), stripe.duplicates]).toEqual([['0 cus_a 3', '0 cus_g 4'], 1]);

  expect((await billAt(3, { crashes: true })).ended).toBe('SIGKILL');
  await useAt(30, 'globex', 32);
  await useAt(50.5, 'acme', 64);
  expect(await billAt(51)).toEqual({ ended: 0, stderr: '' });
  expect(billed()).toEqual(['0 cus_a 3', '0 cus_g 4', '1 cus_a 16', '30 cus_g 32']);
});

test('an hour that a process has not written is held back, but not for ever', async () => {
  const { folder, billAt, useAt, billed } = await followGuide();
  await useAt(0.1, 'acme', 1);
  await useAt(1.1, 'acme', 2);
  const at = START + 1.5 * HOUR_MS;
  await query(join(folder, 'quotas.db'), `insert into grantquota_use_unwritten values ('killed', ${at}, ${at})`);
  const warned = { ended: 0, stderr: expect.stringContaining('Use is missing from 2027-01-15T01:00') };
  expect([await billAt(5), billed()]).toEqual([warned, ['0 cus_a 1']]);
  expect([await billAt(7), billed()]).toEqual([warned, ['0 cus_a 1', '1 cus_a 2']]);
});
