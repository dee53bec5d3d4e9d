// How long a burst of 32 calls takes on four slots, against the 800 ms that its work needs. Each client sends its calls to
// the gateways in turn, and retries none.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { createOpenAI } from '@ai-sdk/openai';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { generateText } from 'ai';
import { MODELS, NO_TOKENS, PRICES } from '../test/support/providers/bill.ts';
import { callModel } from '../test/support/providers/clients.ts';
import { mockProviders, PROVIDER_KEY } from '../test/support/providers/server.ts';
import { startRedis } from '../test/support/redis.ts';
import { inRounds, median } from './figures.js';
import { setUp } from './gateway.js';

const [CALLS, SLOTS, WORK_MS] = [32, 4, 100];
const POLICY = { user: [{ concurrent: 2 * SLOTS }, { limit: '$1000', resets: 'monthly' }] };

const official = (api) => (url, apiKey) => async () => {
  const { error } = await callModel({ url, apiKey }, { api, model: MODELS[api][0], prompt: 'hi', retries: 0 });
  if (error) throw error;
};

/** Each makes a function that sends one call to a gateway. */
const CLIENTS = {
  fetch: (url, token) => async () => {
    const response = await fetch(`${url}/work`, { headers: { authorization: `Bearer ${token}` } });
    if (!response.ok) throw new Error(await response.text());
  },
  OpenAI: official('chat'),
  Anthropic: official('anthropic'),
  'AI SDK': (url, apiKey) => () =>
    generateText({
      model: createOpenAI({ baseURL: `${url}/v1`, apiKey }).chat(MODELS.chat[0]),
      prompt: 'hi',
      maxRetries: 0,
    }),
  async MCP(url, token) {
    const client = new Client({ name: 'burst', version: '1.0.0' });
    const requestInit = { headers: { authorization: `Bearer ${token}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit }));
    return () => client.callTool({ name: 'work', arguments: {} });
  },
};

async function startUpstream() {
  const models = mockProviders(() =>
    sleep(WORK_MS, { pieces: ['ok'], tokens: { ...NO_TOKENS, fresh: 10, visible: 1 } }),
  );
  const mcp = toNodeHandler(
    createMcpHandler(() => {
      const server = new McpServer({ name: 'work', version: '1.0.0' });
      server.registerTool('work', {}, () => sleep(WORK_MS, { content: [] }));
      return server;
    }),
  );
  const plain = (_, response) => setTimeout(() => response.end(), WORK_MS);
  const upstream = createServer(
    (request, response) =>
      ({ '/mcp': mcp, '/work': plain })[request.url]?.(request, response) ?? models(request, response),
  );
  await once(upstream.listen(0, '127.0.0.1'), 'listening');
  return upstream;
}

export async function burst() {
  const { callers, start, stop } = await setUp(1);
  const [upstream, redis] = [await startUpstream(), await startRedis()];
  const config = {
    upstream: `http://127.0.0.1:${upstream.address().port}`,
    upstreamHeaders: { authorization: `Bearer ${PROVIDER_KEY}`, 'x-api-key': PROVIDER_KEY },
    policy: POLICY,
    routes: [{ match: '/work' }, { match: 'POST /v1/*', meter: 'llm' }],
    prices: PRICES,
    mcp: {},
  };
  for (const [title, stores] of [
    ['one gateway', [undefined]],
    ['two gateways on Redis', [redis.url, redis.url]],
  ]) {
    const gateways = await Promise.all(stores.map((counters) => start('grantquota', { counters, config })));
    async function measure(name) {
      const senders = await Promise.all(
        gateways.map(({ port }) => CLIENTS[name](`http://127.0.0.1:${port}`, callers[0].token)),
      );
      await Promise.all(senders.map((send) => send()));
      const startMs = performance.now();
      await Promise.all(Array.from({ length: CALLS }, (_, i) => senders[i % senders.length]()));
      return (performance.now() - startMs) / ((CALLS / SLOTS) * WORK_MS);
    }
    const runs = await inRounds(Object.keys(CLIENTS), measure).finally(() =>
      Promise.all(gateways.map(({ stop }) => stop())),
    );
    console.log(`\nA burst through ${title}, as a multiple of what its work needs: median and worst`);
    for (const [name, ratios] of runs)
      console.log(
        `  ${name.padEnd(12)}${median(ratios).toFixed(2).padStart(8)}${Math.max(...ratios)
          .toFixed(2)
          .padStart(8)}`,
      );
  }
  upstream.close().closeAllConnections();
  await Promise.all([redis.stop(), stop()]);
}
