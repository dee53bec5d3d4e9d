import { expect, test, vi } from 'vitest';
import { startSite } from '../support/gateway.ts';
import { connectMcp, said, startMcpServer } from '../support/mcp.ts';

async function setUp(sdk, user) {
  const server = await startMcpServer(sdk);
  const mcp = { tools: { deep_search: { cost: 10 } } };
  const site = await startSite({ upstream: server.origin, mcp, policy: { user } });
  const headers = { 'content-type': 'application/json', accept: 'application/json, text/event-stream' };
  const call = (name, id) => ({ jsonrpc: '2.0', id, method: 'tools/call', params: { name } });
  const batch = (path, names) => site.call(path, { method: 'POST', headers, body: JSON.stringify(names.map(call)) });
  return { ...site, server, batch };
}

test('a tool costs the same at any path that the server answers', async () => {
  const { batch, server, used } = await setUp('v2', [{ limit: 100, per: '1h' }]);
  await batch('/other', ['deep_search', 'deep_search']);
  expect([server.calls.length, await used()]).toEqual([2, [20]]);
});

test('each call of a batch takes a slot', async () => {
  const { batch, server, used } = await setUp('v2', [{ concurrent: 4 }]);
  expect((await batch('/mcp', ['echo', 'echo', 'echo'])).status).toBe(429);
  const running = batch('/mcp', ['slow', 'slow']);
  await vi.waitFor(() => expect(server.calls).toEqual(['slow', 'slow']), 5000);
  expect(await used()).toEqual([2]);
  server.finish();
  await running;
  await vi.waitFor(async () => expect(await used()).toEqual([0]), 5000);
});

test.each(['v1', 'v2'])('a call that a %s client cancels in a session gives up its slot', async (kind) => {
  const { gateway, authorization, used } = await setUp('v1', [{ concurrent: 2 }]);
  const { call } = await connectMcp(kind, `${gateway.url}/mcp`, authorization.slice('Bearer '.length));
  const abort = new AbortController();
  await new Promise((onprogress) => call('slow', { onprogress, signal: abort.signal }).catch(() => {}));
  expect(await used()).toEqual([1]);
  abort.abort();
  await vi.waitFor(async () => expect(await used()).toEqual([0]), 5000);
  expect(await call('echo')).toMatchObject(said('echo ran'));
});
