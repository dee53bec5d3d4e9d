import { once } from 'node:events';
import { createServer } from 'node:http';
import express from 'express';
import { expect, onTestFinished, test, vi } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';

function caller({ headers: { user, agent } }) {
  if (user === undefined) return undefined;
  return agent ? { user, agent } : { user, person: true };
}

function setUp() {
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1m' }] }, now: () => 1_800_000_000_000 });
  return (options = {}) => quotaMiddleware({ quotas, caller, ...options });
}

const ok = (_, response) => response.end('ok');
const A = { user: 'u', agent: 'a' };

async function serve(listener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  const get = (path = '/', headers = A) => fetch(`http://127.0.0.1:${server.address().port}${path}`, { headers });
  const passes = async (calls, path, headers) => {
    let passed = 0;
    for (let call = 0; call < calls; call++) if ((await get(path, headers)).ok) passed++;
    return passed;
  };
  return { get, passes };
}

test('middleware on both app and router charges once', async () => {
  const limit = setUp();
  const { get, passes } = await serve(express().use(limit(), express.Router().use(limit(), ok)));
  expect((await get()).headers.get('ratelimit-policy')).toBe('"grant_1m";q=5;w=60, "user_1m";q=10;w=60');
  expect(await passes(10)).toBe(4);
});

test('routes name the whole path under a mounted router, in any spelling', async () => {
  const limit = setUp()({ routes: [{ match: '/api/export', cost: 5 }] });
  const { get } = await serve(express().use('/api', express.Router().use(limit).get('/export', ok)));
  for (const path of ['/api/export', '/api/export/', '/API/EXPORT']) {
    const { status, headers } = await get(path, { user: path, agent: 'a' });
    expect([status, headers.get('x-ratelimit-remaining')]).toEqual([200, '0']);
  }
});

test('headers that a plain node:http handler sets are merged with ours', async () => {
  const limit = setUp()();
  const theirs = { 'Access-Control-Expose-Headers': 'etag', RateLimit: '"app";r=1' };
  const { get } = await serve((request, response) =>
    limit(request, response, () => response.writeHead(200, theirs).end()),
  );
  const { headers } = await get('/', { ...A, origin: 'https://app.example.com' });
  expect(headers.get('access-control-expose-headers')).toMatch(/^etag, ratelimit, /);
  expect(headers.get('ratelimit')).toMatch(/^"grant_1m";r=4;.*, "app";r=1$/);
});

test('a callback that takes no error is not run after one', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const limit = setUp()({ caller: () => ({ user: '', agent: 'a' }) });
  const { get } = await serve((request, response) => limit(request, response, () => ok(request, response)));
  expect((await get()).status).toBe(500);
  expect(warn).toHaveBeenCalledWith(expect.objectContaining({ code: 'invalid-caller' }));
});
