import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js';
import { Server as ServerV1 } from '@modelcontextprotocol/sdk/server/index.js';
import { ListToolsResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { McpServer, Server as ServerV2 } from '@modelcontextprotocol/server';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/index.ts';
import { guardMcp, reportCost } from '../../src/mcp/index.ts';
import { CLIENTS, connectMcp, mcpClient, SERVERS, said, startMcpServer } from '../support/mcp.ts';

const info = { name: 'notes', version: '1.0.0' };
const caller = (auth) =>
  auth && (auth.token === 'person' ? { user: 'u', person: true } : { user: 'u', agent: auth.token });

function quotasOf(policy = {}) {
  const clock = { now: 1_800_000_000_000 };
  const quotas = createQuotas({
    policy: { user: [{ limit: 10, per: '1m' }], agentShare: '40%', ...policy },
    now: () => clock.now,
  });
  onTestFinished(() => quotas.close());
  return { quotas, clock };
}

describe.each(SERVERS.flatMap((sdk) => CLIENTS.map((kind) => [sdk, kind])))(
  'a %s server and a %s client',
  (sdk, kind) => {
    async function setUp(options = {}, policy = {}) {
      const { quotas, clock } = quotasOf(policy);
      const server = await startMcpServer(sdk, (made) => {
        guardMcp(made, { quotas, caller, tools: { deep_search: { cost: 3 } }, waitMs: 0, ...options });
        made.registerTool('late', {}, async () => {
          await Promise.resolve();
          reportCost({ tokens: 70 });
          return said('late ran');
        });
        made.registerTool('broken', {}, () => {
          reportCost({ tokens: 5 });
          throw new Error('out of order');
        });
      });
      const connect = (token) => connectMcp(kind, server.url, token);
      return { quotas, clock, server, connect, ...(await connect('a')) };
    }

    test.each(['error', 'tool-result'])(
      'a spent agent is refused by %s, stays connected, and passes after its wait',
      async (refusal) => {
        const { call, client, connect, clock, server, quotas } = await setUp({ refusal });
        await call('deep_search');
        await call('late');
        const outcome = await call('echo').catch((error) => error);
        const [words, data] =
          refusal === 'error'
            ? [outcome.message, outcome.data]
            : [outcome.content[0].text, outcome._meta['grantquota/refusal']];
        expect(outcome).toMatchObject(refusal === 'error' ? { code: 429 } : { isError: true });
        expect(words).toContain(`Retry in ${Math.ceil(data.retryAfterMs / 1000)} seconds.`);
        expect(server.calls).toEqual(['deep_search']);

        expect((await client.listTools()).tools).toHaveLength(5);
        for (const other of ['b', 'person'])
          expect(await (await connect(other)).call('echo')).toMatchObject(said('echo ran'));
        clock.now += data.retryAfterMs;
        expect(await call('echo')).toMatchObject(said('echo ran'));
        expect((await quotas.usage({ user: 'u' })).grants[0]).toMatchObject({ agent: 'a', name: 'Test Agent' });
      },
    );

    test('the status tool is free, and shows the true costs of this agent alone', async () => {
      const user = [
        { limit: 10, per: '1m' },
        { limit: 1000, per: '1h', unit: 'tokens' },
      ];
      const { call, connect } = await setUp({ cost: { requests: 2, tokens: 100 }, statusTool: 'quota' }, { user });
      await (await connect('b')).call('late');
      await call('late');
      expect(await call('broken')).toMatchObject({ isError: true });
      const rest = { name: expect.any(String), windowSeconds: expect.any(Number), resetSeconds: expect.any(Number) };
      expect((await call('quota')).structuredContent.limits).toEqual([
        { unit: 'requests', allowance: 4, spent: 4, remaining: 0, ...rest },
        { unit: 'tokens', allowance: 400, spent: 75, remaining: 325, ...rest },
      ]);
    });

    test('the status tool gives money in dollars too', async () => {
      const { call } = await setUp(
        { cost: '$0.25', statusTool: 'quota' },
        { user: [{ limit: '$20', per: '1h' }], agentShare: '50%' },
      );
      await call('echo');
      const { content, structuredContent } = await call('quota');
      expect(JSON.parse(content[0].text)).toEqual(structuredContent);
      expect(structuredContent.limits).toMatchObject([
        { unit: 'microusd', spent: 250_000, dollars: { allowance: '$10', spent: '$0.25', remaining: '$9.75' } },
      ]);
    });

    test('the status tool gives an exhausted or paused agent what the status endpoint does', async () => {
      const { quotas, call } = await setUp({ cost: 4, statusTool: 'quota' });
      const endpoint = withQuotas({ quotas, caller: () => caller({ token: 'a' }), statusPath: '/quota' }, () =>
        Response.error(),
      );
      async function expectBoth(state) {
        const overHttp = await (await endpoint(new Request('http://localhost/quota'))).json();
        expect([overHttp.state, (await call('quota')).structuredContent]).toEqual([state, overHttp]);
      }
      await call('echo');
      await expectBoth('exhausted');
      await quotas.pause({ user: 'u', agent: 'a' });
      await expectBoth('paused');
    });

    test('a cancelled call gives up its slot when it stops', async () => {
      const { call, client, server } = await setUp({}, { user: [{ concurrent: 2 }], agentShare: '50%' });
      const abort = new AbortController();
      let slow;
      await new Promise((onprogress) => {
        slow = call('slow', { onprogress, signal: abort.signal }).catch(() => 'cancelled');
      });
      await expect(call('echo')).rejects.toMatchObject({ code: 429 });
      await client.listTools();
      abort.abort();
      expect(await slow).toBe('cancelled');
      await expect(call('echo')).rejects.toMatchObject({ code: 429 });
      server.finish();
      await vi.waitFor(() => call('echo'), 5000);
      expect(await call('broken')).toMatchObject({ isError: true });
      expect(await call('echo')).toMatchObject(said('echo ran'));
    });

    test('free messages have an overhead limit, which leaves tool calls alone', async () => {
      const { client, call } = await setUp({}, { overhead: { limit: 3 } });
      const flood = async () => {
        for (let count = 0; count < 4; count++)
          await client.request({ method: 'tools/list' }, ...(kind === 'v1' ? [ListToolsResultSchema] : []));
      };
      await expect(flood()).rejects.toThrow(/Too many handshakes.*Retry in \d+ seconds\.$/);
      expect(await call('echo')).toMatchObject(said('echo ran'));
    });

    test('an unknown caller is refused', async () => {
      const { connect } = await setUp();
      await expect(connect(undefined)).rejects.toThrow('needs credentials');
    });
  },
);

test.each([
  ['v1', ServerV1],
  ['v2', ServerV2],
])('a low-level %s server pays for its fallback handler', async (_, Server) => {
  const server = new Server(info, { capabilities: { tools: {} } });
  guardMcp(server, { quotas: quotasOf().quotas, caller: () => ({ user: 'u', agent: 'a' }), cost: 4 });
  server.fallbackRequestHandler = async () => said('ran');
  const { client, call } = mcpClient('v1');
  const [near, far] = InMemoryTransport.createLinkedPair();
  await server.connect(far);
  await client.connect(near);
  expect(await call('any')).toMatchObject(said('ran'));
  await expect(call('any')).rejects.toMatchObject({ code: 429 });
});

describe.each([
  ['v1', ServerV1],
  ['v2', ServerV2],
])('a %s handler', (_, Server) => {
  async function setUp(handler) {
    const { quotas } = quotasOf({ user: [{ limit: 1000, resets: 'daily', unit: 'tokens' }, { concurrent: 5 }] });
    const server = new Server(info, { capabilities: { tools: {} } });
    guardMcp(server, { quotas, caller: () => ({ user: 'u', agent: 'a' }), cost: { tokens: 100 } });
    server.fallbackRequestHandler = handler;
    const { client, call } = mcpClient('v1');
    const [near, far] = InMemoryTransport.createLinkedPair();
    await server.connect(far);
    await client.connect(near);
    const uses = (...expected) =>
      vi.waitFor(
        async () => expect((await quotas.usage({ user: 'u' })).limits.map(({ used }) => used)).toEqual(expected),
        5000,
      );
    return { call, uses };
  }

  test('that outlives a cancellation keeps its slot to its end, and pays its last report', async () => {
    let finish;
    let signal;
    const { call, uses } = await setUp(async (_, context) => {
      signal = (context.mcpReq ?? context).signal;
      reportCost({ tokens: 1 });
      await new Promise((resolve) => (finish = resolve));
      reportCost({ tokens: 300 });
      return said('ran');
    });
    const abort = new AbortController();
    call('any', { signal: abort.signal }).catch(() => {});
    await uses(100, 1);
    abort.abort();
    await expect.poll(() => signal.aborted).toBe(true);
    await uses(100, 1);
    finish();
    await uses(300, 0);
  });

  test('that returns before its work is done pays the last report that follows', async () => {
    let finish;
    const { call, uses } = await setUp(async () => {
      void new Promise((resolve) => (finish = resolve)).then(() => {
        reportCost({ tokens: 300 });
        reportCost({ tokens: 350 });
      });
      return said('started');
    });
    await call('any');
    await uses(100, 0);
    finish();
    await uses(350, 0);
  });
});

test('an unknown caller is refused, except in shadow mode', async () => {
  const { quotas } = quotasOf();
  const server = guardMcp(new McpServer(info), { quotas, caller: () => undefined });
  server.registerTool('any', {}, () => said('ran'));
  const { client, call } = mcpClient('v1');
  const [near, far] = InMemoryTransport.createLinkedPair();
  const user = [{ limit: 10, per: '1m' }];
  quotas.setPolicy({ user, shadow: true });
  await server.connect(far);
  await client.connect(near);
  expect(await call('any')).toMatchObject(said('ran'));
  quotas.setPolicy({ user });
  await expect(call('any')).rejects.toMatchObject({ code: 401 });
});

test('mistakes in the set-up are named at once', () => {
  const options = { quotas: quotasOf().quotas, caller };
  expect(() => guardMcp({}, options)).toThrow('must be an McpServer');
  expect(() => guardMcp(guardMcp(new McpServer(info), options), options)).toThrow('guarded already');
  expect(() => guardMcp(new ServerV2(info), { ...options, statusTool: 'quota' })).toThrow('needs an McpServer');
  expect(() => guardMcp(new McpServer(info), { ...options, tools: { a: { cost: { tokns: 1 } } } })).toThrow(
    'options.tools.a.cost.tokns: is not a unit',
  );
  expect(() => guardMcp(new McpServer(info), { ...options, tools: { a: 5 } })).toThrow(
    'options.tools.a: must be a mapping',
  );
});
