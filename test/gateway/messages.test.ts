import { once } from 'node:events';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Sender, WebSocket, WebSocketServer } from 'ws';
import { withQuotas } from '../../src/adapters/fetch.ts';
import { FrameGate } from '../../src/gateway/websocket/frames.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';

const user = [{ limit: 100, per: '1h' }];
const FIVE_MESSAGES = { policy: { user, overhead: { limit: 5, per: '1h' } } };

const frame = (payload, options = {}) =>
  Buffer.concat(Sender.frame(Buffer.from(payload), { fin: true, opcode: 1, mask: true, ...options }));

/** The upstream echoes messages, and lists them in `received`. */
async function setUp(config = {}, options = {}) {
  const site = await startSite(config);
  const received = [];
  const server = new WebSocketServer({ server: site.upstream, ...options });
  server.on('connection', (socket) =>
    socket.on('message', (data) => {
      received.push(String(data));
      socket.send(data);
    }),
  );

  async function dial(path = '/live', authorization = site.authorization) {
    const socket = new WebSocket(`ws://127.0.0.1:${site.port}${path}`, { headers: { authorization } });
    const echoes = [];
    socket.on('message', (data) => echoes.push(String(data)));
    const closed = once(socket, 'close').then(([code, reason]) => [code, String(reason)]);
    await once(socket, 'open');
    const send = (count, text = '') => {
      for (let index = 0; index < count; index++) socket.send(`${text}${index}`);
    };
    return { socket, echoes, closed, send };
  }
  return { ...site, server, received, dial };
}

test("an agent's messages stop at the overhead limit, and both ends are told the wait", async () => {
  const { dial, received, server, used } = await setUp();
  const { send, closed, echoes } = await dial();
  const farClosed = once([...server.clients][0], 'close');
  send(1000);
  expect(await closed).toEqual([1008, expect.stringMatching(/^Too many messages\. Retry in \d+ seconds\.$/)]);
  expect((await farClosed)[0]).toBe(1008);
  expect([received.length, echoes.length, await used()]).toEqual([600, 600, [1]]);
});

test("messageCost spends the agent's share, over all of its sockets and spellings of the path", async () => {
  const { dial, received, used } = await setUp({ routes: [{ match: 'GET /live', messageCost: 4 }] });
  const [first, second] = [await dial(), await dial('/LIVE/')];
  first.send(10);
  await vi.waitFor(() => expect(first.echoes).toHaveLength(10), 10_000);
  second.send(10);
  await second.closed;
  expect([received.length, await used()]).toEqual([12, [50]]);
});

test.for([
  ["the person's messages", {}, 'web-app'],
  ['messages at a cost of 0', { routes: [{ match: 'GET /live', messageCost: 0 }] }, 'a1'],
  ['messages in shadow mode', { policy: { ...FIVE_MESSAGES.policy, shadow: true } }, 'a1'],
])('%s all pass', async ([, config, client]) => {
  const { dial, bearer } = await setUp({ ...FIVE_MESSAGES, ...config });
  const { send, echoes } = await dial('/live', await bearer(client));
  send(50);
  await vi.waitFor(() => expect(echoes).toHaveLength(50), 10_000);
});

test('a cost of 0 covers only its own spelling, and a machine is counted too', async () => {
  const { dial, received, bearer } = await setUp({
    ...FIVE_MESSAGES,
    routes: [{ match: 'GET /live', messageCost: 0 }],
  });
  const { send, closed } = await dial('/LIVE', await bearer('robot', 'robot'));
  send(50);
  expect([(await closed)[0], received.length]).toEqual([1008, 5]);
});

test.for([false, true])(
  'a message counts once, with fragments and pings (compressed: %s)',
  async (perMessageDeflate) => {
    const { dial, received } = await setUp(FIVE_MESSAGES, { perMessageDeflate });
    const { socket, closed } = await dial();
    expect(socket.extensions).toBe(perMessageDeflate ? 'permessage-deflate' : '');
    for (let message = 0; message < 8; message++) {
      socket.send('a'.repeat(70_000), { fin: false });
      socket.ping();
      for (let fragment = 0; fragment < 20; fragment++) socket.send('b', { fin: fragment === 19 });
    }
    expect((await closed)[0]).toBe(1008);
    await vi.waitFor(() => expect(received.map(({ length }) => length)).toEqual(Array(5).fill(70_020)), 10_000);
  },
);

test.for([
  ['pings', (socket) => socket.ping()],
  ['pongs', (socket) => socket.pong()],
  ['empty fragments', (socket) => socket.send('', { fin: false })],
])('a flood of %s closes the socket', async ([, sendOne]) => {
  const { socket, closed } = await (await setUp()).dial();
  for (let sent = 0; sent < 3000; sent++) sendOne(socket);
  expect((await closed)[0]).toBe(1008);
});

test('messages that come with the handshake are counted', async () => {
  const { port, authorization, received } = await setUp(FIVE_MESSAGES);
  const socket = connect(port, '127.0.0.1');
  const fields = `host: a\r\nauthorization: ${authorization}\r\nconnection: upgrade\r\nupgrade: websocket`;
  const key = `sec-websocket-version: 13\r\nsec-websocket-key: ${Buffer.alloc(16).toString('base64')}`;
  socket.write(
    Buffer.concat([Buffer.from(`GET / HTTP/1.1\r\n${fields}\r\n${key}\r\n\r\n`), ...Array(20).fill(frame('hi'))]),
  );
  expect(String(await buffer(socket))).toContain('Too many messages.');
  expect(received).toHaveLength(5);
});

test('the client gets the close even from an upstream that never answers it', async () => {
  const { dial, server } = await setUp(FIVE_MESSAGES);
  const { send, closed } = await dial();
  const [far] = server.clients;
  onTestFinished(() => far.terminate());
  far.pause();
  send(6);
  expect((await closed)[0]).toBe(1008);
});

test('a gate passes whole frames up to the first refusal, wherever the bytes are split', async () => {
  const frames = fc.array(fc.record({ length: fc.constantFrom(0, 1, 125, 126, 65_535, 65_536), mask: fc.boolean() }), {
    maxLength: 6,
  });
  const chunkSizes = fc.array(fc.integer({ min: 1, max: 15 }), { minLength: 1 });
  const property = fc.asyncProperty(frames, chunkSizes, fc.nat(6), async (shapes, sizes, admitted) => {
    const all = shapes.map(({ length, mask }) => frame(Buffer.alloc(length, 0x81), { mask }));
    const bytes = Buffer.concat(all);
    const chunks = [];
    // Long runs of payload go in one chunk, to keep the test quick.
    for (let at = 0, index = 0; at < bytes.length; index++) {
      const size = index % 40 === 39 ? 65_300 : sizes[index % sizes.length];
      chunks.push(bytes.subarray(at, at + size));
      at += size;
    }
    const lengths = [];
    const gate = new FrameGate(async ({ payloadBytes }) => lengths.push(payloadBytes) <= admitted);
    expect((await buffer(Readable.from(chunks).pipe(gate))).equals(Buffer.concat(all.slice(0, admitted)))).toBe(true);
    expect(lengths).toEqual(shapes.slice(0, admitted + 1).map(({ length }) => length));
  });
  await fc.assert(property, { seed: 7 });
});

test('a gate keeps no more of a message than its reader has room for', async () => {
  const gate = new FrameGate(() => true);
  const bytes = frame(Buffer.alloc(2 ** 24));
  let at = 0;
  for (; at < bytes.length && !gate.writableNeedDrain; at += 4096) {
    gate.write(bytes.subarray(at, at + 4096));
    await new Promise(setImmediate);
  }
  expect(at).toBeLessThan(2 ** 18);
  expect(gate.read().length).toBeGreaterThan(0);
});

test('messageCost is a fault where no message could be counted', async () => {
  const routes = [{ match: '/live', messageCost: 1 }];
  const options = { quotas: createQuotas({ policy: { user } }), caller: () => undefined, routes };
  expect(() => withQuotas(options, () => new Response())).toThrow(/messageCost.*only in a gateway/);
  const { reload, logs } = await startSite();
  for (const [changes, fault] of [
    [{ routes: [{ ...routes[0], access: 'exempt' }] }, 'no effect on an exempt route'],
    [{ routes: [{ match: '/live', messageCost: { tokens: 1 } }] }, 'not a unit of the policy'],
    [
      { routes, upstream: undefined, forwardAuth: { proxy: 'nginx' }, trustedProxies: ['127.0.0.1'] },
      'only in a gateway',
    ],
  ]) {
    expect([await reload(changes), logs.at(-1)]).toEqual([false, expect.stringContaining(fault)]);
  }
});
