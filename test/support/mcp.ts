import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Client as ClientV2, StreamableHTTPClientTransport as TransportV2 } from '@modelcontextprotocol/client';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { Client as ClientV1 } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport as TransportV1 } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { McpServer as ServerV1 } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { createMcpHandler, McpServer as ServerV2 } from '@modelcontextprotocol/server';
import { onTestFinished } from 'vitest';

export const SERVERS = ['v1', 'v2'] as const;
/** `v2-auto` speaks revision 2026-07-28 to a server that knows it. The others use the old handshake. */
export const CLIENTS = ['v1', 'v2', 'v2-auto'] as const;

export const said = (text: string) => ({ content: [{ type: 'text' as const, text }] });

/**
 * A real SDK server on loopback until the test ends: v1 with sessions, v2 without. Its tools are `echo`, `deep_search`
 * and `slow`, which sends one progress event and then waits for `finish()`. `prepare` sees each McpServer before use.
 * It takes any bearer token on trust, as `authInfo.token`.
 */
export async function startMcpServer(sdk: (typeof SERVERS)[number], prepare = (_server) => {}) {
  /** The names of the tools that ran. */
  const calls: string[] = [];
  const waiting: (() => void)[] = [];

  function build() {
    const server = new (sdk === 'v1' ? ServerV1 : ServerV2)({ name: 'notes', version: '1.0.0' });
    const add = (name, run = async (_context) => {}) =>
      server.registerTool(name, { description: name }, async (context) => {
        calls.push(name);
        await run(context);
        return said(`${name} ran`);
      });
    add('echo');
    add('deep_search');
    add('slow', async (context) => {
      const finished = new Promise<void>((resolve) => waiting.push(resolve));
      const progressToken = (context.mcpReq ?? context)._meta?.progressToken;
      const notify = context.mcpReq?.notify ?? context.sendNotification;
      if (progressToken !== undefined)
        await notify({ method: 'notifications/progress', params: { progressToken, progress: 1 } });
      await finished;
    });
    prepare(server);
    return server;
  }

  const handle = sdk === 'v1' ? withSessions(build) : toNodeHandler(createMcpHandler(build));
  const http = createServer((request, response) => {
    const token = request.headers.authorization?.replace(/^Bearer /, '');
    handle(Object.assign(request, { auth: token && { token, clientId: token, scopes: [] } }), response);
  }).listen(0, '127.0.0.1');
  await once(http, 'listening');
  onTestFinished(() => http.close().closeAllConnections());
  const origin = `http://127.0.0.1:${http.address().port}`;
  const finish = () => {
    for (const resolve of waiting.splice(0)) resolve();
  };
  return { origin, url: `${origin}/mcp`, calls, finish };
}

function withSessions(build) {
  const sessions = new Map();
  return async (request, response) => {
    let transport = sessions.get(request.headers['mcp-session-id']);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => void sessions.set(id, transport),
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  };
}

/** An official client that is not connected yet, and closes when the test ends. `call` hides the SDKs' differences. */
export function mcpClient(kind: (typeof CLIENTS)[number], name = 'Test Agent') {
  const options = kind === 'v2-auto' ? { versionNegotiation: { mode: 'auto' } } : {};
  const client = new (kind === 'v1' ? ClientV1 : ClientV2)({ name, version: '1.0.0' }, options);
  onTestFinished(() => client.close());
  const call = (tool: string, options?: { onprogress?; signal? }) => {
    const params = { name: tool, arguments: {} };
    return kind === 'v1' ? client.callTool(params, undefined, options) : client.callTool(params, options);
  };
  return { client, call };
}

/** `options` are the transport's own, such as `authProvider`. */
export function mcpTransport(kind: (typeof CLIENTS)[number], url: string, options = {}) {
  return new (kind === 'v1' ? TransportV1 : TransportV2)(new URL(url), options);
}

export async function connectMcp(kind: (typeof CLIENTS)[number], url: string, token?: string, name?: string) {
  const made = mcpClient(kind, name);
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  await made.client.connect(mcpTransport(kind, url, { requestInit: { headers } }));
  return made;
}
