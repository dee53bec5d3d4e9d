import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Client as ClientV2, SSEClientTransport as SseV2 } from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { SSEClientTransport as SseV1 } from '@modelcontextprotocol/sdk/client/sse.js';
import { InMemoryEventStore } from '@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js';
import { InMemoryTaskStore as StoreV1 } from '@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js';
import { McpServer as ServerV1 } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { CallToolResultSchema, CreateTaskResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { createMcpHandler, McpServer as ServerV2 } from '@modelcontextprotocol/server';
import { InMemoryTaskStore as StoreV2, TasksExtension } from '@modelcontextprotocol/server/ext/tasks';
import { onTestFinished } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { startSite } from './gateway.ts';
import { mcpClient, mcpTransport, said } from './mcp.ts';

export const PLACES = ['the gateway', 'guardMcp'] as const;
export const TASK_WAYS = ['v1 tasks', 'v1 tasks in JSON', 'v1 tasks on the old SSE', 'v2 tasks'] as const;
export const SSE_WAYS = ['v1 calls on the old SSE', 'v2 calls on the old SSE'] as const;
/** The other ways are plain calls: to a v1 server with sessions, or to a v2 server without. */
type Way = (typeof TASK_WAYS)[number] | (typeof SSE_WAYS)[number] | 'v1 calls' | 'v1 calls to resume' | 'v2 calls';

const info = { name: 'jobs', version: '1.0.0' };

/**
 * A real SDK server whose tools `call` and `task` each start a job, which runs until the test finishes it, whatever its
 * signal says. The old SSE transport is at /sse and /messages.
 */
export async function startJobServer(way: Way, prepare = (_server) => {}) {
  const jobs: { signal: AbortSignal; context; finish(text?: string): Promise<void> }[] = [];
  const start = (context, signal, store = async (_result) => {}) =>
    new Promise((resolve) => {
      const finish = async (text = 'done') => {
        await store(said(text));
        resolve(said(text));
      };
      jobs.push({ signal, context, finish });
    });
  const [storeV1, storeV2] = [new StoreV1(), new StoreV2()];

  function buildV1() {
    const capabilities = { tasks: { list: {}, cancel: {}, requests: { tools: { call: {} } } } };
    const server = new ServerV1(info, { capabilities, taskStore: storeV1 });
    prepare(server);
    server.registerTool('call', {}, (extra) => start(extra, extra.signal));
    server.experimental.tasks.registerToolTask(
      'task',
      { execution: { taskSupport: 'required' } },
      {
        async createTask(extra) {
          const task = await extra.taskStore.createTask({ ttl: extra.taskRequestedTtl, pollInterval: 20 });
          void start(extra, extra.signal, (result) =>
            extra.taskStore.storeTaskResult(task.taskId, 'completed', result),
          );
          return { task };
        },
      },
    );
    return server;
  }

  function buildV2() {
    const tasks = new TasksExtension(storeV2, { defaultPollIntervalMs: 20 });
    const server = new ServerV2(info, { extensions: [tasks] });
    prepare(server);
    server.registerTool('call', {}, (context) => start(context, context.mcpReq.signal));
    server.registerTool('task', {}, async (context) => {
      const task = await tasks.create(context);
      const handle = storeV2.handle(task.taskId);
      void start(context, handle.signal, handle.complete);
      return task;
    });
    return server;
  }

  const sessions = new Map();
  async function handleV1(request, response) {
    const { pathname, searchParams } = new URL(request.url, 'http://server');
    if (pathname === '/messages')
      return sessions.get(searchParams.get('sessionId')).handlePostMessage(request, response);
    if (pathname === '/sse') {
      const transport = new SSEServerTransport('/messages', response);
      sessions.set(transport.sessionId, transport);
      return buildV1().connect(transport);
    }
    let transport = sessions.get(request.headers['mcp-session-id']);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => void sessions.set(id, transport),
        enableJsonResponse: way.endsWith('JSON'),
        ...(way.endsWith('resume') && { eventStore: new InMemoryEventStore(), retryInterval: 10 }),
      });
      await buildV1().connect(transport);
    }
    await transport.handleRequest(request, response);
  }

  const handle = way === 'v2 tasks' || way === 'v2 calls' ? toNodeHandler(createMcpHandler(buildV2)) : handleV1;
  const seen = [];
  const http = createServer((request, response) => {
    seen.push(request);
    const token = request.headers.authorization?.slice('Bearer '.length);
    handle(Object.assign(request, { auth: token && { token, clientId: token, scopes: [] } }), response);
  }).listen(0, '127.0.0.1');
  await once(http, 'listening');
  onTestFinished(() => {
    http.close().closeAllConnections();
    storeV1.cleanup();
    storeV2.close();
  });
  /** Ends every job, and sends no notification: v1's tasks go straight into the store, as from a worker elsewhere. */
  async function finishQuietly() {
    const tasks = storeV1.getAllTasks();
    for (const { taskId } of tasks) await storeV1.storeTaskResult(taskId, 'completed', said('done'));
    if (tasks.length === 0) for (const job of jobs) await job.finish();
  }
  return { origin: `http://127.0.0.1:${http.address().port}`, jobs, seen, finishQuietly };
}

/** An official client. `begin` gives a task's id, or a plain call's result. */
export async function connectJobs(way: Way, origin: string, authorization: string) {
  const options = { requestInit: { headers: { authorization } } };
  if (way === 'v2 tasks') {
    const tasks = new TasksClientExtension();
    const client = new ClientV2(info, { versionNegotiation: { mode: 'auto' }, extensions: [tasks] });
    onTestFinished(() => client.close());
    await client.connect(mcpTransport('v2', `${origin}/mcp`, options));
    const begin = async () => {
      const { task, result } = await tasks.callTool({ name: 'task' });
      return task?.taskId ?? result;
    };
    return {
      client,
      begin,
      result: async (id) => (await tasks.waitFor(id)).result,
      cancel: (id) => tasks.cancel(id),
      tasks,
    };
  }
  const kind = way === 'v2 calls' ? 'v2-auto' : way.slice(0, 2);
  const { client, call } = mcpClient(kind);
  const transport = way.endsWith('SSE')
    ? new (kind === 'v1' ? SseV1 : SseV2)(new URL('/sse', origin), options)
    : mcpTransport(kind, `${origin}/mcp`, options);
  await client.connect(transport);
  if (way.includes('calls')) return { client, transport, begin: (options?) => call('call', options) };
  const { tasks } = client.experimental;
  return {
    client,
    transport,
    begin: async (task = {}) =>
      (await client.request({ method: 'tools/call', params: { name: 'task', task } }, CreateTaskResultSchema)).task
        .taskId,
    result: (id) => tasks.getTaskResult(id, CallToolResultSchema),
    cancel: (id) => tasks.cancelTask(id),
  };
}

/** A job server that is limited in `place`. By default an agent has two slots. */
export async function startJobs(
  place: (typeof PLACES)[number],
  way: Way,
  { policy = { user: [{ concurrent: 4 }] }, ...mcp } = {},
) {
  let server, origin, quotas, bearer;
  if (place === 'guardMcp') {
    quotas = createQuotas({ policy });
    onTestFinished(() => quotas.close());
    const caller = ({ token }) => ({ user: token.split(':')[0], agent: token.split(':')[1] });
    server = await startJobServer(way, (made) => guardMcp(made, { quotas, caller, waitMs: 0, ...mcp }));
    [origin, bearer] = [server.origin, async (agent, user = 'u1') => `Bearer ${user}:${agent}`];
  } else {
    server = await startJobServer(way);
    const site = await startSite({ upstream: server.origin, policy, mcp, timeouts: { wait: '0s' } });
    [origin, quotas, bearer] = [site.gateway.url, site.gateway.quotas, site.bearer];
  }
  const connect = async (agent = 'a1', user = 'u1') => connectJobs(way, origin, await bearer(agent, user));
  /** What user u1 has used of its first limit. */
  const used = async () => (await quotas.usage({ user: 'u1' })).limits[0].used;
  return { ...server, origin, quotas, bearer, connect, used };
}
