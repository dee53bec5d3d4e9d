import { once } from 'node:events';
import { gzipSync } from 'node:zlib';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AnswerPacer } from '../../src/gateway/server/answer-pacer.ts';
import { groupKey } from '../../src/http/open-requests.ts';
import { startSite } from '../support/gateway.ts';
import { said } from '../support/mcp.ts';
import { connectJobs, startJobServer, startJobs } from '../support/mcp-jobs.ts';

const eventually = (read) => expect.poll(read, { timeout: 10_000 });
const policy = { user: [{ concurrent: 4 }] };
const JSON_TYPE = { 'content-type': 'application/json' };
const STREAMABLE = { accept: 'application/json, text/event-stream' };
const tool = (id) => ({ jsonrpc: '2.0', id, method: 'tools/call', params: { name: 'call' } });
const ping = (id) => ({ jsonrpc: '2.0', id, method: 'ping' });
const cancel = (requestId) => ({ jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId } });

/** `post` sends a message as no official client would. */
async function setUp(way, options?) {
  const site = await startJobs('the gateway', way, options);
  async function post(path, message, { agent = 'a1', signal, ...headers } = {}) {
    const authorization = await site.bearer(agent);
    const init = { method: 'POST', body: JSON.stringify(message), signal };
    return fetch(new URL(path, site.origin), { ...init, headers: { ...JSON_TYPE, authorization, ...headers } });
  }
  return { ...site, post };
}

async function setUpOldSse() {
  const site = await setUp('v1 calls on the old SSE');
  await site.connect();
  return { ...site, endpoint: site.seen.at(-1).url };
}

async function setUpSession() {
  const site = await setUp('v1 calls');
  const { transport } = await site.connect();
  return { ...site, session: { ...STREAMABLE, 'mcp-session-id': transport.sessionId } };
}

test('a call on the old SSE takes a slot with no MCP header, however its URL is written', async () => {
  const { post, endpoint, jobs } = await setUpOldSse();
  const paths = [endpoint, endpoint.replace('?', '?a=b&').replaceAll('-', '%2d'), endpoint];
  const statuses = [];
  for (const [id, path] of paths.entries()) statuses.push((await post(path, tool(id + 10))).status);
  expect([statuses, jobs.length]).toEqual([[202, 202, 429], 2]);
});

test("neither a ping with its id, nor another agent's cancellation, frees a call's slot", async () => {
  const { post, endpoint, used } = await setUpOldSse();
  await post(endpoint, tool(7));
  expect((await post(endpoint, ping(7))).status).toBe(400);
  expect((await post(endpoint, ping(7), { agent: 'a2' })).status).toBe(400);
  expect((await post(endpoint, ping('7'))).status).toBe(202);
  expect((await post(endpoint, cancel(7), { agent: 'a2' })).status).toBe(202);
  expect(await used()).toBe(1);
});

test('a request that names two sessions is refused', async () => {
  const { post, endpoint, jobs } = await setUpOldSse();
  expect([(await post(endpoint, tool(7), { 'mcp-session-id': 's' })).status, jobs]).toEqual([400, []]);
});

test('a batch with one id twice is refused, and leaves that id free', async () => {
  const { post, session } = await setUpSession();
  expect((await post('/mcp', [tool(7), ping(7)], session)).status).toBe(400);
  expect((await post('/mcp', ping(7), session)).status).toBe(200);
});

test('a cancellation that the server refuses or ignores frees no slot', async () => {
  const { post, session, used, jobs } = await setUpSession();
  await post('/mcp', tool(0), session);
  await post('/mcp', tool(7), session);
  expect((await post('/mcp', cancel(0), session)).status).toBe(202);
  expect((await post('/mcp', cancel(7), { ...session, accept: 'text/plain' })).status).toBe(406);
  expect([await used(), jobs.map(({ signal }) => signal.aborted)]).toEqual([2, [false, false]]);
});

test('a cancellation in a made-up session stops the work whose slot it frees', async () => {
  const { post, used, jobs } = await setUp('v2 calls');
  const session = { ...STREAMABLE, 'mcp-session-id': 'made-up' };
  post('/mcp', tool(7), session).catch(() => {});
  await eventually(() => jobs.length).toBe(1);
  await post('/mcp', cancel(7), session);
  await eventually(async () => [await used(), jobs[0].signal.aborted]).toEqual([0, true]);
});

test('a call whose client has hung up gives up its slot when it ends', async () => {
  const { post, session, used, jobs } = await setUpSession();
  const abort = new AbortController();
  await post('/mcp', tool(7), { ...session, signal: abort.signal });
  abort.abort();
  await post('/mcp', ping(8), session);
  expect(await used()).toBe(1);
  await jobs[0].finish();
  await eventually(used).toBe(0);
});

test('a pause breaks off a call whose client has hung up', async () => {
  const { post, used, jobs, quotas } = await setUp('v2 calls');
  const abort = new AbortController();
  post('/mcp', tool(7), { ...STREAMABLE, signal: abort.signal }).catch(() => {});
  await eventually(() => jobs.length).toBe(1);
  abort.abort();
  await post('/mcp', ping(8), STREAMABLE);
  expect([await used(), jobs[0].signal.aborted]).toEqual([1, false]);
  await quotas.pause({ user: 'u1', agent: 'a1' });
  await eventually(async () => [await used(), jobs[0].signal.aborted]).toEqual([0, true]);
});

test.each(['v2 calls', 'v2 tasks'])('in revision 2026-07-28, a client of %s cancels by hanging up', async (way) => {
  const { connect, used, jobs } = await setUp(way);
  const abort = new AbortController();
  (await connect()).client.callTool({ name: 'call' }, { signal: abort.signal }).catch(() => {});
  await eventually(() => jobs.length).toBe(1);
  abort.abort();
  await eventually(async () => [await used(), jobs[0].signal.aborted]).toEqual([0, true]);
});

test('a call whose stream the server closes keeps its slot until its result comes on the resumed one', async () => {
  const { connect, used, jobs, seen } = await setUp('v1 calls to resume');
  const result = (await connect()).begin();
  await eventually(() => jobs.length).toBe(1);
  jobs[0].context.closeSSEStream();
  await eventually(() => seen.some(({ headers }) => headers['last-event-id'])).toBe(true);
  expect(await used()).toBe(1);
  await jobs[0].finish();
  expect([await result, await used()]).toEqual([said('done'), 0]);
});

test.each(['v1 tasks in JSON', 'v2 tasks'])('%s give up their slots though no poll of theirs passes', async (way) => {
  const server = await startJobServer(way);
  const site = await startSite({ upstream: server.origin, policy, mcp: {} });
  const { begin } = await connectJobs(way, site.gateway.url, site.authorization);
  await begin();
  const requests = server.seen.length;
  await eventually(() => server.seen.length).toBeGreaterThan(requests + 1);
  expect(await site.used()).toEqual([1]);
  await server.finishQuietly();
  await eventually(site.used).toEqual([0]);
});

test('a client cannot hide its task by asking for compression, and its cost counts at once', async () => {
  const config = { policy: { user: [{ concurrent: 4 }, { limit: 1000, per: '1h', unit: 'tokens' }] } };
  const { call, used } = await startSite({ ...config, mcp: { cost: { tokens: 10 } } }, (request, response) => {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 7, result: { task: { taskId: 't', status: 'working' } } });
    const gzip = request.headers['accept-encoding'].includes('gzip');
    response.writeHead(200, {
      ...JSON_TYPE,
      'grantquota-cost': 'tokens=70',
      ...(gzip && { 'content-encoding': 'gzip' }),
    });
    response.end(gzip ? gzipSync(body) : body);
  });
  const body = JSON.stringify({ ...tool(7), params: { name: 'task', task: {} } });
  await call('/mcp', { method: 'POST', headers: { ...JSON_TYPE, 'accept-encoding': 'gzip' }, body });
  expect(await used()).toEqual([1, 70]);
});

test('a task that never reached the upstream keeps no slot', async () => {
  const { call, used, upstream } = await startSite({ policy, mcp: {} });
  await once(upstream.close(), 'close');
  const body = JSON.stringify({ ...tool(7), params: { name: 'task', task: {} } });
  expect([(await call('/mcp', { method: 'POST', headers: JSON_TYPE, body })).status, await used()]).toEqual([502, [0]]);
});

test('calls that a client cancels in its session do not stay open and use up maxOpen', async () => {
  const { origin, jobs } = await startJobServer('v1 calls');
  const { gateway, authorization } = await startSite({ upstream: origin, policy, mcp: {}, maxOpen: 8 });
  const { client, begin } = await connectJobs('v1 calls', gateway.url, authorization);
  const errors = [];
  client.onerror = (error) => errors.push(error);
  for (let call = 0; call < 12; call++) {
    const abort = new AbortController();
    begin({ signal: abort.signal }).catch(() => {});
    await eventually(() => jobs.length).toBe(call + 1);
    await client.ping();
    abort.abort();
    await eventually(() => jobs[call].signal.aborted).toBe(true);
    await client.ping();
  }
  expect(errors).toEqual([]);
});

test('shadow mode passes a request that names two sessions whole, unless its agent is paused', async () => {
  const { post, connect, seen, quotas, jobs } = await setUp('v1 calls on the old SSE', {
    policy: { ...policy, shadow: true },
  });
  await connect();
  const endpoint = seen.at(-1).url;
  const send = async (id) => (await post(endpoint, tool(id), { 'mcp-session-id': 's' })).status;
  expect(await send(7)).toBe(202);
  await eventually(() => jobs.length).toBe(1);
  await quotas.pause({ user: 'u1', agent: 'a1' });
  expect(await send(8)).toBe(403);
});

test('a caller that keeps being refused for tasks.max is slowed down like any other', async () => {
  const { connect } = await setUp('v1 tasks', { tasks: { max: 1 } });
  const { begin } = await connect();
  await begin();
  const delayMs = vi.spyOn(AnswerPacer.prototype, 'delayMs');
  onTestFinished(() => delayMs.mockRestore());
  await expect(begin()).rejects.toThrow('too many tasks');
  expect(delayMs).toHaveBeenCalledWith(groupKey({ user: 'u1', agent: 'a1' }), expect.any(Number));
});
