import { once } from 'node:events';
import { expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { startSite } from '../support/gateway.ts';

const handshake = (authorization: string) =>
  `GET / HTTP/1.1\r\nhost: a\r\nauthorization: ${authorization}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n`;

async function startEcho(config = {}) {
  const site = await startSite(config);
  const server = new WebSocketServer({ server: site.upstream });
  server.on('connection', (socket) => socket.on('message', (data) => socket.send(data)));
  const dial = (authorization = site.authorization) =>
    new WebSocket(`ws://127.0.0.1:${site.port}/chat`, ['chat'], { headers: { authorization } });
  return { ...site, server, dial };
}

test('a WebSocket carries messages both ways, and its close code', async () => {
  const { server, dial } = await startEcho();
  const client = dial();
  const [[far, request], [response]] = await Promise.all([once(server, 'connection'), once(client, 'upgrade')]);
  expect(request.headers['grantquota-agent']).toBe('a1');
  expect(response.headers['x-ratelimit-remaining']).toBe('49');
  expect(client.protocol).toBe('chat');
  const message = Buffer.alloc(4 << 20, 'abc');
  client.send(message);
  expect((await once(client, 'message'))[0].equals(message)).toBe(true);
  far.close(4000);
  expect((await once(client, 'close'))[0]).toBe(4000);
});

test('a handshake needs a token and quota', async () => {
  const { server, dial } = await startEcho({ policy: { user: [{ limit: 2, per: '1h' }] } });
  await expect(once(dial(''), 'open')).rejects.toThrow('401');
  await once(dial(), 'open');
  await expect(once(dial(), 'open')).rejects.toThrow('429');
  expect(server.clients.size).toBe(1);
});

test.for(['client', 'upstream', 'gateway'])('both ends close when the %s goes', async (who) => {
  const { server, dial, gateway } = await startEcho();
  const client = dial();
  const [[far]] = await Promise.all([once(server, 'connection'), once(client, 'open')]);
  const closed = Promise.all([once(client, 'close'), once(far, 'close')]);
  if (who === 'gateway') await gateway.close();
  else (who === 'client' ? client : far).terminate();
  expect((await closed).map(([code]) => code)).toEqual([1006, 1006]);
});

test('a declined handshake ends the connection, and what followed it goes nowhere', async () => {
  const body = 'x'.repeat(1 << 20);
  const { exchange, seen, authorization } = await startSite({}, (_, response) => response.end(body));
  const reply = await exchange(`${handshake(authorization)}GET /uncounted HTTP/1.1\r\nhost: a\r\n\r\n`);
  expect(reply).toMatch(/^HTTP\/1.1 200/);
  expect(reply.endsWith(`\r\n\r\n${body}`)).toBe(true);
  expect(seen.map(({ url }) => url)).toEqual(['/']);
});

test('an upstream that switches to another protocol gives 502', async () => {
  const { exchange, upstream, authorization } = await startSite();
  upstream.on('upgrade', (_, socket) => socket.end('HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n'));
  expect(await exchange(handshake(authorization))).toMatch(/^HTTP\/1.1 502/);
});

test.for(['h2c', 'websocket, h2c', 'websocket'])('a POST that offers %s is an ordinary call', async (upgrade) => {
  const { call, seen } = await startSite();
  const headers = { connection: 'Upgrade, HTTP2-Settings', upgrade, 'http2-settings': 'AAMAAABk' };
  for (const remaining of ['49', '48']) {
    const reply = await call('/', { method: 'POST', headers, body: 'hello' });
    expect(reply).toMatchObject({ status: 200, body: 'hello', headers: { 'x-ratelimit-remaining': remaining } });
  }
  expect(seen[0].rawHeaders.join()).not.toMatch(/upgrade|http2/i);
});

test('CONNECT, and a handshake behind an unanswered request, only close their connection', async () => {
  const { exchange, call, authorization, port } = await startSite();
  expect(await exchange(`CONNECT 127.0.0.1:${port} HTTP/1.1\r\nhost: a\r\n\r\n`)).toBe('');
  expect(await exchange(`GET / HTTP/1.1\r\nhost: a\r\n\r\n${handshake(authorization)}`)).not.toContain('101');
  expect((await call()).status).toBe(200);
});
