import dns from 'node:dns';
import { once } from 'node:events';
import { createServer as createHttpsServer } from 'node:https';
import { createServer } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startSite } from '../support/gateway.ts';
import { freePort } from '../support/server.ts';
import { makeCertificates } from '../support/tls.ts';

const cost = { requests: 3, tokens: 4000 };
const MONTHLY_TOKENS = { limit: 100_000, unit: 'tokens', resets: 'monthly' };
const user = [
  { limit: 100, per: '1h' },
  { limit: 20, resets: 'daily' },
  { limit: 20, per: '30d' },
  MONTHLY_TOKENS,
  { limit: 100_000, unit: 'tokens', per: '1h' },
  { concurrent: 2 },
];
/** Use under those limits, after so many calls that were not sent. */
const onlyRequests = (calls) => [calls, 0, 0, 0, 0, 0];

const metered = (config, handler) =>
  startSite({ policy: { user, service: [MONTHLY_TOKENS] }, routes: [{ match: '/', cost }], ...config }, handler);

async function portOf(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return server.address().port;
}

const refusing = async () => `http://127.0.0.1:${await freePort()}`;

async function untrusted() {
  const { pem, remove } = makeCertificates();
  remove();
  return `https://127.0.0.1:${await portOf(createHttpsServer({ cert: pem.cert, key: pem.key }))}`;
}

function unknownName() {
  const { lookup } = dns;
  const spy = vi.spyOn(dns, 'lookup').mockImplementation((name, ...rest) => {
    if (name !== 'api.invalid') return lookup(name, ...rest);
    process.nextTick(rest.at(-1), Object.assign(new Error('not found'), { code: 'ENOTFOUND' }));
  });
  onTestFinished(() => spy.mockRestore());
  return 'http://api.invalid';
}

/** It takes connections, and never finishes a TLS handshake. */
const silent = async (server = createServer()) => `https://127.0.0.1:${await portOf(server)}`;

test.for([
  ['refuses connections', refusing],
  ['has a certificate that is not trusted', untrusted],
  ['has an unknown name', unknownName],
])('while the upstream %s, calls pay nothing in any budget, even a shared one', async ([, upstream]) => {
  const { call, used } = await metered({ upstream: await upstream() });
  // That is more than the service's budget would let through.
  for (let calls = 0; calls < 30; calls++) expect((await call('/', { method: 'POST', body: 'x' })).status).toBe(502);
  await expect.poll(used).toEqual(onlyRequests(30));
});

test('retries of a call that is never sent end at the rate limit', async () => {
  const { call } = await startSite({ upstream: await refusing(), policy: { user: [{ limit: 4, per: '1h' }] } });
  expect([(await call()).status, (await call()).status, (await call()).status]).toEqual([502, 502, 429]);
});

test('a call that times out while connecting pays only its request', async () => {
  const { call, used } = await metered({ upstream: await silent(), timeouts: { connect: '50ms' } });
  expect((await call()).status).toBe(504);
  await expect.poll(used).toEqual(onlyRequests(1));
});

test('so does a call whose client leaves while the gateway connects', async () => {
  const server = createServer();
  const { open, used } = await metered({ upstream: await silent(server), timeouts: { connect: '1h' } });
  const request = open().on('error', () => {});
  request.end();
  await once(server, 'connection');
  request.destroy();
  await expect.poll(used).toEqual(onlyRequests(1));
});

test('so does a call whose client leaves before the first byte of its body', async () => {
  const { open, used, upstream, seen } = await metered();
  const request = open('/', { method: 'POST', headers: { 'content-length': 5 } }).on('error', () => {});
  request.flushHeaders();
  await once(upstream, 'connection');
  request.destroy();
  await expect.poll(used).toEqual(onlyRequests(1));
  expect(seen).toEqual([]);
});

test('so do a WebSocket handshake and an MCP call', async () => {
  const { call, used } = await metered({ upstream: await refusing(), mcp: { cost } });
  const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'search' } });
  const replies = [
    await call('/', { headers: { connection: 'upgrade', upgrade: 'websocket' } }),
    await call('/mcp', { method: 'POST', headers: { 'content-type': 'application/json' }, body }),
  ];
  expect(replies.map(({ status }) => status)).toEqual([502, 502]);
  await expect.poll(used).toEqual(onlyRequests(2));
});

test('a call that reached the upstream keeps its estimate', async () => {
  const { call, used } = await metered({}, (request) => request.socket.destroy());
  expect((await call()).status).toBe(502);
  await expect.poll(used).toEqual([3, 3, 3, 4000, 4000, 0]);
});

test('with no short rate, retries of a call that is never sent end at the overhead limit', async () => {
  const policy = { user: [{ limit: 20, resets: 'daily' }, MONTHLY_TOKENS], overhead: { limit: 3, per: '1h' } };
  const { call, used, bearer } = await metered({ upstream: await refusing(), policy });
  const statuses = [];
  for (let calls = 0; calls < 6; calls++) statuses.push((await call()).status);
  expect(statuses).toEqual([502, 502, 502, 502, 429, 429]);
  expect((await call()).body).toContain('never reached the service');
  expect((await call('/', { headers: { authorization: await bearer('a2') } })).status).toBe(502);
  expect(await used()).toEqual([0, 0]);
});
