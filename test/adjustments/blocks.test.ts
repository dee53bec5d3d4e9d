import { once } from 'node:events';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/index.ts';
import { guardMcp } from '../../src/mcp/index.ts';
import { send, startChecker } from '../forward-auth/site.ts';
import { open } from '../settings/databases.ts';
import { scratchFolder } from '../support/files.ts';
import { startSite } from '../support/gateway.ts';
import { CLIENTS, connectMcp, SERVERS, startMcpServer } from '../support/mcp.ts';

const user = [{ limit: 100, per: '1h' }];
const policy = { user, operators: { bots: { clients: ['listed'] } } };

const CALLERS = {
  person: { user: 'Ann@Example.com', person: true },
  personInAcme: { user: 'ann@example.com', tenant: 'acme', person: true },
  agent: { user: 'ann@example.com', agent: 'bad' },
  agentInAcme: { user: 'bob', tenant: 'ACME', agent: 'BAD' },
  actorOfGoodClient: { user: 'bob', agent: 'helper', client: 'good' },
  actor: { user: 'bob', agent: 'helper', client: 'bad' },
  machine: { user: 'bad', machine: true },
  machineWithClient: { user: 'job', tenant: 'acme', machine: true, client: 'bad' },
  namesake: { user: 'bad', person: true },
  listedAgent: { user: 'bob', agent: 'listed' },
  listedMachine: { user: 'listed', machine: true },
  verifiedAgent: { user: 'bob', agent: '(signed:bots)', operator: 'Bots' },
};

test.for([
  [{ agent: 'Bad' }, 'grant', ['agent', 'agentInAcme', 'actor', 'machine', 'machineWithClient']],
  [{ operator: 'BOTS' }, 'operator', ['listedAgent', 'listedMachine', 'verifiedAgent']],
  [{ user: 'ANN@example.com' }, 'user', ['person', 'personInAcme', 'agent']],
  [{ user: 'ann@example.com', tenant: 'acme' }, 'user', ['personInAcme']],
  [{ user: 'bad', machine: true }, 'user', ['machine']],
  [{ tenant: 'acme' }, 'tenant', ['personInAcme', 'agentInAcme', 'machineWithClient']],
])('a block of %j refuses and cuts off just those callers, in shadow mode too', async ([target, scope, expected]) => {
  for (const shadow of [false, true]) {
    const quotas = createQuotas({ policy: { ...policy, shadow } });
    const cut = [];
    for (const [name, caller] of Object.entries(CALLERS)) quotas.onPause(caller, (why) => cut.push([name, why]));
    async function refused() {
      const decisions = await Promise.all(Object.values(CALLERS).map((caller) => quotas.charge(caller, { cost: 0 })));
      return Object.keys(CALLERS).flatMap((name, i) => (decisions[i].allowed ? [] : [[name, decisions[i]]]));
    }
    await quotas.block({ user: 'somebody else' });
    expect(await refused()).toEqual([]);
    await quotas.block(target);
    expect(await refused()).toMatchObject(expected.map((name) => [name, { reason: 'denied', scope, blocked: true }]));
    expect(cut.sort()).toEqual(expected.map((name) => [name, 'denied']).sort());
    await quotas.unblock(target);
    expect(await refused()).toEqual([]);
  }
});

test('usage shows the block of a user, and which agents a block bars', async () => {
  const quotas = createQuotas({ policy });
  for (const agent of ['bad', 'good', 'listed']) await quotas.charge({ user: 'bob', agent });
  const barred = async () => (await quotas.usage({ user: 'bob' })).grants.map((grant) => grant.barred);
  await quotas.block({ agent: 'bad' });
  await quotas.block({ operator: 'bots' });
  expect(await barred()).toEqual(['denied', undefined, 'denied']);
  await quotas.block({ user: 'bob' }, { by: 'sam' });
  expect(await barred()).toEqual(['denied', 'denied', 'denied']);
  expect((await quotas.usage({ user: 'bob' })).block).toMatchObject({ target: { user: 'bob' }, by: 'sam' });
});

test.for([
  [{ agent: 'a' }, 'This service has blocked this client.'],
  [{ user: 'u' }, "This service has blocked this user's account."],
  [{ tenant: 't' }, "This service has blocked the user's organisation."],
  [{ operator: 'bots' }, "This service does not accept this agent's operator."],
])('the refusal for a block of %j says what is blocked', async ([target, words]) => {
  const quotas = createQuotas({ policy });
  const caller = () => ({ user: 'u', tenant: 't', agent: 'a', operator: 'bots' });
  const handler = withQuotas({ quotas, caller }, () => new Response('ok'));
  await quotas.block(target);
  const response = await handler(new Request('http://localhost/'));
  expect(await response.json()).toMatchObject({ status: 403, reason: 'denied', detail: `${words} Do not retry.` });
});

test("a block from another process cuts the person's streams and WebSockets at a gateway in shadow mode", async () => {
  const url = join(scratchFolder(), 'settings.db');
  const held = [];
  const config = { settings: url, policy: { user, shadow: true }, routes: [{ match: '/free', cost: 0 }] };
  const { stream, call, bearer, upstream, port } = await startSite(config, (_, response) => {
    held.push(response);
    response.flushHeaders();
  });
  new WebSocketServer({ server: upstream });
  const headers = { authorization: await bearer('web-app') };
  const endings = [];
  for (const authorization of [headers.authorization, await bearer('a1'), await bearer('web-app', 'u2')]) {
    endings.push(text(await stream('/', { headers: { authorization } })).catch(() => 'cut'));
  }
  const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers });
  await once(socket, 'open');

  await Promise.all([once(socket, 'close'), (await open(url)).block({ user: 'u1' })]);
  for (const response of held) response.end('whole');
  expect(await Promise.all(endings)).toEqual(['cut', 'cut', 'whole']);
  for (const path of ['/', '/free', '/%zz/../x']) expect((await call(path, { headers })).status).toBe(403);
});

test("forward-auth refuses a blocked tenant's person", async () => {
  const { gateway, as, close } = await startChecker('traefik');
  onTestFinished(close);
  const headers = { ...(await as('u1', 'web-app', { org: 't' })), 'x-forwarded-method': 'GET', 'x-forwarded-uri': '/' };
  const status = async () => (await send(gateway.url, '/_quota/check', { headers })).status;
  expect(await status()).toBeLessThan(300);
  await gateway.quotas.block({ tenant: 't' });
  expect(await status()).toBe(403);
});

test("a block aborts the person's MCP tool, tells the client why, and refuses free messages", async () => {
  const quotas = createQuotas({ policy });
  const work = vi.fn(() => new Promise(() => {}));
  const server = await startMcpServer(SERVERS[0], (made) => {
    guardMcp(made, { quotas, caller: () => ({ user: 'u1', person: true }) });
    made.registerTool('work', {}, work);
  });
  const { call, client } = await connectMcp(CLIENTS[0], server.url, 'token');
  const outcome = call('work').catch((error) => error);
  await vi.waitFor(() => expect(work).toHaveBeenCalled(), 10_000);
  await quotas.block({ user: 'u1' });
  const refusal = { code: 403, message: expect.stringContaining("blocked this user's account") };
  expect(await outcome).toMatchObject(refusal);
  await expect(client.listTools()).rejects.toMatchObject(refusal);
});
