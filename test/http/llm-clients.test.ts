import { createAnthropic } from '@ai-sdk/anthropic';
import { createGoogleGenerativeAI } from '@ai-sdk/google';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { generateText } from 'ai';
import OpenAI from 'openai';
import { describe, expect, test } from 'vitest';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { challenge } from '../../src/http/challenge.ts';
import { problem } from '../../src/http/message.ts';
import { createQuotas } from '../../src/index.ts';
import { startSite } from '../support/gateway.ts';

const messages = [{ role: 'user', content: 'Hello' }];

/** Each makes one call with the client's default retries, and gives its key as the client does by itself. */
const CLIENTS = {
  openai: (baseURL, apiKey, fetch) =>
    new OpenAI({ baseURL, apiKey, fetch }).chat.completions.create({ model: 'm', messages }),
  anthropic: (baseURL, apiKey, fetch) =>
    new Anthropic({ baseURL, apiKey, authToken: null, fetch }).messages.create({ model: 'm', max_tokens: 9, messages }),
  gemini: (baseUrl, apiKey, fetch) =>
    new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl, fetch } }).models.generateContent({
      model: 'm',
      contents: 'Hello',
    }),
};

describe.each(Object.entries(CLIENTS))('the %s client', (_, ask) => {
  async function start(cost) {
    const site = await startSite(
      { policy: { user: [{ limit: '$20', resets: 'weekly' }] }, routes: [{ match: '/*', cost }] },
      (_, response) => response.setHeader('content-type', 'application/json').end('{}'),
    );
    async function call(key = site.authorization.replace('Bearer ', '')) {
      let tries = 0;
      const counting = (...args) => {
        tries++;
        return fetch(...args);
      };
      const error = await ask(site.gateway.url, key, counting).then(
        () => undefined,
        (thrown) => thrown,
      );
      return { tries, status: error?.status, message: error?.message };
    }
    return { ...site, call };
  }

  const once = (status, words) => ({ tries: 1, status, message: expect.stringContaining(words) });

  test('takes a token as its API key, shows why it is refused, and does not retry in vain', async () => {
    const { call, used, gateway, reload } = await start('$6');
    expect(await call()).toEqual({ tries: 1 });
    expect(await used()).toEqual([6_000_000]);
    expect(await call('sk-wrong')).toMatchObject({ tries: 1, status: 401 });

    await reload({ routes: [{ match: '/*', cost: '$11' }] });
    expect(await call()).toEqual(once(429, '($10 per calendar week for this agent) ever allows. Do not retry'));

    await reload({ policy: { user: [{ limit: '$20', per: '1h' }] } });
    await call();
    expect(await call()).toEqual(
      once(429, "left of this agent's share of the user's quota ($10 per 1h for this agent). Retry in"),
    );

    await gateway.quotas.pause({ user: 'u1', agent: 'a1' });
    expect(await call()).toEqual(once(403, 'The user has paused this agent'));
    expect((await call()).message).not.toContain('\\"');
  });

  test.each([
    [problem(400, 'The body must be JSON.'), 'The body must be JSON.'],
    [problem(413, 'The body is too large.'), 'The body is too large.'],
    [challenge({ kind: 'invalid', detail: 'The token has expired.' }), 'The token has expired.'],
    [challenge({ kind: 'unreachable' }), 'The credentials cannot be checked at the moment'],
  ])('shows the words of any other answer (%#)', async ({ status, headers, body }, words) => {
    // The wait is cut short, since a client retries a 503.
    const answer = async () => new Response(body, { status, headers: { ...headers, 'retry-after-ms': '1' } });
    await expect(ask('http://gateway.invalid', 'key', answer)).rejects.toMatchObject({
      status,
      message: expect.stringContaining(words),
    });
  });
});

describe.each([
  ['OpenAI', createOpenAI],
  ['Anthropic', createAnthropic],
  ['Google', createGoogleGenerativeAI],
])("the AI SDK's %s provider", (_, create) => {
  const failureOf = (options) =>
    generateText({ model: create(options)('m'), prompt: 'Hello', maxOutputTokens: 9, maxRetries: 0 }).catch(
      ({ statusCode, message }) => `${statusCode} ${message}`,
    );

  test("shows the words of each of the gateway's answers", async () => {
    const site = await startSite({ routes: [{ match: '/dear/*', cost: 51 }] }, ({ socket }) => socket.destroy());
    const ask = (path, apiKey = site.authorization.replace('Bearer ', '')) =>
      failureOf({ baseURL: site.gateway.url + path, apiKey });
    expect(await ask('/dear')).toMatch(/^429 This call costs more than/);
    expect(await ask('/v1', 'wrong')).toMatch(/^401 .*(token|credentials)/);
    expect(await ask('/_quota')).toMatch(/^404 Paths under/);
    expect(await ask('/v1')).toMatch(/^502 The service could not be reached/);
    await site.gateway.quotas.pause({ user: 'u1', agent: 'a1' });
    expect(await ask('/v1')).toMatch(/^403 The user has paused this agent/);
  });

  test("shows the words of middleware's answers, before and during a call", async () => {
    const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1h' }] } });
    const grant = { user: 'u1', agent: 'a1' };
    const handler = withQuotas({ quotas, caller: () => grant }, async () => {
      await Promise.all([new Promise((resolve) => quotas.onPause(grant, resolve)), quotas.pause(grant)]);
      return new Response('late');
    });
    const ask = () => failureOf({ apiKey: 'key', fetch: (...args) => handler(new Request(...args)) });
    expect(await ask()).toMatch(/^403 The user paused this agent while/);
    expect(await ask()).toMatch(/^403 The user has paused this agent/);
  });
});

test("a body that has Anthropic's type does not claim to be a problem, and other clients keep the problem", async () => {
  const { call } = await startSite({ routes: [{ match: '/', cost: 51 }] });
  const kindOf = ({ headers, body }) => [headers['content-type'], JSON.parse(body).type];
  const fromAnthropic = { headers: { 'anthropic-version': '2023-06-01' } };
  expect(kindOf(await call('/', fromAnthropic))).toEqual(['application/json', 'error']);
  expect(kindOf(await call())).toEqual(['application/problem+json', expect.stringMatching(/#quota-exceeded$/)]);
});
