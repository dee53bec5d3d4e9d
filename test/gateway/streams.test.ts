import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { startSite } from '../support/gateway.ts';

const MIB = 1 << 20;
const manual = () => {};

/**
 * Writes until the stream takes no more, or 128 MiB have gone in, and gives the number of bytes. No event says that a
 * stream has stalled. It is taken to have if the gateway answers 50 other requests while a write is still waiting.
 */
async function fill(stream: Writable, call: (path: string) => Promise<unknown>) {
  const chunk = Buffer.alloc(MIB);
  let bytes = 0;
  let stalled: boolean;
  do {
    stream.write(chunk);
    bytes += MIB;
    stalled = true;
    stream.once('drain', () => {
      stalled = false;
    });
    for (let answers = 0; stalled && answers < 50; answers++) await call('/_quota/health');
  } while (bytes < 128 * MIB && !stalled);
  return bytes;
}

test('headers and each event arrive before the upstream sends the next', async () => {
  const { upstream, stream } = await startSite({}, manual);
  const opening = stream();
  const [, source] = await once(upstream, 'request');
  source.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
  const events = (await opening).setEncoding('utf8');
  for (const event of [1, 2, 3, 4].map((n) => `data: ${n}\n\n`)) {
    source.write(event);
    expect(await once(events, 'data')).toEqual([event]);
  }
});

test('the bytes of a head that goes out alone, and of a body that goes out with its head, stay as sent', async () => {
  const name = Buffer.from('日本.txt').toString('latin1');
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  const { upstream, stream } = await startSite({}, manual);
  for (const first of [Buffer.alloc(0), bytes]) {
    const opening = stream();
    const [, source] = await once(upstream, 'request');
    source.writeHead(200, { 'x-file': name }).write(first);
    const response = await opening;
    source.end(bytes);
    expect(response.headers['x-file']).toBe(name);
    expect(await buffer(response)).toEqual(Buffer.concat([first, bytes]));
  }
});

test('a response that breaks in the packet of its head reaches the client as begun, and then broken', async () => {
  const { exchange, authorization } = await startSite({}, ({ socket }) =>
    socket.write('HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\nnot a size\r\n'),
  );
  const answer = await exchange(`GET / HTTP/1.1\r\nHost: a\r\nAuthorization: ${authorization}\r\n\r\n`);
  expect(answer).toMatch(/^HTTP\/1.1 200 OK.*\r\n2\r\nhi\r\n$/s);
});

test('a stream may stay quiet for longer than every timeout', async () => {
  const timeouts = { response: '500ms', upload: '500ms' };
  const { upstream, stream, call } = await startSite({ timeouts }, manual);
  const opening = stream();
  const [, source] = await once(upstream, 'request');
  source.flushHeaders();
  const quiet = await opening;
  // The timers belong to undici and Node, and cannot be moved. Once a later call has timed out, their time has passed.
  expect((await call()).status).toBe(504);
  source.end('late');
  expect(await text(quiet)).toBe('late');
});

test('a request body streams while its response does', async () => {
  const outgoing = (await startSite()).open('/', { method: 'POST' });
  outgoing.write('one');
  const [response] = await once(outgoing, 'response');
  expect(String(await once(response, 'data'))).toBe('one');
  outgoing.end('two');
  expect(await text(response)).toBe('two');
});

test.for([1, 8 * MIB])('a body of %i bytes arrives whole both ways', async (size) => {
  const body = randomBytes(size);
  const { stream, seen } = await startSite();
  expect((await buffer(await stream('/', { method: 'PUT', body }))).equals(body)).toBe(true);
  expect(seen[0].headers['content-length']).toBe(`${size}`);
});

test('a client that does not read holds the upstream back', async () => {
  const { upstream, stream, call } = await startSite({}, manual);
  const opening = stream();
  const [, source] = await once(upstream, 'request');
  const bytes = await fill(source, call);
  expect(bytes).toBeLessThan(64 * MIB);
  source.end();
  expect((await buffer(await opening)).length).toBe(bytes);
});

test('an upstream that does not read holds the client back', async () => {
  const { upstream, open, call } = await startSite({}, manual);
  const outgoing = open('/', { method: 'POST' });
  const arriving = once(upstream, 'request');
  const bytes = await fill(outgoing, call);
  expect(bytes).toBeLessThan(64 * MIB);
  const [incoming, response] = await arriving;
  outgoing.end();
  expect((await buffer(incoming)).length).toBe(bytes);
  response.end();
  await once(outgoing, 'response');
});

test.for(['waiting', 'reading', 'uploading'])('a client that leaves while %s cancels the upstream', async (stage) => {
  const { upstream, open, logs } = await startSite({ timeouts: { report: '100ms' } }, manual);
  const outgoing = open('/', { method: 'POST' }).on('error', manual);
  outgoing[stage === 'uploading' ? 'write' : 'end']('x');
  const [, response] = await once(upstream, 'request');
  if (stage === 'reading') {
    response.write('x');
    await once(outgoing, 'response');
  }
  outgoing.destroy();
  await once(response, 'close');
  expect(logs).toEqual([]);
});

test('100 Continue is sent to a call that passes, and not to one that is refused', async () => {
  const { open, exchange } = await startSite();
  const outgoing = open('/', { method: 'POST', headers: { expect: '100-continue' } });
  await once(outgoing, 'continue');
  const [response] = await once(outgoing.end('body'), 'response');
  expect(await text(response)).toBe('body');
  const refused = await exchange('POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n');
  expect(refused).toMatch(/^HTTP\/1.1 401/);
});

test.for([
  ['HEAD', 200, '5'],
  ['GET', 204, undefined],
  ['GET', 304, '5'],
])('%s answered with %i has no body and keeps its length', async ([method, status, length]) => {
  const { call, logs } = await startSite({}, (_, response) => {
    response.writeEarlyHints({ link: '</a.css>; rel=preload' });
    response.writeHead(status, length ? { 'content-length': length } : {}).end();
  });
  for (const reply of [await call('/', { method }), await call('/', { method })]) {
    expect([reply.status, reply.headers['content-length'], reply.body]).toEqual([status, length, '']);
  }
  expect(logs).toEqual([]);
});

test('pipelined requests are each charged, and answered in order', async () => {
  const { exchange, authorization } = await startSite();
  const post = (body, more = '') =>
    `POST / HTTP/1.1\r\nhost: a\r\nauthorization: ${authorization}\r\n${more}content-length: 5\r\n\r\n${body}`;
  const replies = await exchange(post('first') + post('later', 'connection: close\r\n'));
  expect(replies).toMatch(/remaining: 49.*first.*remaining: 48.*later/s);
});
