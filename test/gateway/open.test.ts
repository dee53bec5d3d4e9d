import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import express from 'express';
import Fastify from 'fastify';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { quotaPlugin } from '../../src/adapters/fastify.ts';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { AnswerPacer } from '../../src/gateway/server/answer-pacer.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';

const A1 = { user: 'u1', agent: 'a1' };
const policy = { user: [{ limit: 10_000, per: '1h' }] };

/** The upstream begins every response, and ends none. */
async function setUp(config = {}) {
  const site = await startSite({ policy, mcp: {}, ...config }, (_, response) => response.flushHeaders());
  const open = async (...args) => (await site.stream(...args)).on('error', () => {});

  /** How many of `tries` requests stay open. */
  async function fill(tries, path = '/', client = 'a1') {
    const headers = { authorization: await site.bearer(client) };
    let opened = 0;
    for (let tried = 0; tried < tries; tried++) if ((await open(path, { headers })).statusCode === 200) opened++;
    return opened;
  }
  return { ...site, open, fill };
}

test('by default a caller may have 512 requests open, and the next is refused at no cost until one ends', async () => {
  const { open, fill, used, logs } = await setUp();
  const first = await open();
  expect(await fill(516)).toBe(511);
  const refusal = await open();
  expect([refusal.statusCode, refusal.headers['retry-after'], await used()]).toEqual([429, '1', [512]]);
  expect(JSON.parse(await text(refusal))).toMatchObject({
    reason: 'too-many-open',
    detail: expect.stringContaining('512'),
  });
  expect(logs.join()).toContain('maxOpen');
  first.destroy();
  await vi.waitFor(async () => expect(await fill(1)).toBe(1), 10_000);
});

test('a spent agent may have 64 listening streams of either revision, and still makes its handshakes', async () => {
  const { open, fill, gateway } = await setUp();
  await gateway.quotas.charge(A1, { cost: 5000 });
  const post = async (method) => {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method });
    return (await open('/mcp', { method: 'POST', headers: { 'content-type': 'application/json' }, body })).statusCode;
  };
  expect(await post('subscriptions/listen')).toBe(200);
  expect(await fill(70, '/mcp')).toBe(63);
  expect([await post('subscriptions/listen'), await post('tools/list')]).toEqual([429, 200]);
});

test('free routes, WebSockets and uploads all count, across a reload', async () => {
  const { fill, upstream, port, authorization, reload, gateway } = await setUp({
    maxOpen: 3,
    routes: [{ match: '/free', cost: 0 }],
  });
  new WebSocketServer({ server: upstream });
  const dial = () => once(new WebSocket(`ws://127.0.0.1:${port}`, { headers: { authorization } }), 'open');
  await dial();
  const headers = { authorization, 'content-type': 'application/json', expect: '100-continue' };
  await once(
    request(`${gateway.url}/mcp`, { method: 'POST', headers }).on('error', () => {}),
    'continue',
  );
  await reload();
  expect(await fill(3, '/free')).toBe(1);
  await expect(dial()).rejects.toThrow('429');
});

test('agents that are full leave some room for each other, and all of it for the person', async () => {
  const { fill } = await setUp({ maxOpen: 32 });
  const opened = [];
  for (const client of ['a1', 'a2', 'a3', 'a4', 'web-app']) opened.push(await fill(40, '/', client));
  expect(opened).toEqual([32, 32, 2, 2, 32]);
});

test('surplus agents count as one', async () => {
  const { fill, gateway } = await setUp({ maxOpen: 8 });
  for (let id = 0; id < 10; id++) await gateway.quotas.charge({ user: 'u1', agent: `known-${id}` });
  let opened = 0;
  for (let id = 0; id < 30; id++) opened += await fill(2, '/', `made-up-${id}`);
  expect([opened, await fill(10, '/', 'known-0')]).toEqual([8, 8]);
});

test('shadow mode refuses none, and logs that it would have', async () => {
  const { fill, logs } = await setUp({ maxOpen: 2, policy: { ...policy, shadow: true } });
  expect([await fill(5), await fill(5, '/mcp')]).toEqual([5, 5]);
  expect(logs.join()).toContain('would have been turned away');
});

test('a connection that sends requests without end behind an open response is closed', async () => {
  const { port, authorization } = await setUp();
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  socket.write(`GET / HTTP/1.1\r\nhost: a\r\nauthorization: ${authorization}\r\n\r\n`);
  await once(socket, 'data');
  socket.write('GET / HTTP/1.1\r\nhost: a\r\n\r\n'.repeat(2000));
  await vi.waitFor(() => expect(socket.destroyed).toBe(true), 10_000);
});

test('in middleware a request counts once while it is open, and a refused one not at all', async () => {
  const quotas = createQuotas({ policy });
  const options = { quotas, caller: () => A1, maxOpen: 2 };
  const inner = withQuotas({ ...options, cost: 2, maxOpen: 1 }, () => new Response(new ReadableStream()));
  const handler = withQuotas(options, inner);
  const call = () => handler(new Request('http://localhost/'));
  await quotas.pause(A1);
  for (let tries = 0; tries < 3; tries++) expect((await call()).status).toBe(403);
  await quotas.resume(A1);
  const responses = [await call(), await call(), await call()];
  expect(responses.map(({ status }) => status)).toEqual([200, 200, 429]);
  await responses[0].body.cancel();
  await vi.waitFor(async () => expect((await call()).status).toBe(200));
});

const SERVERS = {
  express: (options) => createServer(express().use(quotaMiddleware(options))),
  async fastify(options) {
    const app = Fastify();
    await app.register(quotaPlugin, options);
    await app.post('/', () => '').ready();
    return app.server;
  },
};

test.for(Object.keys(SERVERS))("%s does not read a refused request's body without end", async (name) => {
  const server = await SERVERS[name]({ quotas: createQuotas({ policy }), caller: () => A1, cost: 9999 });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const socket = connect(server.address().port, '127.0.0.1').on('error', () => {});
  socket.write('POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 100000000000\r\n\r\n');
  expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 429/);
  const chunk = Buffer.alloc(2 ** 20);
  let mib = 0;
  while (mib < 100 && !(await new Promise((resolve) => socket.write(chunk, resolve)))) mib++;
  expect(mib).toBeLessThan(100);
});

test('a burst of refusals is not delayed, a loop is by two seconds at most, and a rest clears it', () => {
  const clock = { ms: 0 };
  const pacer = new AnswerPacer(
    () => clock.ms,
    () => 1,
  );
  const delays = Array.from({ length: 2000 }, () => pacer.delayMs('looper', 2));
  expect([delays[499], delays[500], delays[509], delays[1999]]).toEqual([0, 2, 20, 2000]);
  expect(pacer.delayMs('other', 2)).toBe(0);
  clock.ms += 2000;
  expect(pacer.delayMs('looper', 2)).toBe(0);
});

test('by default middleware serves 300 calls that an agent makes at once', async () => {
  const handler = withQuotas({ quotas: createQuotas({ policy }), caller: () => A1 }, () => new Response('done'));
  const responses = await Promise.all(Array.from({ length: 300 }, () => handler(new Request('http://localhost/'))));
  expect(responses.filter(({ status }) => status !== 200)).toHaveLength(0);
});

test('refusals for maxOpen and for tasks.max are counted apart', async () => {
  const { fill, open, metrics } = await setUp({ maxOpen: 3, mcp: { tasks: { max: 1 } } });
  const counts = async () => (await metrics()).match(/^grantquota_open_refusals_total.*/gm).join();
  expect(await counts()).toMatch(/"maxOpen"\} 0,.*"tasks.max"\} 0$/);
  const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'a', task: {} } });
  const task = () => open('/mcp', { method: 'POST', headers: { 'content-type': 'application/json' }, body });
  expect([(await task()).statusCode, (await task()).statusCode, await fill(4)]).toEqual([200, 429, 2]);
  expect(await counts()).toMatch(/"maxOpen"\} 2,.*"tasks.max"\} 1$/);
});
