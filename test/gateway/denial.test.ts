import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';

const user = [{ limit: 100, per: '1h' }];
const acme = (access: string) => ({ acme: { clients: ['a1', 'robot'], access } });
const LISTED = { user, operators: acme('allow') };

test.for([
  ['a listed operator', LISTED, { operators: acme('deny') }, ['a1', 'robot']],
  ['an operator that was not listed before', { user }, { operators: acme('deny') }, ['a1', 'robot']],
  ['the unverified', LISTED, { ...LISTED, unverified: { access: 'deny' } }, ['a2']],
  ['all but a newly listed operator', { user }, { ...LISTED, unverified: { access: 'deny' } }, ['a2']],
  ['an operator in shadow mode', LISTED, { operators: acme('deny'), shadow: true }, []],
  [
    'an operator by ending shadow mode',
    { user, operators: acme('deny'), shadow: true },
    { operators: acme('deny') },
    ['a1', 'robot'],
  ],
])('a reload that denies %s cuts those streams and no others', async ([, before, after, cut]) => {
  const held = [];
  const { stream, bearer, reload } = await startSite({ policy: before }, (_, response) => {
    held.push(response);
    response.flushHeaders();
  });
  const clients = ['a1', 'a2', 'robot', 'web-app'];
  const endings = [];
  for (const client of clients) {
    const authorization = await bearer(client, client === 'robot' ? 'robot' : 'u1');
    const response = await stream('/', { headers: { authorization } });
    endings.push(text(response).catch(() => 'cut'));
  }
  expect(await reload({ policy: { user, ...after } })).toBe(true);
  for (const response of held) response.end('whole');
  expect(await Promise.all(endings)).toEqual(clients.map((client) => (cut.includes(client) ? 'cut' : 'whole')));
});

test("a reload that denies an operator closes its agent's WebSocket", async () => {
  const { upstream, port, authorization, reload } = await startSite({ policy: LISTED });
  new WebSocketServer({ server: upstream });
  const socket = new WebSocket(`ws://127.0.0.1:${port}`, { headers: { authorization } });
  await once(socket, 'open');
  const [[code]] = await Promise.all([once(socket, 'close'), reload({ policy: { user, operators: acme('deny') } })]);
  expect(code).toBe(1006);
});

test('a fetch handler whose operator is denied before it answers gives 403, with that reason', async () => {
  const quotas = createQuotas({ policy: LISTED });
  const handler = withQuotas({ quotas, caller: () => ({ user: 'u1', agent: 'x', operator: 'acme' }) }, async () => {
    quotas.setPolicy({ user, operators: acme('deny') });
    return new Response('late');
  });
  const response = await handler(new Request('http://localhost/'));
  expect([response.status, (await response.json()).reason]).toEqual([403, 'denied']);
});

test.for([
  ['denies it', { operators: acme('deny') }, 'cut'],
  ['denies all others', { ...LISTED, unverified: { access: 'deny' } }, 'whole'],
])("a reload that first lists an actor's client and %s goes by that client", async ([, after, ending]) => {
  const held = [];
  const { stream, issuer, reload } = await startSite({ policy: { user } }, (_, response) => {
    held.push(response);
    response.flushHeaders();
  });
  const token = await issuer.sign({ sub: 'u1', client_id: 'a1', act: { sub: 'bot' } });
  const body = text(await stream('/', { headers: { authorization: `Bearer ${token}` } })).catch(() => 'cut');
  await reload({ policy: { user, ...after } });
  held[0].end('whole');
  expect(await body).toBe(ending);
});
