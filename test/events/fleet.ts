import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { onTestFinished, vi } from 'vitest';
import { createQuotas, memoryCounters, memorySettings } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { databases } from '../settings/databases.ts';

export const secret = `whsec_${Buffer.alloc(32, 'signing key').toString('base64')}`;
export const agent = { user: 'u1', agent: 'a1' };
export const person = { user: 'u1', person: true };
export const DAILY = { user: [{ limit: 100, resets: 'daily' }] };
export const SOON = { timeout: 5000, interval: 10 };

/** Every kind of settings store, for one test file. */
export const settingsStores = () => [{ name: 'memory', create: async () => undefined }, ...databases().all];

/** Stops `Date` at noon, for the product and the verifier alike. Timers stay real. Returns a function that moves it. */
export function stopClock() {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.UTC(2027, 0, 15, 12) });
  onTestFinished(() => void vi.useRealTimers());
  return (ms) => void vi.setSystemTime(Date.now() + ms);
}

/** Processes that share counters and settings. `heard` has what the listeners of all of them were told. */
export async function fleetOn(store = { create: async () => undefined }) {
  const pass = stopClock();
  const url = await store.create();
  const counters = Object.assign(memoryCounters(), { close: async () => {} });
  const inMemory = Object.assign(memorySettings(), { close: async () => {} });
  const heard = { threshold: [], loop: [], approval: [], webhook: [] };

  async function start({ listens = true, ...options } = {}) {
    const settings = url ? await sqlSettings({ url }) : inMemory;
    const quotas = createQuotas({ policy: DAILY, counters, settings, ...options });
    onTestFinished(() => quotas.close());
    for (const type of listens ? Object.keys(heard) : [])
      quotas.events.on(type, (event, more) => heard[type].push({ ...event, ...more }));
    return Object.assign(quotas, { settings });
  }
  return { start, heard, pass, url };
}

/** A webhook's receiver. It notes every request, with the event as the standardwebhooks package verified it. */
export async function startReceiver(answer = (response) => response.writeHead(204).end()) {
  const receiver = { answer, requests: [], secret, url: '', webhook: undefined };
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const event = new Webhook(receiver.secret).verify(body, request.headers);
    receiver.requests.push({
      id: request.headers['webhook-id'],
      path: request.url,
      headers: request.headers,
      body,
      ...event,
    });
    receiver.answer(response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  receiver.url = `http://127.0.0.1:${server.address().port}/hooks`;
  receiver.webhook = { url: receiver.url, secret };
  return receiver;
}

export const status = (code, headers?) => (response) => response.writeHead(code, headers).end();
