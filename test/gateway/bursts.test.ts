import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createOpenAI } from '@ai-sdk/openai';
import { generateText } from 'ai';
import express from 'express';
import { describe, expect, onTestFinished, test } from 'vitest';
import { quotaMiddleware } from '../../src/adapters/express.ts';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { startSite } from '../support/gateway.ts';
import { CLIENTS, connectMcp, said, startMcpServer } from '../support/mcp.ts';
import { MODELS, NO_TOKENS } from '../support/providers/bill.ts';
import { startMeteredSite } from '../support/providers/site.ts';
import { hasRedis } from '../support/redis.ts';
import { freePort } from '../support/server.ts';
import { sharedRedis } from '../support/shared-servers.ts';
import { newPrefix } from '../support/shared-stores.ts';
import { agent, openInMemory } from '../support/stores.ts';

/** An agent has four slots. */
const policy = { user: [{ concurrent: 8 }, { limit: '$5', resets: 'monthly' }] };
const SCRIPT = { pieces: ['ok'], tokens: { ...NO_TOKENS, fresh: 10, visible: 1 } };
const times = (length, make) => Promise.all(Array.from({ length }, (_, i) => make(i)));

/** Work that takes a moment, and notes how much of it ran at once. */
function work() {
  const seen = { running: 0, most: 0, done: 0 };
  async function run() {
    seen.most = Math.max(seen.most, ++seen.running);
    await sleep(10);
    seen.running--;
    seen.done++;
  }
  return { seen, run };
}

function expectWithinSlots({ most, done }) {
  expect(done).toBe(32);
  expect(most).toBeLessThanOrEqual(4);
}

const withWork = (run) => (server) =>
  server.registerTool('work', { description: 'work' }, () => run().then(() => said('worked')));

const FLEETS = [
  { name: 'one process', isFleet: false },
  ...(hasRedis ? [{ name: 'two processes on Redis', isFleet: true }] : []),
];

describe.each(FLEETS)('32 calls at once on four slots, through $name', ({ isFleet }) => {
  const stores = async () =>
    isFleet ? { counters: { url: await sharedRedis(), prefix: newPrefix(), timeout: '20s' } } : {};
  const urlsOf = async (site) => [site.gateway.url, isFleet ? (await site.startAnother()).url : site.gateway.url];

  // No client retries, so any 429 would fail the test.
  const official = (api, stream) => async (site, target, answer) => {
    const call = { api, stream, model: MODELS[api][0], prompt: 'hi', retries: 0 };
    const { text, error } = await site.callModel(target, call, answer);
    return error ?? text;
  };
  test.each([
    ["OpenAI's client", official('chat', false)],
    ["OpenAI's client, streamed", official('responses', true)],
    ["Anthropic's client", official('anthropic', true)],
    [
      'the AI SDK',
      async (site, { url, apiKey }, answer) => {
        const model = createOpenAI({ baseURL: `${url}/v1`, apiKey }).chat(MODELS.chat[0]);
        return (await generateText({ model, prompt: 'hi', maxRetries: 0, headers: site.headersFor(answer) })).text;
      },
    ],
    [
      'fetch, with large bodies',
      async (site, { url, apiKey }, answer) => {
        const body = JSON.stringify({
          model: MODELS.chat[0],
          messages: [{ role: 'user', content: 'hi '.repeat(10_000) }],
        });
        const headers = {
          authorization: `Bearer ${apiKey}`,
          'content-type': 'application/json',
          ...site.headersFor(answer),
        };
        const reply = await (await fetch(`${url}/v1/chat/completions`, { method: 'POST', headers, body })).json();
        return reply.detail ?? reply.choices[0].message.content;
      },
    ],
  ])('all pass for %s', async (_, call) => {
    const site = await startMeteredSite({ policy, ...(await stores()) });
    const [urls, { apiKey }, { seen, run }] = [await urlsOf(site), await site.agentOf('u1'), work()];
    const answer = () => run().then(() => SCRIPT);
    expect(await times(32, (i) => call(site, { url: urls[i % 2], apiKey }, answer))).toEqual(Array(32).fill('ok'));
    expectWithinSlots(seen);
  });

  test.each(CLIENTS)('all pass for the MCP client %s', async (kind) => {
    const { seen, run } = work();
    const server = await startMcpServer(kind === 'v1' ? 'v1' : 'v2', withWork(run));
    const site = await startSite({ upstream: server.origin, mcp: {}, policy, ...(await stores()) });
    const token = site.authorization.slice(7);
    const clients = await Promise.all((await urlsOf(site)).map((url) => connectMcp(kind, `${url}/mcp`, token)));
    expect(await times(32, (i) => clients[i % 2].call('work'))).toMatchObject(Array(32).fill(said('worked')));
    expectWithinSlots(seen);
  });
});

test.each([
  ['gpt-5', 'chat', undefined],
  ['claude-opus-4-1', 'anthropic', 64_000],
])('on a fresh $5 plan, eight calls to %s all run at once', async (model, api, maxTokens) => {
  const site = await startMeteredSite({
    policy: { user: [{ limit: '$5', resets: 'monthly' }] },
    timeouts: { wait: '0s' },
  });
  const target = await site.agentOf('u1');
  let arrived = 0;
  const answer = async () => {
    arrived++;
    await expect.poll(() => arrived).toBe(8);
    return SCRIPT;
  };
  const results = await times(8, () =>
    site.callModel(target, { api, model, maxTokens, prompt: 'hi', stream: true, retries: 0 }, answer),
  );
  expect(results.map(({ text, error }) => error ?? text)).toEqual(Array(8).fill('ok'));
});

test.each(CLIENTS)('under guardMcp, a burst by the client %s passes', async (kind) => {
  const [{ quotas }, { seen, run }] = [openInMemory(policy), work()];
  const prepare = (server) => withWork(run)(guardMcp(server, { quotas, caller: () => agent('a') }));
  const { call } = await connectMcp(kind, (await startMcpServer(kind === 'v1' ? 'v1' : 'v2', prepare)).url);
  expect(await times(32, () => call('work'))).toMatchObject(Array(32).fill(said('worked')));
  expectWithinSlots(seen);
});

test('in middleware, a burst passes, unless waitMs is 0', async () => {
  const [{ quotas }, { seen, run }] = [openInMemory(policy), work()];
  const options = { quotas, caller: () => agent('a') };
  const server = express()
    .use(quotaMiddleware(options), (_, response) => run().then(() => response.end()))
    .listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  const statuses = await times(32, async () => (await fetch(`http://127.0.0.1:${server.address().port}`)).status);
  expect(statuses).toEqual(Array(32).fill(200));
  expectWithinSlots(seen);

  for (const [waitMs, passing] of [
    [undefined, 32],
    [0, 4],
  ]) {
    const handler = withQuotas({ ...options, waitMs }, () => run().then(() => new Response(null)));
    await expect.poll(async () => (await quotas.usage({ user: 'u' })).limits[0].used).toBe(0);
    const responses = await times(32, () => handler(new Request('http://127.0.0.1/')));
    expect(responses.filter(({ ok }) => ok)).toHaveLength(passing);
  }
});

test('an MCP call that is cancelled while it waits never reaches the server', async () => {
  const server = await startMcpServer('v1');
  const site = await startSite({ upstream: server.origin, mcp: {}, policy: { user: [{ concurrent: 2 }] } });
  const { call } = await connectMcp('v1', `${site.gateway.url}/mcp`, site.authorization.slice(7));
  const running = call('slow');
  await expect.poll(() => server.calls).toEqual(['slow']);
  const refusals = [];
  site.gateway.quotas.events.on('decision', (_, { allowed }) => allowed || refusals.push(allowed));
  await expect(call('deep_search', { signal: AbortSignal.timeout(500) })).rejects.toThrow();
  await expect.poll(() => refusals).toHaveLength(1);
  server.finish();
  await Promise.all([running, call('echo')]);
  expect(server.calls).toEqual(['slow', 'echo']);
});

describe('with its only slot taken', () => {
  const SECRET = 'thirty-two-characters-or-more-for-tests';

  async function setUp(config = {}) {
    const responses = [];
    const admin = { listen: `127.0.0.1:${await freePort()}`, secret: SECRET };
    const site = await startSite(
      { policy: { user: [{ concurrent: 2 }] }, maxOpen: 5, admin, ...config },
      (request, response) =>
        request.url === '/stay' ? responses.push(response.writeHead(200).flushHeaders() ?? response) : response.end(),
    );
    (await site.stream('/stay')).on('error', () => {}).resume();
    /** Whether the agent has four more requests open. A free request needs no slot, and so does not wait. */
    const isFull = async () => JSON.parse((await site.call('/free')).body || '{}').reason === 'too-many-open';
    await site.reload({ routes: [{ match: '/free', cost: 0 }] });
    return { ...site, isFull, finish: () => responses[0].end() };
  }

  test('a waiter counts as an open request, and leaves with its client', async () => {
    const { open, isFull, finish, call, seen } = await setUp();
    const requests = Array.from({ length: 4 }, () =>
      open('/waits')
        .on('error', () => {})
        .end(),
    );
    await sleep(100);
    await expect.poll(isFull).toBe(true);
    for (const request of requests) request.destroy();
    await expect.poll(isFull).toBe(false);
    finish();
    expect((await call()).status).toBe(200);
    expect(seen.map(({ url }) => url)).not.toContain('/waits');
  });

  test.each([
    ['a pause', 403, (site) => site.gateway.quotas.pause({ user: 'u1', agent: 'a1' })],
    ['shutdown', 429, (site) => void site.gateway.close()],
  ])('%s answers the waiters with %i', async (_, status, change) => {
    const site = await setUp({ timeouts: { wait: '10m', drain: '10m' } });
    const waiters = times(4, () => site.call());
    await sleep(100);
    await expect.poll(site.isFull).toBe(true);
    await change(site);
    expect(await waiters).toMatchObject(Array(4).fill({ status }));
    site.finish();
  });

  test('a call that waits too long gets 429', async () => {
    const { call } = await setUp({ timeouts: { wait: '50ms' } });
    expect(await call()).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
  });

  test('the decision API waits only if it is asked to, and not for a client that has left', async () => {
    const { gateway, finish, used } = await setUp();
    const hold = async (more, signal?) => {
      const body = JSON.stringify({ caller: { user: 'u1', agent: 'a1' }, ...more });
      const init = { method: 'POST', headers: { authorization: `Bearer ${SECRET}` }, body, signal };
      return (await fetch(`${gateway.adminUrl}/v1/hold`, init)).json();
    };
    expect(await hold({})).toMatchObject({ allowed: false });
    expect(await hold({ wait: '11m' })).toMatchObject({ detail: 'wait: must be at most 10m' });
    const refusals = [];
    gateway.quotas.events.on('decision', (_, { allowed }) => allowed || refusals.push(allowed));
    await expect(hold({ wait: '10m' }, AbortSignal.timeout(500))).rejects.toThrow();
    await expect.poll(() => refusals).toHaveLength(1);
    const waiting = hold({ wait: '10m' });
    finish();
    expect([(await waiting).allowed, await used()]).toEqual([true, [1]]);
  });
});
