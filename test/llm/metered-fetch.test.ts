import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { gzipSync } from 'node:zlib';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createGoogleGenerativeAI } from '@ai-sdk/google';
import { createOpenAI } from '@ai-sdk/openai';
import { ChatOpenAI } from '@langchain/openai';
import { generateText, streamText } from 'ai';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { meteredFetch } from '../../src/llm/index.ts';
import { billFor, NO_TOKENS, PRICES } from '../support/providers/bill.ts';
import { callModel } from '../support/providers/clients.ts';
import { FORMATS } from '../support/providers/formats.ts';
import { mockProviders, PROVIDER_KEY, type Script } from '../support/providers/server.ts';
import { policyOf } from '../support/providers/site.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { startRelay } from '../support/relay.ts';
import { usedBy } from '../support/shared-stores.ts';

const WRITER = { user: 'ann', agent: 'writer' };
const MODEL = 'house-model';
const PROMPT = 'the '.repeat(100);
const TOKENS = { ...NO_TOKENS, fresh: 100, cached: 40, visible: 50, reasoning: 7 };
const SCRIPT: Script = { pieces: ['Hello, ', 'Zoë.'], tokens: TOKENS };
const BILL = { ...billFor(MODEL, TOKENS), slots: 0 };
const NOTHING = { tokens: 0, microusd: 0, slots: 0 };

let answer: (request: IncomingMessage) => Script | Promise<Script>;
const providers = mockProviders((request) => answer(request));
const server = createServer((request, response) => {
  if (!request.url.startsWith('/moved')) return providers(request, response);
  request.resume();
  response.writeHead(307, { location: request.url.slice('/moved'.length) }).end();
});
let url: string;

beforeAll(async () => {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
});
afterAll(() => server.close().closeAllConnections());

function start({ policy = policyOf(), script = () => SCRIPT, stores = {}, ...options } = {}) {
  const quotas = createQuotas({ policy, ...stores });
  onTestFinished(() => quotas.close());
  const received: IncomingMessage[] = [];
  answer = (request) => {
    received.push(request);
    return script();
  };
  const fetch = meteredFetch({ quotas, caller: WRITER, prices: PRICES, ...options });
  async function used(user = 'ann') {
    const [tokens, microusd, slots] = (await quotas.usage({ user })).limits.map((limit) => limit.used);
    return { tokens, microusd, slots };
  }
  const chat = (body = {}, init = {}) => fetch(`${url}/v1/chat/completions`, { ...chatRequest(body), ...init });
  return { quotas, fetch, chat, used, received };
}

const HEADERS = { authorization: `Bearer ${PROVIDER_KEY}`, 'content-type': 'application/json' };
const chatRequest = (body = {}) => ({
  method: 'POST',
  headers: HEADERS,
  body: JSON.stringify({ model: MODEL, messages: [{ role: 'user', content: PROMPT }], ...body }),
});

/** A provider that answers only once `open` is called. */
function gate() {
  let open: () => void;
  const opened = new Promise<Script>((resolve) => {
    open = () => resolve(SCRIPT);
  });
  return { script: () => opened, open };
}

const official = (api) => async (fetch, stream) => {
  const { text, error } = await callModel(
    { url, apiKey: PROVIDER_KEY, fetch },
    { api, model: MODEL, prompt: PROMPT, stream },
  );
  if (error) throw error;
  return text;
};

const aiSdk = (create, path, kind) => async (fetch, stream) => {
  const model = create({ baseURL: url + path, apiKey: PROVIDER_KEY, fetch })[kind](MODEL);
  const call = { model, prompt: PROMPT, maxOutputTokens: 1000, maxRetries: 0 };
  if (!stream) return (await generateText(call)).text;
  let text = '';
  for await (const part of streamText({ ...call, onError() {} }).fullStream) {
    if (part.type === 'error') throw part.error;
    if (part.type === 'text-delta') text += part.text;
  }
  return text;
};

const langChain = (useResponsesApi) => async (fetch, stream) => {
  const configuration = { baseURL: `${url}/v1`, fetch };
  const model = new ChatOpenAI({ model: MODEL, apiKey: PROVIDER_KEY, useResponsesApi, configuration });
  if (!stream) return (await model.invoke(PROMPT)).text;
  let text = '';
  for await (const chunk of await model.stream(PROMPT)) text += chunk.text;
  return text;
};

/** Each makes one call, and gives the model's text. */
const CLIENTS = {
  'OpenAI, Chat Completions': official('chat'),
  'OpenAI, Responses': official('responses'),
  Anthropic: official('anthropic'),
  Google: official('gemini'),
  'the AI SDK, Chat Completions': aiSdk(createOpenAI, '/v1', 'chat'),
  'the AI SDK, Responses': aiSdk(createOpenAI, '/v1', 'responses'),
  'the AI SDK, Anthropic': aiSdk(createAnthropic, '/v1', 'messages'),
  'the AI SDK, Google': aiSdk(createGoogleGenerativeAI, '/v1beta', 'chat'),
  'LangChain, Chat Completions': langChain(false),
  'LangChain, Responses': langChain(true),
};

describe.each(Object.entries(CLIENTS))('%s', (_, ask) => {
  test.each([
    ['whole', false],
    ['streamed', true],
  ])('pays what a %s response reports, and shows why it is refused', async (_, stream) => {
    const script = () => ({ ...SCRIPT, encoding: 'gzip', writeSize: () => 97 });
    const { quotas, fetch, used, received } = start({ script });
    expect(await ask(fetch, stream)).toBe('Hello, Zoë.');
    expect(await used()).toEqual(BILL);

    await expect(ask(meteredFetch({ quotas, caller: WRITER }), stream)).rejects.toThrow('has no price');
    await quotas.charge(WRITER, { cost: { microusd: 500_000_000 - BILL.microusd } });
    await expect(ask(fetch, stream)).rejects.toThrow('($500 per calendar month for this agent)');
    await quotas.pause(WRITER);
    await expect(ask(fetch, stream)).rejects.toThrow('The user has paused this agent');
    expect(received).toHaveLength(1);
  });
});

test('a stream gets its usage chunk only if the client asked for it', async () => {
  const { chat, used } = start();
  const response = await chat({ stream: true });
  expect([response.url, response.headers.get('content-length')]).toEqual([`${url}/v1/chat/completions`, null]);
  expect(await response.text()).not.toContain('prompt_tokens');
  expect(await used()).toEqual(BILL);
  const asked = await chat({ stream: true, stream_options: { include_usage: true } });
  expect(await asked.text()).toContain('prompt_tokens');
});

test.each([{}, { stream: true }, { stream: true, stream_options: { include_usage: false }, user: 'Zoë' }])(
  'the body stays a string, which can be redirected, and changes only to ask for usage: %j',
  async (changes) => {
    const send = vi.fn(globalThis.fetch);
    const { fetch, used } = start({ fetch: send });
    const request = chatRequest({ metadata: { note: '日本語 }' }, ...changes });
    await (await fetch(`${url}/moved/v1/chat/completions`, request)).text();
    expect(await used()).toEqual(BILL);
    const asking = changes.stream && { stream_options: { include_usage: true } };
    expect(send.mock.calls[0][1].body).toBe(JSON.stringify({ ...JSON.parse(request.body), ...asking }));
  },
);

test.each(['', '/moved'])('a long body reaches the provider at %s/v1', async (prefix) => {
  const { fetch, used, received } = start();
  const request = chatRequest({ stream: true, instructions: 'Zoë → '.repeat(20_000) });
  expect(await (await fetch(`${url}${prefix}/v1/chat/completions`, request)).text()).toContain('[DONE]');
  expect([await used(), received.length]).toEqual([BILL, 1]);
});

test('each call gives one usage event, with its model and its true cost', async () => {
  const { quotas, chat } = start();
  const events = [];
  quotas.events.on('usage', (event) => events.push(event));
  await (await chat()).text();
  await chat({ stream: true });
  const event = { caller: WRITER, model: MODEL, units: { requests: 1, ...billFor(MODEL, TOKENS) } };
  await expect.poll(() => events).toMatchObject([event, event]);
});

describe('a client that leaves', () => {
  test.each([false, true])('without reading pays in full and frees its slot (stream: %s)', async (stream) => {
    const pieces = Array(2000).fill('word '.repeat(20));
    const { chat, used } = start({ script: () => ({ ...SCRIPT, pieces, writeSize: () => 20_000 }) });
    const response = await chat({ stream });
    await expect.poll(used).toEqual(BILL);
    expect((await response.text()).match(/word /g)).toHaveLength(40_000);
  });

  test('a stream just before its usage pays what the provider reports', async () => {
    const { chat, used } = start({ script: () => ({ ...SCRIPT, writeSize: () => 10 }) });
    await (await chat({ stream: true })).body.cancel();
    await expect.poll(used).toEqual(BILL);
  });

  test('a stream that goes on pays for the input and the output so far, and the call is cancelled', async () => {
    const { chat, used, received } = start({
      script: () => ({ ...SCRIPT, pieces: ['the '.repeat(30)], stop: 'quiet' }),
    });
    const abort = new AbortController();
    const [dropped, aborted] = [await chat({ stream: true }), await chat({ stream: true }, { signal: abort.signal })];
    await dropped.body.cancel();
    abort.abort(new Error('enough'));
    await expect(aborted.text()).rejects.toThrow();
    await expect.poll(async () => (await used()).slots).toBe(0);
    const { tokens } = await used();
    expect(tokens).toBeGreaterThanOrEqual(2 * 130);
    expect(tokens).toBeLessThan(2 * 150);
    await expect.poll(() => received.map(({ socket }) => socket.destroyed)).toEqual([true, true]);
  });

  test('before a whole response is let go at once, and pays what the provider reports', async () => {
    const { script, open } = gate();
    const { chat, used, received } = start({ script });
    const abort = new AbortController();
    const call = chat({}, { signal: abort.signal });
    await expect.poll(() => received).toHaveLength(1);
    abort.abort(new Error('enough'));
    await expect(call).rejects.toThrow('enough');
    open();
    await expect.poll(used).toEqual(BILL);
  });

  test('after the provider has finished gets no more of the body', async () => {
    const { chat, used } = start();
    const abort = new AbortController();
    const response = await chat({ stream: true }, { signal: abort.signal });
    await expect.poll(used).toEqual(BILL);
    abort.abort(new Error('enough'));
    await expect(response.body.getReader().read()).rejects.toThrow('enough');
  });

  test('before its call is sent pays nothing', async () => {
    const { chat, used, received } = start();
    await expect(chat({}, { signal: AbortSignal.abort(new Error('early')) })).rejects.toThrow('early');
    const abort = new AbortController();
    const call = chat({}, { signal: abort.signal });
    abort.abort(new Error('soon'));
    await expect(call).rejects.toThrow('soon');
    expect([await used(), received]).toEqual([NOTHING, []]);
  });
});

describe('a provider that fails', () => {
  test('with an error status or no response costs nothing', async () => {
    const { chat, used } = start({ script: () => ({ ...SCRIPT, status: 500 }) });
    expect(await (await chat()).json()).toEqual(FORMATS.chat.error(500));
    expect(await used()).toEqual(NOTHING);
    const lost = start({ fetch: () => Promise.reject(new TypeError('fetch failed')) });
    await expect(lost.chat()).rejects.toThrow('fetch failed');
    expect(await lost.used()).toEqual(NOTHING);
  });

  test('in mid-stream breaks the body after its text, and the call pays for that much', async () => {
    const { chat, used } = start({ script: () => ({ ...SCRIPT, stop: 'cut' }) });
    const response = await chat({ stream: true });
    await expect.poll(async () => (await used()).slots).toBe(0);
    let text = '';
    await expect(async () => {
      for await (const chunk of response.body) text += Buffer.from(chunk);
    }).rejects.toThrow('terminated');
    expect(text).toContain('Zoë.');
    expect((await used()).tokens).toBeGreaterThan(100);
  });
});

describe.skipIf(!hasRedis)('with shared counters', () => {
  let redis;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());
  const storesAt = (port) => ({
    counters: redisCounters({ url: `redis://127.0.0.1:${port}`, timeoutMs: 10_000 }),
    settings: memorySettings(),
  });

  test('a body ends only once other processes can see its bill', async () => {
    const relay = await startRelay(redis.port);
    onTestFinished(() => relay.stop());
    const other = start({ stores: storesAt(redis.port) });
    const script = () => {
      relay.delayRequests = true;
      return SCRIPT;
    };
    const onEnd = vi.fn();
    const reading = (await start({ stores: storesAt(relay.port), script }).chat()).text().then(onEnd);
    await expect.poll(relay.isDelaying).toBe(true);
    expect([(await other.used()).slots, onEnd.mock.calls]).toEqual([1, []]);
    relay.delayRequests = false;
    await Promise.all([relay.deliver(), reading]);
    expect(await other.used()).toEqual(BILL);
  });

  test('a stream that is left just before the quotas close pays for its output so far', async () => {
    const other = start({ stores: storesAt(redis.port) });
    const script = () => ({ ...SCRIPT, pieces: ['the '.repeat(500)], stop: 'quiet' });
    const { quotas, chat, received } = start({
      stores: storesAt(redis.port),
      script,
      caller: { user: 'dee', agent: 'writer' },
    });
    for await (const chunk of (await chat({ stream: true })).body) if (String(chunk).includes('the "')) break;
    await quotas.close();
    received[0].socket.destroy();
    expect(await usedBy(other.quotas, 'dee')).toEqual([
      expect.toSatisfy((tokens) => tokens >= 600),
      expect.anything(),
      0,
    ]);
  });
});

test('a pause breaks off a stream, and answers a call that has no response yet with 403', async () => {
  const scripts = [{ ...SCRIPT, stop: 'quiet' }, new Promise(() => {})];
  const { quotas, chat, used, received } = start({ script: () => scripts.shift() });
  const stream = await chat({ stream: true });
  const whole = chat();
  await expect.poll(() => received).toHaveLength(2);
  await quotas.pause(WRITER);
  expect((await whole).status).toBe(403);
  await expect(stream.text()).rejects.toThrow('The user paused this agent');
  expect(await used()).toMatchObject({ slots: 0, tokens: expect.toSatisfy((tokens) => tokens > 200) });
});

test('eight unbounded calls run at once, and the next waits, leaves or is refused', async () => {
  const { script, open } = gate();
  const { quotas, chat, used, received } = start({ script });
  const calls = Array.from({ length: 9 }, () => chat().then((response) => response.json()));
  await expect.poll(() => received).toHaveLength(8);

  const impatient = meteredFetch({ quotas, caller: WRITER, prices: PRICES, waitMs: 0 });
  const refused = await impatient(`${url}/v1/chat/completions`, chatRequest());
  expect([refused.status, (await refused.json()).error.message]).toEqual([
    429,
    expect.stringContaining('still running'),
  ]);
  await expect(chat({}, { signal: AbortSignal.timeout(5) })).rejects.toThrow('timeout');
  expect(received).toHaveLength(8);

  open();
  await Promise.all(calls);
  expect(await used()).toEqual({ tokens: 9 * BILL.tokens, microusd: 9 * BILL.microusd, slots: 0 });
});

test('a function gives each call its caller, and a missing or wrong one is an error that clients show', async () => {
  const callers = new AsyncLocalStorage();
  const { fetch, used, received } = start({ caller: async () => callers.getStore() });
  const ask = () => CLIENTS['LangChain, Chat Completions'](fetch, false);
  await Promise.all(['bob', 'cy'].map((user) => callers.run({ user, agent: 'writer' }, ask)));
  expect([await used('bob'), await used('cy')]).toEqual([BILL, BILL]);
  await expect(ask()).rejects.toThrow('meteredFetch: the function in options.caller returned nothing');
  await expect(callers.run({ user: 7 }, ask)).rejects.toThrow(/meteredFetch: .*user/);
  expect(received).toHaveLength(2);
});

test('a Request, bytes, a stream and a compressed body are all metered', async () => {
  const { fetch, chat, used } = start();
  const { body } = chatRequest({ stream: true });
  const responses = [
    await fetch(new Request(`${url}/v1/chat/completions`, chatRequest({ stream: true }))),
    await fetch(new URL('/v1/chat/completions', url), { ...chatRequest(), method: 'post' }),
    await chat({}, { body: Buffer.from(body), headers: { ...HEADERS, 'content-length': Buffer.byteLength(body) } }),
    await chat({}, { body: new Blob([body]).stream(), duplex: 'half' }),
    await chat({}, { body: gzipSync(body), headers: { ...HEADERS, 'content-encoding': 'gzip' } }),
  ];
  await Promise.all(responses.map((response) => response.text()));
  expect(await used()).toEqual({ tokens: 5 * BILL.tokens, microusd: 5 * BILL.microusd, slots: 0 });
});

describe('a request that is not a model call', () => {
  const policy = { user: [...policyOf().user, { limit: 100, per: '1h' }] };
  const echo = () => vi.fn(async (input, init) => new Response(await new Request(input, init).text()));

  test('costs one request if it is free or no POST, even when the budget is spent', async () => {
    const { quotas, fetch } = start({ policy, fetch: echo() });
    await quotas.charge(WRITER, { cost: { microusd: 500_000_000 } });
    expect((await fetch(`${url}/v1/models`)).status).toBe(200);
    expect(await (await fetch(`${url}/v1/messages/count_tokens`, chatRequest())).text()).toBe(chatRequest().body);
    expect((await quotas.usage({ user: 'ann' })).limits.map(({ used }) => used)).toEqual([0, 500_000_000, 0, 3]);
  });

  const UNMETERABLE = [
    ['/v1/images/generations', chatRequest(), 400, 'without meteredFetch'],
    ['/v1/audio/transcriptions', { method: 'POST', body: new FormData() }, 400, 'without meteredFetch'],
    ['/v1/chat/completions', { ...chatRequest(), body: '{' }, 400, 'must be one JSON object'],
    ['/v1/chat/completions', { ...chatRequest(), headers: {} }, 415, 'Content-Type'],
    ['/v1beta/models/m:generateContent?fields=candidates', chatRequest(), 400, 'Remove fields'],
  ];

  test.each(UNMETERABLE)('is refused if it is a POST that cannot be metered: %s', async (path, init, status, words) => {
    const send = echo();
    const response = await start({ fetch: send }).fetch(url + path, init);
    expect([response.status, await response.text()]).toEqual([status, expect.stringContaining(words)]);
    expect(send).not.toHaveBeenCalled();
  });

  test('passes whole in shadow mode', async () => {
    const { fetch } = start({ policy: { ...policy, shadow: true }, fetch: echo() });
    for (const path of ['/v1/images/generations', '/v1/chat/completions']) {
      const response = await fetch(new Request(url + path, { ...chatRequest(), body: '{' }));
      expect(await response.text()).toBe('{');
    }
  });
});

test("a spent budget refuses model calls, and none of the middleware's other routes", async () => {
  const { quotas, chat } = start();
  const handler = withQuotas({ quotas, caller: () => WRITER }, () => new Response('ok'));
  await quotas.charge(WRITER, { cost: { microusd: 500_000_000 } });
  expect([(await chat()).status, (await handler(new Request(url))).status]).toEqual([429, 200]);
});

test('a prepaid account pays for each call from its credit, and is refused without any', async () => {
  const { quotas, chat, received } = start({
    policy: { user: [{ limit: '$0', resets: 'monthly' }] },
    caller: { user: 'ann', person: true },
  });
  const status = async (stream) => {
    const response = await chat({ stream });
    await response.text();
    return response.status;
  };
  expect(await status(false)).toBe(429);
  await quotas.topUp({ user: 'ann' }, { microusd: 2 * BILL.microusd });
  expect([await status(false), await status(true), await status(false)]).toEqual([200, 200, 429]);
  expect(received).toHaveLength(2);
});

test('money is counted from the moment that the policy has a budget for it', async () => {
  const { quotas, chat, used } = start({ policy: { user: policyOf().user.slice(0, 1) } });
  await (await chat({ model: 'unlisted' })).text();
  quotas.setPolicy(policyOf());
  await (await chat()).text();
  expect(await used()).toEqual({ ...BILL, tokens: 2 * BILL.tokens });
});

test.each([
  [{ quotas: {} }, 'options.quotas: must be the result of createQuotas()'],
  [{ caller: 'ann' }, 'options.caller: must be a caller'],
  [{ caller: { agent: 'writer' } }, 'user'],
  [{ waitMs: '15s' }, 'options.waitMs: must be a whole number of milliseconds'],
  [{ price: {} }, 'prices'],
])('bad options fail at once: %j', (options, message) => {
  expect(() => start(options)).toThrow(message);
});
