import { channel } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createServer, get } from 'node:http';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createMcpExpressApp } from '@modelcontextprotocol/sdk/server/express.js';
import { describe, expect, onTestFinished, test } from 'vitest';
import { dropContinues } from '../../src/gateway/proxy/drop-continues.ts';
import { startSite } from '../support/gateway.ts';

const KIB = 1024;

describe('an upstream that closes kept connections', () => {
  /** Each connection serves one request, and closes as the next arrives. Three are kept when this resolves. */
  async function closing(close) {
    const served = new WeakSet();
    const first = [];
    const site = await startSite({ timeouts: { upstreamIdle: '1h' } }, (request, response) => {
      if (served.has(request.socket)) return close(request.socket);
      served.add(request.socket);
      if (request.url !== '/first') return request.pipe(response);
      if (first.push(response) === 3) for (const each of first) each.end();
    });
    site.upstream.keepAliveTimeout = 0;
    await Promise.all([1, 2, 3].map(() => site.call('/first')));
    return site;
  }

  test.for([
    ['GET', '', 'destroy'],
    ['GET', '', 'resetAndDestroy'],
    ['PUT', 'hello', 'destroy'],
  ])('gets a %s with the body %j again after a %s, which is charged once', async ([method, body, close]) => {
    const { call, used, seen } = await closing((socket) => socket[close]());
    expect(await call('/', { method, body })).toMatchObject({ status: 200, body });
    expect([seen.length, await used()]).toEqual([5, [4]]);
  });

  test('does not get a POST again', async () => {
    const { call, seen } = await closing((socket) => socket.destroy());
    expect([(await call('/', { method: 'POST', body: 'x' })).status, seen.length]).toEqual([502, 4]);
  });

  test('does not get a request again once it has begun to answer', async () => {
    const { call, seen } = await closing((socket) => socket.end('HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf'));
    await expect(call()).rejects.toThrow('aborted');
    expect(seen).toHaveLength(4);
  });
});

test('a request that fails on a new connection is not sent again', async () => {
  const { call, seen } = await startSite({}, (request) => request.socket.destroy());
  expect([(await call()).status, seen.length]).toEqual([502, 1]);
});

test('the idle times on both sides can be set', async () => {
  const { call, upstream, seen } = await startSite({ timeouts: { clientIdle: '620s', upstreamIdle: '50ms' } });
  // Without the setting, the gateway would follow this hint.
  upstream.keepAliveTimeout = 600_000;
  expect((await call()).headers['keep-alive']).toBe('timeout=620');
  await expect.poll(() => seen[0].socket.destroyed).toBe(true);
});

test("without preserveHost, the MCP SDK's Express app accepts the call", async () => {
  const app = createMcpExpressApp().post('/mcp', (request, response) => response.end(request.get('x-forwarded-host')));
  const { call, reload } = await startSite({ mcp: {} }, app);
  const headers = { host: 'api.example.com', 'content-type': 'application/json' };
  const ping = () => call('/mcp', { method: 'POST', headers, body: '{"jsonrpc":"2.0","id":1,"method":"ping"}' });
  expect((await ping()).status).toBe(403);
  await reload({ preserveHost: false });
  expect(await ping()).toMatchObject({ status: 200, body: 'api.example.com' });
});

describe('large headers', () => {
  const tokenOf = async (issuer, kib) =>
    `Bearer ${await issuer.sign({ sub: 'u1', client_id: 'a1', groups: 'g'.repeat(kib * KIB * 0.75) })}`;

  test.each([21, 62])('a token of %d KiB passes', async (kib) => {
    const upstream = createServer({ maxHeaderSize: 128 * KIB }, (_, response) => response.end());
    await once(upstream.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void upstream.close());
    const { call, issuer } = await startSite({ upstream: `http://127.0.0.1:${upstream.address().port}` });
    expect((await call('/', { headers: { authorization: await tokenOf(issuer, kib) } })).status).toBe(200);
  });

  test('so does one in a forward-auth check', async () => {
    const { call, issuer } = await startSite({ forwardAuth: { proxy: 'caddy' }, trustedProxies: ['127.0.0.1'] });
    const headers = { authorization: await tokenOf(issuer, 62), 'x-forwarded-method': 'GET', 'x-forwarded-uri': '/' };
    expect((await call('/_quota/check', { headers })).status).toBe(204);
  });

  test.each([65, 1024])('a request with %d KiB is told the limit, by either listener', async (kib) => {
    const { gateway } = await startSite();
    for (const url of [gateway.url, gateway.adminUrl]) {
      const [response] = await once(get(url, { headers: { cookie: 'c'.repeat(kib * KIB) } }), 'response');
      expect(JSON.parse(await text(response))).toMatchObject({ status: 431, detail: expect.stringMatching('64 KiB') });
    }
  });

  test('a response may have 64 KiB, and past that the client is told the limit', async () => {
    const { call } = await startSite({}, ({ url }, response) =>
      response.setHeader('link', 'l'.repeat(url.slice(1) * KIB)).end(),
    );
    expect((await call('/63', { maxHeaderSize: 128 * KIB })).headers.link).toHaveLength(63 * KIB);
    expect(await call('/65')).toMatchObject({ status: 502, body: expect.stringMatching('64 KiB') });
  });
});

describe('a 100 that nobody asked for', () => {
  const CONTINUE = 'HTTP/1.1 100 Continue\r\n\r\n';

  test('is passed over in each response of a connection, and left alone in a body', async () => {
    const { call } = await startSite({}, (_, response) => {
      response.writeContinue();
      response.writeEarlyHints({ link: '</a.css>; rel=preload' });
      response.writeContinue();
      response.end(CONTINUE);
    });
    for (const method of ['GET', 'POST', 'GET']) {
      expect(await call('/', { method })).toMatchObject({ status: 200, body: CONTINUE });
    }
  });

  test('is passed over wherever its bytes are split', async () => {
    const final = `HTTP/1.1 200 OK\r\n\r\n${CONTINUE}`;
    const bytes = Buffer.from(CONTINUE + final);
    for (let at = 1; at < bytes.length; at++) {
      const socket = new PassThrough();
      dropContinues(socket);
      channel('undici:client:sendHeaders').publish({ socket });
      for (const chunk of [bytes.subarray(0, at), bytes.subarray(at), null]) socket.push(chunk);
      expect(socket.read().toString()).toBe(final);
    }
  });
});

test('the gateway adds itself to Via, with the version in which the request came', async () => {
  const { call, exchange, seen, authorization } = await startSite();
  await call('/', { headers: { via: '1.1 edge' } });
  await exchange(`GET / HTTP/1.0\r\nauthorization: ${authorization}\r\n\r\n`);
  expect(seen.map(({ headers }) => headers.via)).toEqual(['1.1 edge, 1.1 grantquota', '1.0 grantquota']);
});

test.each([301, 304, 307])('a %d is charged, but has no rate-limit fields', async (status) => {
  const { call, used } = await startSite({}, (_, response) => response.writeHead(status, { location: '/b' }).end());
  const names = Object.keys((await call()).headers);
  expect([names.filter((name) => /ratelimit|location/.test(name)), await used()]).toEqual([['location'], [1]]);
});
