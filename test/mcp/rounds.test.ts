import { inputRequired } from '@modelcontextprotocol/server';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { guardMcp, reportCost } from '../../src/mcp/index.ts';
import { startSite } from '../support/gateway.ts';
import { connectMcp, said, startMcpServer } from '../support/mcp.ts';
import { newPrefix, onRedisAndPostgres } from '../support/shared-stores.ts';

const policy = {
  user: [{ limit: 4, per: '1h' }, { limit: 10_000, unit: 'tokens', per: '1h' }, { concurrent: 10 }],
};
const tools = { ask: { cost: { tokens: 2000 } }, echo: { cost: 1, reports: [] } };
const META = {
  'io.modelcontextprotocol/protocolVersion': '2026-07-28',
  'io.modelcontextprotocol/clientInfo': { name: 'test', version: '1' },
  'io.modelcontextprotocol/clientCapabilities': { elicitation: { form: {} } },
};
const ANSWER = { inputResponses: { sure: { action: 'accept', content: {} } } };
const QUESTION = {
  sure: inputRequired.elicit({ message: 'Sure?', requestedSchema: { type: 'object', properties: {} } }),
};

/** `ask` needs an answer. `later` asks only to be called again, and `nag` does so for ever. */
function addTools(server, onWork = () => {}) {
  server.registerTool('ask', {}, ({ mcpReq }) => {
    if (!mcpReq.inputResponses?.sure) return inputRequired({ inputRequests: QUESTION });
    onWork();
    return said('done');
  });
  server.registerTool('later', {}, ({ mcpReq }) =>
    mcpReq.requestState() ? said('done') : inputRequired({ requestState: 'x'.repeat(5000) }),
  );
  server.registerTool('nag', {}, () => inputRequired({ requestState: 'again' }));
}

/** Sends one request, and gives the type of its result or the code of its error. */
async function send(url, authorization, name, params = {}, method = 'tools/call') {
  const response = await fetch(url, {
    method: 'POST',
    headers: {
      authorization,
      accept: 'application/json, text/event-stream',
      'content-type': 'application/json',
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': method,
      'mcp-name': name,
    },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { name, arguments: {}, ...params, _meta: META } }),
  });
  const { result, error } = await response.json();
  return result?.resultType ?? error.code;
}

const PLACES = {
  async gateway() {
    const server = await startMcpServer('v2', addTools);
    const { gateway, bearer } = await startSite({
      upstream: server.origin,
      policy,
      mcp: { tools },
      timeouts: { wait: '0s' },
    });
    return { url: `${gateway.url}/mcp`, quotas: gateway.quotas, bearer };
  },
  async guardMcp(onWork?) {
    const quotas = createQuotas({ policy });
    onTestFinished(() => quotas.close());
    const { url } = await startMcpServer('v2', (server) => {
      addTools(server, onWork);
      guardMcp(server, { quotas, tools, waitMs: 0, caller: ({ token }) => ({ user: 'u1', agent: token }) });
    });
    return { url, quotas, bearer: async (agent) => `Bearer ${agent}` };
  },
};

async function setUp(place, onWork?) {
  const { url, quotas, bearer } = await PLACES[place](onWork);
  const as = (authorization) => (name, params?, method?) => send(url, authorization, name, params, method);
  const used = async () => (await quotas.usage({ user: 'u1' })).limits.map((limit) => limit.used);
  return { url, quotas, bearer, used, call: as(await bearer('a1')), other: as(await bearer('a2')) };
}

describe.each(Object.keys(PLACES))('in %s', (place) => {
  test('an agent with nothing left finishes each call that it has paid for, once', async () => {
    const { call, used } = await setUp(place);
    expect([await call('ask'), await call('ask'), await call('ask')]).toEqual([
      'input_required',
      'input_required',
      429,
    ]);
    const outcomes = await Promise.all([1, 2, 3, 4].map(() => call('ask', ANSWER)));
    expect(outcomes.sort()).toEqual([429, 429, 'complete', 'complete']);
    expect(await used()).toEqual([2, 4000, 0]);
  });

  test('a call of two rounds has one usage event', async () => {
    const { call, quotas } = await setUp(place);
    const events = [];
    quotas.events.on('usage', ({ units }) => events.push(units));
    expect([await call('ask'), await call('ask', ANSWER)]).toEqual(['input_required', 'complete']);
    await expect.poll(() => events).toEqual([{ requests: 1, tokens: 2000 }]);
  });

  test('an agent with nothing left can send a large answer, but no other large call', async () => {
    const { call, used } = await setUp(place);
    const large = { inputResponses: { sure: { action: 'accept', content: { text: 'x'.repeat(100_000) } } } };
    await call('ask');
    await call('ask');
    expect(await call('echo', large)).toBe(429);
    expect([await call('ask', large), await call('ask', large), await call('ask', large)]).toEqual([
      'complete',
      'complete',
      429,
    ]);
    expect(await used()).toEqual([2, 4000, 0]);
  });

  test('the official client pays once for a call of two rounds', async () => {
    const { url, bearer, used } = await setUp(place);
    const { call } = await connectMcp('v2-auto', url, (await bearer('a1')).slice(7));
    expect(await call('later')).toMatchObject(said('done'));
    expect(await used()).toEqual([1, 0, 0]);
  });

  test('a round that the server did not ask for is charged', async () => {
    const { call, other, used } = await setUp(place);
    await call('ask', ANSWER);
    await call('ask');
    expect(await call('echo', ANSWER)).toBe(429);
    expect(await call('ask', { ...ANSWER, arguments: { more: true } })).toBe(429);
    expect(await call('ask', { ...ANSWER, requestState: 'made up' })).toBe(429);
    await other('ask', ANSWER);
    expect(await used()).toEqual([3, 6000, 0]);
    expect(await call('ask', ANSWER)).toBe('complete');
  });

  test('one payment covers ten further rounds', async () => {
    const { call, used } = await setUp(place);
    await call('nag');
    for (let round = 0; round < 10; round++) await call('nag', { requestState: 'again' });
    expect(await used()).toEqual([1, 0, 0]);
    await call('nag', { requestState: 'again' });
    expect(await used()).toEqual([2, 0, 0]);
  });

  test('a further round needs a slot, and can be sent again once there is one', async () => {
    const { call, quotas, used } = await setUp(place);
    await call('ask');
    const slots = await quotas.hold({ user: 'u1', agent: 'a1' }, { slots: 5 });
    expect(await call('ask', ANSWER)).toBe(429);
    await slots.release();
    expect([await call('ask', ANSWER), await used()]).toEqual(['complete', [2, 2000, 0]]);
  });

  test('a spent budget stops a tool that names it, but not one that reports nothing, nor tasks/update', async () => {
    const { call, quotas } = await setUp(place);
    await quotas.charge({ user: 'u1', agent: 'a1' }, { cost: { tokens: 5000 } });
    expect([await call('ask'), await call('echo')]).toEqual([429, 'complete']);
    // This server has no tasks, and says so itself.
    expect(await call('t1', { taskId: 't1', ...ANSWER }, 'tasks/update')).toBe(-32601);
  });
});

test('the last round’s report replaces the first round’s estimate', async () => {
  const { call, used } = await setUp('guardMcp', () => reportCost({ tokens: 700 }));
  await call('ask');
  await call('ask', ANSWER);
  expect(await used()).toEqual([1, 700, 0]);
});

onRedisAndPostgres((store) => {
  test('a call goes on at any gateway, and at only one', async () => {
    const server = await startMcpServer('v2', addTools);
    const counters = { url: store.url, prefix: newPrefix(), timeout: '20s' };
    const config = { upstream: server.origin, policy: { user: [{ limit: 2, per: '1h' }] }, counters, mcp: {} };
    const first = await startSite(config);
    const others = [1, 2].map(() => startSite({ ...config, auth: first.issuer.auth }));
    const ask = ({ gateway }, params?) => send(`${gateway.url}/mcp`, first.authorization, 'ask', params);
    expect(await ask(first)).toBe('input_required');
    const outcomes = await Promise.all((await Promise.all(others)).map((site) => ask(site, ANSWER)));
    expect([outcomes.sort(), await first.used()]).toEqual([[429, 'complete'], [1]]);
  });
});
