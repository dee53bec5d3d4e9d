import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { get } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { expect, onTestFinished, test } from 'vitest';
import * as forExpress from '../../src/adapters/express.ts';
import { quotaPlugin } from '../../src/adapters/fastify.ts';
import { withQuotas } from '../../src/adapters/fetch.ts';
import * as forHono from '../../src/adapters/hono.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

const user = [{ limit: 10, per: '1h' }];
const ok = () => new Response();
const optionsWith = (policy = {}) => ({
  quotas: createQuotas({ policy: { user, anonymous: [{ limit: 1, per: '1h' }], ...policy } }),
  caller: () => undefined,
  routes: [{ match: '/', access: 'optional' }],
});

test('withQuotas does not start without peer if it would limit unknown callers', () => {
  expect(() => withQuotas(optionsWith(), ok)).toThrow('options.peer');
  expect(() => withQuotas({ ...optionsWith(), routes: [] }, ok)).not.toThrow();
  expect(() => withQuotas(optionsWith({ anonymous: undefined }), ok)).not.toThrow();
});

test.for([undefined, 'localhost'])('a request for which peer gives %s fails, except in shadow mode', async (given) => {
  const call = (policy?) => withQuotas({ ...optionsWith(policy), peer: () => given }, ok)(new Request('http://a.test'));
  await expect(call()).rejects.toThrow('options.peer');
  expect((await call({ shadow: true })).status).toBe(200);
});

test('Hono asks for peer under a server that tells no address', async () => {
  const app = new Hono().use(forHono.quotaMiddleware(optionsWith())).onError(({ message }, c) => c.text(message, 500));
  expect(await (await app.get('/', ok).request('/')).text()).toContain('options.peer');
});

test('a visitor who leaves before the middleware runs causes no error', async () => {
  const options = optionsWith();
  const decided = once(options.quotas.events, 'decision');
  const failed = new Promise((resolve) => {
    const server = express()
      .use((request, _, next) => request.socket.destroy().once('close', () => next()))
      .use(forExpress.quotaMiddleware(options), (error, _request, _response, _next) => resolve(error))
      .listen(0, '127.0.0.1', () => get(`http://127.0.0.1:${server.address().port}`).on('error', () => {}));
    onTestFinished(() => void server.close());
  });
  expect(await Promise.race([decided, failed])).not.toBeInstanceOf(Error);
});

const ON_SOCKET = {
  async Express(options, path) {
    const app = express().use(forExpress.quotaMiddleware(options), (_, response) => response.end());
    const server = app.listen(path);
    onTestFinished(() => void server.close());
    await once(server, 'listening');
  },
  async Fastify(options, path) {
    const app = await Fastify().register(quotaPlugin, options);
    onTestFinished(() => app.close());
    await app.get('/', () => '').listen({ path });
  },
};

test.for(Object.keys(ON_SOCKET))('%s on a Unix socket needs peer, and tells visitors apart by it', async (name) => {
  const folder = mkdtempSync(join(tmpdir(), 'peer-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  await ON_SOCKET[name](optionsWith(), join(folder, 'without'));
  await ON_SOCKET[name]({ ...optionsWith(), peer: ({ headers }) => headers['x-real-ip'] }, join(folder, 'with'));
  async function status(socket, address) {
    const options = { socketPath: join(folder, socket), agent: false, headers: { 'x-real-ip': address } };
    const [response] = await once(get(options), 'response');
    return response.resume().statusCode;
  }
  expect(await status('without', '192.0.2.1')).toBe(500);
  expect(await status('with', '192.0.2.1')).toBe(200);
  expect(await status('with', '192.0.2.1')).toBe(429);
  expect(await status('with', '192.0.2.2')).toBe(200);
});
