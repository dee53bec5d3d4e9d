import fastify from 'fastify';
import { describe, expect, onTestFinished, test } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { quotaPlugin } from '../../src/adapters/fastify.ts';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { lazyHandler } from '../../src/adapters/next.ts';
import { createQuotas } from '../../src/index.ts';
import { FRAMEWORKS, header, listen } from '../adapters/frameworks.ts';

const statusPath = '/_quota/status';
const A = { user: 'u', agent: 'a' };
const caller = (request) => (header(request, 'agent') ? A : undefined);

function optionsOf(more = {}) {
  const quotas = createQuotas({ policy: { user: [{ limit: 4, per: '1h' }] } });
  onTestFinished(() => quotas.close());
  return { quotas, caller, ...more };
}

function onNodeHttp(layers) {
  const [first, second = (_request, _response, next) => next()] = layers.map((options) => quotaMiddleware(options));
  return listen((request, response) =>
    first(request, response, () => second(request, response, () => response.end('own'))),
  );
}

describe.each(Object.entries({ ...FRAMEWORKS, 'node:http': onNodeHttp }))('%s', (_name, start) => {
  async function serve(...layers) {
    const options = optionsOf();
    const account = { quotas: options.quotas, user: caller, allowVolatileSettings: true };
    const url = await start(
      layers.map((layer) => ({ ...options, ...layer })),
      account,
      async () => new Response('own'),
    );
    const get = (path, init = {}) => fetch(url + path, { headers: A, ...init });
    return { ...options, get, status: async () => (await get(statusPath)).json() };
  }

  test('an agent reads its status for free, even when it is exhausted or paused', async () => {
    const { quotas, get, status } = await serve({ statusPath });
    await get('/');
    await status();
    expect(await status()).toMatchObject({ state: 'active', limits: [{ allowance: 2, spent: 1, remaining: 1 }] });
    await get('/');
    expect((await status()).state).toBe('exhausted');
    await quotas.pause(A);
    expect((await status()).state).toBe('paused');
    const head = await get(statusPath, { method: 'HEAD' });
    expect([head.status, head.headers.get('cache-control')]).toEqual([200, 'no-store']);
    expect((await get(statusPath, { method: 'DELETE' })).status).toBe(405);
    expect((await get(statusPath, { headers: {} })).status).toBe(401);
  });

  test("without statusPath, the path is the application's own", async () => {
    const { get } = await serve({});
    expect(await (await get(statusPath)).text()).toBe('own');
  });

  test('what earlier middleware charged for the request is given back', async () => {
    const { status } = await serve({}, { statusPath });
    await status();
    expect((await status()).limits).toMatchObject([{ spent: 0 }]);
  });
});

test.each(['onRequest', 'preHandler'])('an inner Fastify context answers under its prefix, in %s', async (hook) => {
  const within = (path) =>
    fastify().register(async (api) => api.register(quotaPlugin, optionsOf({ statusPath: path, hook })), {
      prefix: '/api',
    });
  expect((await within('/api/quota').inject({ url: '/api/quota', headers: A })).json().state).toBe('active');
  await expect(within('/quota').ready()).rejects.toThrow("under this context's prefix /api");
});

test('a Next.js route can be the endpoint', async () => {
  const GET = lazyHandler(() =>
    withQuotas(optionsOf({ statusPath: '/api/quota' }), () => new Response(null, { status: 404 })),
  );
  expect((await (await GET(new Request('http://localhost/api/quota', { headers: A }))).json()).state).toBe('active');
});

test.each(['status', '/status?x=1', '/:id', '/a/*', '/a/../b', true])('statusPath %j is refused at start', (path) => {
  expect(() => quotaMiddleware(optionsOf({ statusPath: path }))).toThrow('options.statusPath: must be a path');
});
