import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { startSite } from '../support/gateway.ts';

const origin = 'https://app.example.com';
const manual = () => {};

test.for([
  ['hangs up', 502, (request) => request.socket.destroy()],
  ['does not speak HTTP', 502, (request) => request.socket.end('hello\r\n\r\n')],
  ['never answers', 504, manual],
])('an upstream that %s gives a %i problem that follows cors', async ([, status, handler]) => {
  const site = await startSite({ cors: { origins: [origin] }, timeouts: { response: '500ms' } }, handler);
  const reply = await site.call('/?key=secret', { headers: { origin } });
  expect([reply.status, JSON.parse(reply.body).status]).toEqual([status, status]);
  expect(reply.headers).toMatchObject({
    'content-type': 'application/problem+json',
    'access-control-allow-origin': origin,
    'x-ratelimit-remaining': '49',
  });
  expect(site.logs).toHaveLength(1);
  expect(site.logs[0]).not.toMatch(/secret|Bearer/);
});

test('a client can finish a large upload to a stopped upstream, and gets 502', async () => {
  const { upstream, open } = await startSite();
  upstream.close();
  const outgoing = open('/', { method: 'POST' }).end(Buffer.alloc(32 << 20));
  const [[response]] = await Promise.all([once(outgoing, 'response'), once(outgoing, 'finish')]);
  expect(response.statusCode).toBe(502);
});

test('an answer given before the upload ends reaches the client', async () => {
  const { open } = await startSite({}, (_, response) => response.writeHead(413).end('too large'));
  const outgoing = open('/', { method: 'POST' });
  outgoing.write('start');
  const [response] = await once(outgoing, 'response');
  outgoing.end();
  expect([response.statusCode, await text(response)]).toEqual([413, 'too large']);
});

test('a response that the upstream cuts short is cut short for the client', async () => {
  const { stream, seen } = await startSite({}, (_, response) => response.write('half'));
  const response = await stream();
  seen[0].socket.destroy();
  await expect(text(response)).rejects.toThrow('aborted');
});

test('a transfer coding that would be lost is refused', async () => {
  const { call } = await startSite();
  const headers = { 'transfer-encoding': 'gzip, chunked' };
  expect((await call('/', { method: 'POST', headers, body: 'x' })).status).toBe(501);
});

test('closing lets calls in flight finish, without waiting for idle connections', async () => {
  const { gateway, upstream, call, stream, exchange } = await startSite({ timeouts: { drain: '1h' } }, manual);
  const waiting = call();
  const [, unanswered] = await once(upstream, 'request');
  const opening = stream();
  const [, begun] = await once(upstream, 'request');
  begun.write('one');
  const reading = await opening;
  await call('/_quota/health');

  const closing = gateway.close();
  await expect(exchange('GET / HTTP/1.1\r\n\r\n')).rejects.toThrow('ECONNREFUSED');
  unanswered.end('done');
  begun.end('two');
  expect(await waiting).toMatchObject({ body: 'done', headers: { connection: 'close' } });
  expect(await text(reading)).toBe('onetwo');
  await closing;
  await expect(gateway.quotas.usage({ user: 'u1' })).rejects.toThrow('closed');
});

test('closing cuts a stream that outlasts the deadline', async () => {
  const { gateway, stream } = await startSite({}, (_, response) => response.write('for ever'));
  const cut = expect(text(await stream())).rejects.toThrow('aborted');
  await gateway.close();
  await cut;
});
