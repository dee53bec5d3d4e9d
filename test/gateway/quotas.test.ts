import { describe, expect, onTestFinished, test } from 'vitest';
import { startSite } from '../support/gateway.ts';
import { hasRedis, startRedis } from '../support/redis.ts';

async function onRedis() {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  return { counters: redis.url, settings: 'memory' as const };
}

describe.for(['memory', 'Redis'])('with counters in %s', (store) => {
  test.skipIf(store === 'Redis' && !hasRedis)('a runaway agent stops at its half, and hurts nobody else', async () => {
    const site = await startSite(store === 'Redis' ? await onRedis() : {});
    const others = [await site.bearer('a2'), await site.bearer('web-app')];
    const othersCall = () =>
      Promise.all(others.map(async (authorization) => (await site.call('/', { headers: { authorization } })).status));

    let passed = 0;
    while (passed <= 100 && (await site.call()).status === 200) passed++;
    expect(passed).toBe(50);
    expect(await othersCall()).toEqual([200, 200]);

    for (let round = 0; round < 100; round++) {
      const retries = await Promise.all(Array.from({ length: 20 }, () => site.call()));
      expect(retries.map(({ status }) => status)).toEqual(Array(20).fill(429));
    }
    expect(await othersCall()).toEqual([200, 200]);
    expect(site.seen).toHaveLength(54);
  });
});

test('routes set the cost and the need for a token', async () => {
  const { call, seen } = await startSite({
    routes: [
      { match: 'POST /reports/:id', cost: 5 },
      { match: '/static/*', access: 'exempt' },
    ],
  });
  const headers = { authorization: '' };
  expect((await call('/reports/1', { method: 'POST' })).headers['x-ratelimit-remaining']).toBe('45');
  expect((await call('/reports/1', { headers })).status).toBe(401);
  expect((await call('/static/a.css', { headers })).status).toBe(200);
  expect(seen.map(({ url }) => url)).toEqual(['/reports/1', '/static/a.css']);
});

test('a preflight is forwarded with no token, unless it has a body', async () => {
  const { call } = await startSite();
  const headers = { authorization: '', origin: 'https://app.example.com', 'access-control-request-method': 'PUT' };
  expect((await call('/', { method: 'OPTIONS', headers })).status).toBe(200);
  const disguised = { method: 'OPTIONS', headers: { ...headers, 'content-length': 1 }, body: 'x' };
  expect((await call('/', disguised)).status).toBe(401);
});

test('nothing under /_quota/ is forwarded, however it is spelled', async () => {
  const { call, seen } = await startSite();
  expect((await call('/_quota/health?probe', { headers: { authorization: '' } })).status).toBe(200);
  expect((await call('/_quota/health', { method: 'POST' })).status).toBe(405);
  const paths = ['/_quota', '/_quota/x', '/%5Fquota/x', '//_quota/x', '/a/../_quota/x', '/_QUOTA/x'];
  for (const path of [...paths, 'http://api.example.com/_quota/x']) expect((await call(path)).status, path).toBe(404);
  for (const path of ['/_quotas', '/disk/_quota', '/?next=/_quota/']) expect((await call(path)).status, path).toBe(200);
  expect(seen).toHaveLength(3);
});
