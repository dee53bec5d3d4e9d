import { Hono } from 'hono';
import { cors } from 'hono/cors';
import { expect, test, vi } from 'vitest';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { quotaMiddleware } from '../../src/adapters/hono.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { internalsOf } from '../../src/quotas/internals.ts';

const A = { user: 'u', agent: 'a' };
const request = (init?) => new Request('https://api.example.com/', init);
const endless = () => new Response(new ReadableStream());

function setUp(handler, more = {}) {
  const user = [{ concurrent: 2 }, { limit: 100, per: '1h' }];
  const quotas = createQuotas({ policy: { user, anonymous: [{ limit: 1, per: '1h' }] } });
  const slots = async () => (await quotas.usage({ user: 'u' })).limits[0].used;
  return { quotas, slots, route: withQuotas({ quotas, caller: () => A, ...more }, handler) };
}

test('further arguments reach the handler, and peer, by which unknown callers are told apart', async () => {
  const { route } = setUp((_, { address }) => new Response(address), {
    caller: () => undefined,
    routes: [{ match: '/', access: 'optional' }],
    peer: (_, { address }) => address,
  });
  expect(await (await route(request(), { address: '192.0.2.1' })).text()).toBe('192.0.2.1');
  expect((await route(request(), { address: '192.0.2.1' })).status).toBe(429);
  expect((await route(request(), { address: '192.0.2.2' })).status).toBe(200);
});

test('a whole body frees its slot even if nobody reads it', async () => {
  const { route, slots } = setUp(() => Response.json([]));
  await route(request());
  await expect.poll(slots).toBe(0);
});

test.for([
  ['its body is cancelled', (response) => response.body.cancel()],
  ['its request is aborted', (_, controller) => controller.abort()],
])('a stream frees its slot when %s', async ([, leave]) => {
  const { route, slots } = setUp(endless);
  const controller = new AbortController();
  const response = await route(request({ signal: controller.signal }));
  expect(await slots()).toBe(1);
  await leave(response, controller);
  await expect.poll(slots).toBe(0);
});

test('a stream that fails frees its slot, and its reader hears why', async () => {
  const { route, slots } = setUp(
    () => new Response(new ReadableStream({ pull: () => Promise.reject(new Error('lost')) })),
  );
  await expect((await route(request())).text()).rejects.toThrow('lost');
  await expect.poll(slots).toBe(0);
});

test('a pause while the handler works turns its response into a 403', async () => {
  const { route, quotas } = setUp(() => quotas.pause(A).then(endless));
  expect(await (await route(request())).json()).toMatchObject({ status: 403, reason: 'paused' });
});

test("a response that is shared between requests never gets one caller's headers", async () => {
  const shared = new Response(null, { status: 204 });
  expect((await setUp(() => shared).route(request())).headers.has('ratelimit')).toBe(true);
  expect([...shared.headers]).toEqual([]);
});

test("Hono's refusals keep the headers of earlier middleware", async () => {
  const app = new Hono().use(
    cors({ exposeHeaders: ['etag'] }),
    quotaMiddleware({ quotas: setUp(endless).quotas, caller: () => null }),
  );
  const { status, headers } = await app.request('/', { headers: { origin: 'https://app.example.com' } });
  expect([status, headers.get('access-control-allow-origin')]).toEqual([401, '*']);
  expect(headers.get('access-control-expose-headers')).toMatch(/^etag, www-authenticate/);
});

test.for([
  ['withQuotas', (options, handler) => withQuotas(options, handler)],
  ['Hono', (options, handler) => new Hono().use(quotaMiddleware(options)).all('/', handler).fetch],
])('under %s, a call that a pause stops before its handler pays nothing from a budget', async ([, mount]) => {
  const quotas = createQuotas({ policy: { user: [{ limit: 10_000, unit: 'tokens', resets: 'monthly' }] } });
  const { hold } = internalsOf(quotas);
  vi.spyOn(internalsOf(quotas), 'hold').mockImplementation(async (...args) => {
    const decision = await hold(...args);
    await quotas.pause(A);
    return decision;
  });
  const handler = vi.fn(endless);
  const response = await mount({ quotas, caller: () => A, cost: { tokens: 500 } }, handler)(request());
  expect(await response.json()).toMatchObject({ status: 403, reason: 'paused' });
  expect(handler).not.toHaveBeenCalled();
  expect((await quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
});

test('a Request that was refused, and passes when it is handled again, is told its limits', async () => {
  const { route, quotas } = setUp(() => Response.json([]));
  const same = request();
  await quotas.pause(A);
  expect((await route(same)).status).toBe(403);
  await quotas.resume(A);
  expect((await route(same)).headers.get('ratelimit')).toContain('"grant_1h";r=49');
});
