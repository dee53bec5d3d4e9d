import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { startSite } from '../support/gateway.ts';

const RATE = { limit: 100, per: '1m' };

test('a spent budget stops a route with no estimate, but not a free one or one that reports nothing', async () => {
  const policy = { user: [RATE, { limit: 100_000, unit: 'tokens', resets: 'monthly' }] };
  const routes = [
    { match: '/free', cost: 0 },
    { match: '/files', reports: [] },
  ];
  const { call } = await startSite({ policy, routes }, (request, response) => {
    if (request.url === '/chat') response.setHeader('grantquota-cost', 'tokens=50000');
    response.end();
  });
  const statuses = [];
  for (const path of ['/chat', '/chat', '/free', '/files', '/FILES']) statuses.push((await call(path)).status);
  expect(statuses).toEqual([200, 429, 200, 200, 429]);
});

test('slots show in the rate-limit headers only when they refuse', async () => {
  const { call, stream } = await startSite(
    { policy: { user: [RATE, { concurrent: 2 }] }, timeouts: { wait: '0s' } },
    (request, response) => (request.url === '/open' ? response.write('.') : response.end()),
  );
  for (const remaining of ['49', '48']) {
    expect((await call()).headers).toMatchObject({ 'x-ratelimit-limit': '50', 'x-ratelimit-remaining': remaining });
  }
  await stream('/open');
  const { headers } = await call();
  expect(headers).toMatchObject({ 'x-ratelimit-limit': '1', 'x-ratelimit-remaining': '0' });
  expect(headers['ratelimit-policy']).toContain('qu="concurrent-requests"');
});

test('the OpenAI SDK shows the detail of a refusal, and of any other problem', async () => {
  const { gateway, call, authorization } = await startSite({ policy: { user: [{ limit: 2, per: '1h' }] } });
  const ask = (apiKey) => new OpenAI({ baseURL: gateway.url, apiKey }).models.retrieve('m');
  await call();
  await expect(ask(authorization.slice(7))).rejects.toThrow("429 Too little is left of this agent's share");
  const { detail } = JSON.parse((await call('/', { headers: { authorization: 'Bearer wrong' } })).body);
  await expect(ask('wrong')).rejects.toThrow(`401 ${detail}`);
});
