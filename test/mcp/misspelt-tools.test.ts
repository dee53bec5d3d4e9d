import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js';
import { Server as ServerV1 } from '@modelcontextprotocol/sdk/server/index.js';
import { McpServer as McpServerV1 } from '@modelcontextprotocol/sdk/server/mcp.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { McpServer as McpServerV2, Server as ServerV2 } from '@modelcontextprotocol/server';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { CLIENTS, connectMcp, mcpClient, SERVERS, said, startMcpServer } from '../support/mcp.ts';

const info = { name: 'notes', version: '1.0.0' };
const FAULT = 'options.tools.summarize: the server has no such tool; did you mean summarise?';

function guard(server, ...priced) {
  const quotas = createQuotas({ policy: { user: [{ limit: 100, per: '1h' }] } });
  onTestFinished(() => quotas.close());
  const tools = Object.fromEntries(priced.map((name) => [name, { cost: 10 }]));
  guardMcp(server, { quotas, caller: () => ({ user: 'u', person: true }), tools });
  return async () => (await quotas.usage({ user: 'u' })).limits[0].used;
}

function spyOnWarnings() {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  return warn;
}

async function connect(server) {
  const [near, far] = InMemoryTransport.createLinkedPair();
  await server.connect(far);
  const { client, call } = mcpClient('v1');
  await client.connect(near);
  return call;
}

describe.each(SERVERS)('with SDK %s', (sdk) => {
  const add = (server, name) => server.registerTool(name, {}, () => said('ran'));
  function serverWith(...names) {
    const server = new (sdk === 'v1' ? McpServerV1 : McpServerV2)(info);
    for (const name of names) add(server, name);
    return server;
  }

  test('a misspelt price is warned of once on connect, and the tool works once the priced one is added', async () => {
    const warn = spyOnWarnings();
    const [priced, actual] = [`${sdk}_note`, `${sdk}_notes`];
    const servers = [serverWith(actual), serverWith(actual)];
    for (const server of servers) guard(server, priced);
    const [call] = await Promise.all(servers.map(connect));
    expect(warn.mock.calls).toEqual([[expect.stringContaining(`did you mean ${actual}?`), 'GrantquotaWarning']]);
    await expect(call(actual)).rejects.toThrow(`options.tools.${priced}`);
    add(servers[0], priced);
    for (const name of [priced, actual]) expect(await call(name)).toMatchObject(said('ran'));
  });

  test.each(CLIENTS)('over HTTP, a %s client is told of the near miss, and other tools work', async (kind) => {
    spyOnWarnings();
    const { url, calls } = await startMcpServer(sdk, (server) => guard(server, 'deep_serch'));
    const { call } = await connectMcp(kind, url);
    await expect(call('deep_search')).rejects.toThrow(
      'tools.deep_serch: the server has no such tool; did you mean deep_search?',
    );
    await call('echo');
    expect(calls).toEqual(['echo']);
  });

  test('a tool that is added after connect has its price, or fails if that is misspelt', async () => {
    const server = serverWith('echo');
    const used = guard(server, 'summarize', 'translate');
    const call = await connect(server);
    for (const name of ['summarise', 'translate']) add(server, name);
    await expect(call('summarise')).rejects.toThrow(FAULT);
    expect(await call('translate')).toMatchObject(said('ran'));
    expect(await used()).toBe(10);
  });

  test.each([
    [['get_note'], ['get_note', 'get_notes'], 1],
    [['get_note', 'get_notes'], ['get_notes'], 10],
    [['set_config', 'export_notes'], ['import_notes', 'get_config'], 1],
    [['search_v2'], ['search_v1'], 1],
    [['deep-search'], ['deep_search'], 10],
  ])('prices for %j suit the tools %j', async (priced, names, cost) => {
    const server = serverWith(...names);
    const used = guard(server, ...priced);
    expect(await (await connect(server))(names.at(-1))).toMatchObject(said('ran'));
    expect(await used()).toBe(cost);
  });

  test('a low-level server is asked for its tools', async () => {
    const server = new (sdk === 'v1' ? ServerV1 : ServerV2)(info, { capabilities: { tools: {} } });
    const tools = ['summarise', 'get_note', 'get_notes'].map((name) => ({ name, inputSchema: { type: 'object' } }));
    server.setRequestHandler(sdk === 'v1' ? ListToolsRequestSchema : 'tools/list', () => ({ tools }));
    server.setRequestHandler(sdk === 'v1' ? CallToolRequestSchema : 'tools/call', () => said('ran'));
    guard(server, 'summarize', 'get_note');
    const call = await connect(server);
    await expect(call('summarise')).rejects.toThrow(FAULT);
    expect(await call('get_notes')).toMatchObject(said('ran'));
  });
});
