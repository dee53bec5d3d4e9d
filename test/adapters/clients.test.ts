import got from 'got';
import ky from 'ky';
import OpenAI from 'openai';
import { getRateLimit, getRateLimits } from 'ratelimit-header-parser';
import { Agent, RetryAgent, request } from 'undici';
import { expect, onTestFinished, test } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { listen } from './frameworks.ts';

/** The clock stands until the first refusal and then runs, so that a slow machine cannot let the window pass before it. */
async function serve(policy) {
  let refusedAtMs: number | undefined;
  const quotas = createQuotas({ policy, now: () => 1_800_000_000_000 + (refusedAtMs ? Date.now() - refusedAtMs : 0) });
  quotas.events.on('decision', (_, { allowed }) => {
    if (!allowed) refusedAtMs ??= Date.now();
  });
  const limit = quotaMiddleware({ quotas, caller: () => ({ user: 'u', agent: 'a' }) });
  const statuses = [];
  const url = await listen((incoming, response) => {
    response.on('finish', () => statuses.push(response.statusCode));
    limit(incoming, response, () => response.setHeader('content-type', 'application/json').end('{"id":"m"}'));
  });
  return { url, statuses };
}

test('ratelimit-header-parser reads the fields of a pass and of a refusal', async () => {
  const { url } = await serve({ user: [{ limit: 4, per: '1m' }] });
  const limits = getRateLimits(await fetch(url));
  expect(limits).toHaveLength(3);
  const read = (fields) => expect(limits).toContainEqual(expect.objectContaining(fields));
  read({ identifier: 'grant_1m', limit: 2, remaining: 1, window: 60, reset: expect.any(Date) });
  read({ identifier: 'user_1m', limit: 4, remaining: 3, window: 60 });
  read({ limit: 2, used: 1, remaining: 1 });
  await fetch(url);
  expect(getRateLimit(await fetch(url))).toMatchObject({ limit: 2, remaining: 0, retryAfter: 60 });
});

// Each may retry once, and by its own back-off would do so too soon.
const CLIENTS = {
  got: (url) => got(url, { retry: { limit: 1 } }).json(),
  ky: (url) => ky(url, { retry: 1 }).json(),
  async "undici's retry agent"(url) {
    const dispatcher = new RetryAgent(new Agent(), { maxRetries: 1 });
    onTestFinished(() => dispatcher.close());
    return (await request(url, { dispatcher })).body.json();
  },
  'the OpenAI SDK': (baseURL) => new OpenAI({ baseURL, apiKey: 'unused', maxRetries: 1 }).models.retrieve('m'),
};

test.for(Object.entries(CLIENTS))('%s waits as it is told, and then succeeds', async ([, call]) => {
  const { url, statuses } = await serve({ user: [{ limit: 2, per: '2s' }] });
  await fetch(url);
  expect(await call(url)).toEqual({ id: 'm' });
  expect(statuses).toEqual([200, 429, 200]);
});
