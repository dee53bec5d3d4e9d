import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { expect, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { internalsOf } from '../../src/quotas/internals.ts';
import { startSite } from '../support/gateway.ts';

const TOKENS = { limit: 1000, unit: 'tokens', per: '1h' };
const ONE_SLOT = { concurrent: 2 };
const routes = [
  { match: '/chat', cost: { tokens: 100 } },
  { match: '/free', cost: 0 },
];
const metered = (handler, more = {}) => startSite({ policy: { user: [TOKENS, ONE_SLOT] }, routes, ...more }, handler);
const reports = (cost) => (_, response) => response.setHeader('grantquota-cost', cost).end();
const streams = (_, response) => response.flushHeaders();

test('a cost in a header replaces the estimate, and the client neither sees nor supplies it', async () => {
  const { call, used, seen } = await metered(reports('tokens=234'));
  const { headers } = await call('/chat', { headers: { 'grantquota-cost': 'tokens=0' } });
  expect([headers['grantquota-cost'], seen[0].headers['grantquota-cost']]).toEqual([undefined, undefined]);
  await expect.poll(used).toEqual([234, 0]);
});

test('a cost in a trailer outranks the header, and the client sees nothing of it', async () => {
  const { stream, used } = await metered((_, response) => {
    response.writeHead(200, { trailer: 'Grantquota-Cost', 'grantquota-cost': 'tokens=5' });
    response.addTrailers({ 'grantquota-cost': 'tokens=700' });
    response.end('hello');
  });
  const response = await stream('/chat');
  expect([await text(response), response.headers.trailer, response.trailers]).toEqual(['hello', undefined, {}]);
  await expect.poll(used).toEqual([700, 0]);
});

test.each([
  ['tokens=500, usd=0.02', 'usd', 'microusd=20000'],
  ['usd=$0.02, tokens=500', 'usd', 'microusd=20000'],
  ['requests=1.5,Tokens=500', 'requests', 'such as requests=1234'],
  ['note="a, tokens=1", tokens=500,', 'note', 'counts only requests, tokens'],
])('in the report %j the tokens count, and the log names %s', async (report, unit, advice) => {
  const { call, used, logs } = await metered(reports(report));
  await call('/chat');
  await expect.poll(used).toEqual([500, 0]);
  const lines = logs.filter((line) => line.includes('Grantquota-Cost')).map((line) => JSON.parse(line));
  expect(lines).toMatchObject([{ unit, msg: expect.stringContaining(advice) }]);
});

test('a trailer’s bad members are each logged, and its good one counts', async () => {
  const { call, used, logs } = await metered((_, response) => {
    response.writeHead(200, { trailer: 'Grantquota-Cost' });
    response.addTrailers({ 'grantquota-cost': 'cents=2, tokens=700, requests=-1' });
    response.end('hello');
  });
  await call('/chat');
  await expect.poll(used).toEqual([700, 0]);
  const lines = logs.filter((line) => line.includes('Grantquota-Cost'));
  expect(lines.map((line) => JSON.parse(line).member)).toEqual(['cents=2', 'requests=-1']);
});

test.each([
  '12',
  'tokens=5,000',
  'tokens=-1',
  'tokens=1.5',
  'tokens',
  'tokens="1"',
  'tokens=99999999999999',
  'cents=1',
  '',
])('the report %j keeps the estimate, and is logged once', async (report) => {
  const { call, used, logs } = await metered(reports(report));
  for (let calls = 0; calls < 3; calls++) await call('/chat');
  await expect.poll(used).toEqual([300, 0]);
  expect(logs.filter((line) => line.includes('Grantquota-Cost'))).toHaveLength(1);
});

test('a unit with no estimate is recorded, but a free route stays free', async () => {
  const { call, used } = await metered(reports('tokens=9'));
  await call('/other');
  await call('/free');
  await expect.poll(used).toEqual([9, 0]);
});

test('under a policy of requests alone, the upstream’s reports count too', async () => {
  const { call, used } = await startSite({}, (request, response) =>
    request.url === '/' ? response.end() : reports(`requests=${request.url.slice(1)}`)(request, response),
  );
  await call();
  for (const path of ['/7', '/0', '/60']) await call(path);
  await expect.poll(used).toEqual([68]);
});

test('an open stream keeps its slot, a free route needs none, and an abort frees it', async () => {
  const { stream, used } = await metered(streams, { timeouts: { wait: '0s' } });
  const first = await stream('/chat');
  expect((await stream('/chat')).statusCode).toBe(429);
  expect((await stream('/free')).statusCode).toBe(200);
  first.destroy();
  await expect.poll(used).toEqual([100, 0]);
  expect((await stream('/chat')).statusCode).toBe(200);
});

test('a client that aborts pays a cost that was in the header', async () => {
  const { stream, used } = await metered((_, response) =>
    response.setHeader('grantquota-cost', 'tokens=900').flushHeaders(),
  );
  (await stream('/chat')).destroy();
  await expect.poll(used).toEqual([900, 0]);
});

test('an announced trailer that never comes does not keep the upstream working', async () => {
  let cancelled;
  const { stream } = await metered(
    (_, response) => {
      cancelled = once(response, 'close').then(() => !response.writableEnded);
      response.setHeader('trailer', 'Grantquota-Cost').write('a');
    },
    { timeouts: { report: '50ms' } },
  );
  (await stream('/chat')).destroy();
  expect(await cancelled).toBe(true);
});

test('a client that leaves during the decision pays no tokens, and leaves no slot taken', async () => {
  const { open, used, gateway, seen } = await metered(streams);
  const { hold } = internalsOf(gateway.quotas);
  const request = open('/chat').on('error', () => {});
  const spy = vi.spyOn(internalsOf(gateway.quotas), 'hold').mockImplementation(async (...args) => {
    request.destroy();
    await fetch(`${gateway.url}/_quota/health`);
    return hold(...args);
  });
  request.end();
  await expect.poll(() => spy.mock.settledResults[0]?.type).toBe('fulfilled');
  await expect.poll(used).toEqual([0, 0]);
  expect(seen).toEqual([]);
});

test.for([
  [502, (request) => request.socket.destroy()],
  [504, () => {}],
])('a %d frees the slot', async ([status, handler]) => {
  const { call, used } = await metered(handler, { timeouts: { response: '100ms' } });
  expect((await call('/chat')).status).toBe(status);
  await expect.poll(used).toEqual([100, 0]);
});

test('a pause frees the slot', async () => {
  const { stream, used, gateway } = await metered(streams);
  (await stream('/chat')).on('error', () => {});
  await gateway.quotas.pause({ user: 'u1', agent: 'a1' });
  await expect.poll(used).toEqual([100, 0]);
});

test('a WebSocket keeps its slot until it closes', async () => {
  const { upstream, port, authorization, used } = await metered(streams);
  new WebSocketServer({ server: upstream });
  const socket = new WebSocket(`ws://127.0.0.1:${port}/chat`, { headers: { authorization } });
  await once(socket, 'open');
  expect(await used()).toEqual([100, 1]);
  socket.close();
  await expect.poll(used).toEqual([100, 0]);
});
