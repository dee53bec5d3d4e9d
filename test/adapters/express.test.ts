import { once } from 'node:events';
import { createServer } from 'node:http';
import express from 'express';
import { expect, onTestFinished, test, vi } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { createQuotas } from '../../src/quotas.ts';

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

test('a looping agent is refused while the other agent and the person are served', async () => {
  const { get, passes } = await serve(express().use(setUp()(), ok));
  expect(await passes(20)).toBe(5);
  expect(await (await get()).json()).toMatchObject({ status: 429, 'violated-policies': ['grant_1m'] });
  expect((await get('/', { user: 'u', agent: 'b' })).status).toBe(200);
  expect((await get('/', { user: 'u' })).headers.get('ratelimit')).toMatch(/^"user_1m";r=3;/);
  expect((await get('/', {})).status).toBe(401);
});

test('fifty users of one hosted agent at one address all pass', async () => {
  const { passes } = await serve(express().use(setUp()(), ok));
  for (let user = 0; user < 50; user++) expect(await passes(1, '/', { user: `u${user}`, agent: 'hosted' })).toBe(1);
});

test('middleware on both app and router charges once', async () => {
  const limit = setUp();
  const { get, passes } = await serve(express().use(limit(), express.Router().use(limit(), ok)));
  expect((await get()).headers.get('ratelimit-policy')).toBe('"grant_1m";q=5;w=60, "user_1m";q=10;w=60');
  expect(await passes(10)).toBe(4);
});

test('separate quotas each charge the request', async () => {
  const other = setUp();
  const both = await serve(express().use(setUp()(), other(), ok));
  const alone = await serve(express().use(other(), ok));
  expect([await both.passes(2), await alone.passes(9)]).toEqual([2, 3]);
});

test('a cost on a route behind app-wide middleware is charged in full, once', async () => {
  const limit = setUp();
  const app = express().use(limit());
  const { get } = await serve(app.get('/export', limit({ cost: 3 }), ok));
  expect((await get('/export')).headers.get('x-ratelimit-remaining')).toBe('2');
  const refused = await get('/export');
  expect(refused.status).toBe(429);
  expect(refused.headers.get('ratelimit')).toMatch(/^"grant_1m";r=2;/);
});

test('a route that can never fit says so, even when part of its cost is paid', async () => {
  const limit = setUp();
  const { get } = await serve(express().use(limit(), limit({ cost: 6 }), ok));
  expect(await (await get()).json()).toMatchObject({ reason: 'too-costly' });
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

test.each([
  [() => ({ user: 'u' }), 'either an agent or person'],
  [() => Promise.reject(undefined), 'the caller function failed'],
])('a faulty caller function reaches the error handler and not the route', async (faulty, message) => {
  const app = express().use(setUp()({ caller: faulty }), ok);
  const { get } = await serve(app.use((error, _, response, _next) => response.status(500).end(error.message)));
  expect(await (await get()).text()).toContain(message);
});

test('a callback that takes no error is not run after one', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const limit = setUp()({ caller: () => ({ user: '', agent: 'a' }) });
  const { get } = await serve((request, response) => limit(request, response, () => ok(request, response)));
  expect((await get()).status).toBe(500);
  expect(warn).toHaveBeenCalledWith(expect.objectContaining({ code: 'invalid-caller' }));
});

test('bad options fail at construction', () => {
  expect(() => setUp()({ cost: -1 })).toThrow('options.cost: must be a whole number');
  expect(() => setUp()({ route: [] })).toThrow('did you mean routes?');
  expect(() => setUp()({ caller: undefined })).toThrow('options.caller: must be a function');
});

test.for([
  [{ cost: { tokens: 5 } }, 'options.cost.tokens'],
  [{ routes: [{ match: '/chat', cost: { tokens: 5 } }] }, 'options.routes[0].cost.tokens'],
])('%j, in a unit that the policy lacks, is an error when the middleware is made', ([options, path]) => {
  expect(() => setUp()(options)).toThrow(`${path}: is not a unit of the policy, which counts only requests`);
});
