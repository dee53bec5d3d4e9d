import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import type { RequestListener, ServerResponse } from 'node:http';
import { onTestFinished } from 'vitest';
import type { ConfigInput } from '../../src/gateway/config.ts';
import { startSite } from './gateway.ts';

export const CHAT = '/v1/chat/completions';
export const JSON_TYPE = { 'content-type': 'application/json' };
export const SSE = { 'content-type': 'text/event-stream' };
export const POST = { method: 'POST', headers: JSON_TYPE };
export const ASK = { model: 'house', max_tokens: 1000, messages: [{ role: 'user', content: 'Hello' }] };

/** At the prices below, this is 700 millionths of a dollar. */
export const USAGE = { prompt_tokens: 100, completion_tokens: 50, total_tokens: 150 };
export const WHOLE = JSON.stringify({
  object: 'chat.completion',
  choices: [{ message: { content: 'Hi' } }],
  usage: USAGE,
});

export const DONE = 'data: [DONE]\n\n';
export const event = (data: object) => `data: ${JSON.stringify({ object: 'chat.completion.chunk', ...data })}\n\n`;
export const words = (content: string) => event({ choices: [{ index: 0, delta: { content } }] });

export const answer = (_: unknown, response: ServerResponse) => void response.writeHead(200, JSON_TYPE).end(WHOLE);

/** A gateway that meters `POST /v1/*`. Its `used` gives tokens, money and slots. By default the upstream never answers. */
export async function startMetered(config: Partial<ConfigInput> = {}, handler: RequestListener = () => {}) {
  const user = [
    { limit: 1_000_000, unit: 'tokens', resets: 'monthly' },
    { limit: '$20', resets: 'monthly' },
    { concurrent: 20 },
  ];
  const site = await startSite(
    {
      policy: { user },
      routes: [{ match: 'POST /v1/*', meter: 'llm' }],
      prices: { house: { input: '$2', output: '$10' } },
      ...config,
    } as ConfigInput,
    handler,
  );

  const ask = (changes = {}, headers = {}, path = CHAT) =>
    site.call(path, { ...POST, headers: { ...JSON_TYPE, ...headers }, body: JSON.stringify({ ...ASK, ...changes }) });

  /** Starts a call, and gives the upstream's response to it. `hangUp` resolves once the gateway has noticed. */
  async function begin(changes = {}) {
    const atGateway: ServerResponse[] = [];
    const onRequest = (message: unknown) => atGateway.push((message as { response: ServerResponse }).response);
    subscribe('http.server.request.start', onRequest);
    onTestFinished(() => void unsubscribe('http.server.request.start', onRequest));
    const request = site.open(CHAT, POST).on('error', () => {});
    request.end(JSON.stringify({ ...ASK, ...changes }));
    const [, upstream] = await once(site.upstream, 'request');
    const hangUp = (how: () => unknown = () => request.destroy()) => Promise.all([once(atGateway[0], 'close'), how()]);
    return { request, upstream: upstream as ServerResponse, hangUp };
  }

  return { ...site, ask, begin };
}
