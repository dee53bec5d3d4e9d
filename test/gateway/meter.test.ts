import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer, json, text } from 'node:stream/consumers';
import { brotliCompressSync, constants, createGzip, deflateSync, gzipSync } from 'node:zlib';
import OpenAI from 'openai';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scratchFolder } from '../support/files.ts';
import {
  ASK,
  answer,
  CHAT,
  DONE,
  event,
  JSON_TYPE,
  POST,
  SSE,
  startMetered,
  USAGE,
  WHOLE,
  words,
} from '../support/metered.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { startRelay } from '../support/relay.ts';

const BILL = [150, 700, 0];
const NOTHING = [0, 0, 0];

describe('a whole response', () => {
  test.for([
    ['identity', Buffer.from],
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('in %s arrives byte for byte, and is billed by then', async ([coding, compress]) => {
    const sent = compress(WHOLE);
    const site = await startMetered({}, (_, response) => {
      response.writeHead(200, { ...JSON_TYPE, 'content-encoding': coding, 'content-length': sent.length }).end(sent);
    });
    const response = await site.stream(CHAT, { ...POST, body: JSON.stringify(ASK) });
    expect(await buffer(response)).toEqual(sent);
    expect(response.headers['content-length']).toBe(String(sent.length));
    expect(await site.used()).toEqual(BILL);
  });

  test('that is megabytes of gzip reaches a slow client whole, and its usage is read', async () => {
    const sent = gzipSync(
      JSON.stringify({ choices: [{ message: { content: randomBytes(3 << 20).toString('hex') } }], usage: USAGE }),
    );
    const site = await startMetered({}, (_, response) => {
      response.writeHead(200, { ...JSON_TYPE, 'content-encoding': 'gzip' }).end(sent);
    });
    const chunks = [];
    for await (const chunk of await site.stream(CHAT, { ...POST, body: JSON.stringify(ASK) })) {
      chunks.push(chunk);
      await new Promise(setImmediate);
    }
    expect(Buffer.concat(chunks).equals(sent)).toBe(true);
    expect(await site.used()).toEqual(BILL);
  });

  test.for(['gzip', 'zstd'])('that cannot be decoded as %s is passed on, logged, and not free', async (coding) => {
    const site = await startMetered({}, (_, response) => {
      response.writeHead(200, { ...JSON_TYPE, 'content-encoding': coding, 'content-length': 7 }).end('garbage');
    });
    expect((await site.ask()).body).toBe('garbage');
    expect((await site.used())[0]).toBeGreaterThan(0);
    expect(site.logs.join()).toContain('could not be decompressed');
  });

  test.skipIf(!hasRedis)('is kept from its client until shared counters have its bill', async () => {
    const redis = await startRedis();
    const relay = await startRelay(redis.port);
    const site = await startMetered({ counters: { url: `redis://127.0.0.1:${relay.port}`, timeout: '10s' } });
    onTestFinished(() => Promise.all([relay.stop(), redis.stop()]));
    const { request, upstream } = await site.begin();
    let isWhole = false;
    const read = once(request, 'response').then(async ([response]) => (isWhole = !!(await buffer(response))));
    relay.delayRequests = true;
    const sent = gzipSync(WHOLE);
    upstream.writeHead(200, { ...JSON_TYPE, 'content-encoding': 'gzip', 'content-length': sent.length }).end(sent);
    await expect.poll(relay.isDelaying).toBe(true);
    await site.metrics();
    expect(isWhole).toBe(false);
    relay.delayRequests = false;
    await Promise.all([relay.deliver(), read]);
    expect(await site.used()).toEqual(BILL);
  });

  test("the upstream's own Grantquota-Cost wins in the units that it names", async () => {
    const site = await startMetered({}, (_, response) => {
      response.writeHead(200, { ...JSON_TYPE, 'grantquota-cost': 'tokens=9' }).end(WHOLE);
    });
    await site.ask();
    expect(await site.used()).toEqual([9, 700, 0]);
  });
});

describe('a stream', () => {
  const usageChunk = event({ choices: [], usage: USAGE });

  test.for(['identity', 'gzip'])('in %s loses only the usage that its client did not ask for', async (coding) => {
    let asked;
    const site = await startMetered({}, async (request, response) => {
      asked = await json(request);
      const body = words('Hi') + usageChunk + DONE;
      const sent = coding === 'gzip' ? gzipSync(body) : Buffer.from(body);
      response.writeHead(200, { ...SSE, 'content-encoding': coding, 'content-length': sent.length }).end(sent);
    });
    const { body, headers } = await site.ask({ stream: true }, { 'accept-encoding': 'gzip' });
    expect(asked.stream_options).toEqual({ include_usage: true });
    expect(site.seen[0].headers['accept-encoding']).toBe('identity');
    expect([body, headers['content-encoding']]).toEqual([words('Hi') + DONE, undefined]);
    expect(await site.used()).toEqual(BILL);
  });

  test('that is compressed is relayed as it comes, and pays for what came if it breaks off', async () => {
    const site = await startMetered();
    const { request, upstream } = await site.begin({ stream: true, stream_options: { include_usage: true } });
    const gzip = createGzip();
    gzip.pipe(upstream.writeHead(200, { ...SSE, 'content-encoding': 'gzip' }));
    gzip.write(words('word '.repeat(400)));
    gzip.flush();
    const [response] = await once(request, 'response');
    // The first chunk may be the gzip header alone.
    await new Promise((resolve) => response.on('data', (chunk) => chunk.length > 10 && resolve()));
    upstream.destroy();
    await once(response, 'error');
    expect((await site.used())[0]).toBeGreaterThan(300);
  });

  test('whose client leaves is cancelled, and pays for its input and what was sent', async () => {
    const site = await startMetered({ timeouts: { report: '20ms' } });
    const { request, upstream, hangUp } = await site.begin({ stream: true });
    upstream.writeHead(200, SSE).write(words('word '.repeat(400)));
    await once((await once(request, 'response'))[0], 'data');
    await Promise.all([once(upstream, 'close'), hangUp()]);
    await expect.poll(async () => (await site.used())[2]).toBe(0);
    const [tokens] = await site.used();
    expect(tokens).toBeGreaterThan(300);
    expect(tokens).toBeLessThan(1000);
  });

  test.for([
    ['hangs up', (request) => request.destroy()],
    ['sends bytes that are not HTTP', (request) => request.socket.write('?\r\n\r\n')],
  ])('whose client %s just before the usage pays in full', async ([, leave]) => {
    const site = await startMetered();
    const { request, upstream, hangUp } = await site.begin({ stream: true });
    upstream.writeHead(200, SSE).write(words('Hi'));
    await once((await once(request, 'response'))[0], 'data');
    await hangUp(() => leave(request));
    upstream.end(usageChunk + DONE);
    await expect.poll(site.used).toEqual(BILL);
  });

  test.for(['identity', 'gzip'])('in %s that shutdown cuts has paid after a restart', async (coding) => {
    const config = { settings: `${scratchFolder()}/quota.db`, timeouts: { drain: '1ms' } };
    const site = await startMetered(config);
    const { request, upstream } = await site.begin({ stream: true });
    const sent = words('word '.repeat(400));
    upstream.writeHead(200, { ...SSE, 'content-encoding': coding });
    upstream.write(coding === 'gzip' ? gzipSync(sent, { finishFlush: constants.Z_SYNC_FLUSH }) : sent);
    await once((await once(request, 'response'))[0], 'data');
    await site.gateway.close();
    const [tokens] = await (await startMetered(config)).used();
    expect(tokens).toBeGreaterThan(300);
    expect(tokens).toBeLessThan(1000);
  });

  test('that begins after its client has left is cancelled', async () => {
    const site = await startMetered({ timeouts: { report: '20ms' } });
    const { upstream, hangUp } = await site.begin({ stream: true });
    await hangUp();
    upstream.writeHead(200, SSE).write(words('Hi'));
    await once(upstream, 'close');
    await expect.poll(async () => (await site.used())[2]).toBe(0);
    expect((await site.used())[0]).toBeGreaterThan(0);
  });
});

describe('a call that gets no answer', () => {
  test.for([
    ['refuses it', (response) => response.writeHead(429, JSON_TYPE).end('{"error":{}}'), 429],
    ['fails', (response) => response.writeHead(500).end(), 500],
    ['hangs up', (response) => response.destroy(), 502],
  ])('costs no tokens if the provider %s', async ([, respond, status]) => {
    const site = await startMetered({}, (_, response) => respond(response));
    expect((await site.ask()).status).toBe(status);
    await expect.poll(site.used).toEqual(NOTHING);
  });

  test('costs no tokens if the provider is never reached', async () => {
    const site = await startMetered();
    site.upstream.close();
    expect((await site.ask()).status).toBe(502);
    await expect.poll(site.used).toEqual(NOTHING);
  });

  test('because its client left keeps its slot, and pays in full when the response comes', async () => {
    const site = await startMetered({ timeouts: { report: '1ms' } });
    const { upstream, hangUp } = await site.begin();
    await hangUp();
    // Some providers begin at once, and send white space until the model is done.
    upstream.writeHead(200, JSON_TYPE).write(' ');
    for (let i = 0; i < 5; i++) await site.metrics();
    expect((await site.used())[2]).toBe(1);
    upstream.end(WHOLE);
    await expect.poll(site.used).toEqual(BILL);
  });

  test.for([
    ['a pause', {}, ({ gateway }) => gateway.quotas.pause({ user: 'u1', agent: 'a1' })],
    ['the timeout', { response: '100ms' }, () => {}],
  ])('because of %s is cancelled, and pays for its input alone', async ([, timeouts, stop]) => {
    const site = await startMetered({ timeouts });
    const { upstream } = await site.begin();
    await Promise.all([once(upstream, 'close'), stop(site)]);
    await expect.poll(async () => (await site.used())[2]).toBe(0);
    const [tokens] = await site.used();
    expect(tokens).toBeGreaterThan(0);
    expect(tokens).toBeLessThan(100);
  });
});

describe('a request', () => {
  test.for([
    ['is not JSON', {}, '{"model": secret words', 400, /JSON/],
    ['is a form', { 'content-type': 'multipart/form-data' }, 'secret words', 415, /application\/json/],
    ['is in an unknown coding', { 'content-encoding': 'zstd' }, '{}', 415, /gzip/],
    ['says that it is too large', { 'content-length': 40 << 20 }, '{', 413, /32 MiB/],
    ['overrides its method', { 'x-http-method-override': 'GET' }, '{}', 400, /override/],
    ['names a model with no price', {}, JSON.stringify({ ...ASK, model: 'nameless' }), 400, /prices/],
  ])('that %s is refused in plain words, until the overhead limit', async ([, headers, body, status, words]) => {
    const site = await startMetered({
      policy: { user: [{ limit: '$1', resets: 'monthly' }], overhead: { limit: 1, per: '1h' } },
    });
    const send = () => site.call(CHAT, { method: 'POST', agent: false, headers: { ...JSON_TYPE, ...headers }, body });
    const refusal = await send();
    expect([refusal.status, JSON.parse(refusal.body).error.message]).toEqual([status, expect.stringMatching(words)]);
    expect((await send()).status).toBe(429);
    expect(site.seen).toEqual([]);
    expect(refusal.body + site.logs).not.toContain('secret');
  });

  test("that is too large shows the limit in OpenAI's client", async () => {
    const site = await startMetered();
    const client = new OpenAI({
      baseURL: `${site.gateway.url}/v1`,
      apiKey: site.authorization.slice(7),
      maxRetries: 0,
    });
    const messages = [{ role: 'user', content: 'x'.repeat(33 << 20) }];
    await expect(client.chat.completions.create({ ...ASK, messages })).rejects.toThrow(/413.*larger than the limit/);
  });

  test('may be compressed, chunked and wait for 100 Continue', async () => {
    let received;
    const site = await startMetered({}, async (request, response) => {
      received = await text(request);
      answer(request, response);
    });
    const body = JSON.stringify({ ...ASK, messages: [{ role: 'user', content: 'long '.repeat(8000) }] });
    const request = site.open(CHAT, {
      ...POST,
      headers: { ...JSON_TYPE, 'content-encoding': 'gzip', expect: '100-continue' },
    });
    await once(request, 'continue');
    await text((await once(request.end(gzipSync(body)), 'response'))[0]);
    expect([received, site.seen[0].headers['content-encoding']]).toEqual([body, undefined]);
    expect(await site.used()).toEqual(BILL);
  });

  test('with a large body is not asked for it once the budget is spent', async () => {
    const site = await startMetered();
    await (await site.gateway.quotas.hold({ user: 'u1', agent: 'a1' })).settle({ tokens: 1_000_000 });
    const request = site.open(CHAT, {
      ...POST,
      headers: { ...JSON_TYPE, 'content-length': 1 << 20, expect: '100-continue' },
    });
    let wasAsked = false;
    request.on('continue', () => (wasAsked = true)).on('error', () => {});
    const [response] = await once(request, 'response');
    expect([response.statusCode, wasAsked]).toEqual([429, false]);
    request.destroy();
  });

  test('cannot choose a response whose usage is hidden', async () => {
    const site = await startMetered({}, answer);
    await site.ask(
      {},
      { 'accept-encoding': 'zstd, GZIP;q=0.5, *', range: 'bytes=0-9', 'if-none-match': '*', 'x-goog-fieldmask': 'a' },
    );
    await site.ask({}, { 'accept-encoding': 'zstd' });
    expect(site.seen.map(({ headers }) => headers['accept-encoding'])).toEqual(['GZIP;q=0.5', 'identity']);
    expect(Object.keys(site.seen[0].headers).join()).not.toMatch(/range|if-none|fieldmask/);
    for (const query of ['fields=candidates', '%24fields=a', 'alt=proto', 'callback=f']) {
      expect((await site.ask({}, {}, `${CHAT}?${query}`)).status).toBe(400);
    }
    expect((await site.ask({}, {}, `${CHAT}?%24alt=json%3Benum-encoding%3Dint`)).status).toBe(200);
  });

  test('to another spelling of the path is metered or refused', async () => {
    const site = await startMetered({}, answer);
    const paths = [
      '//v1/chat/completions',
      '/V1/chat/completions',
      '/v1%2Fchat/completions',
      `${CHAT};/messages/count_tokens`,
    ];
    const responses = await Promise.all(paths.map((path) => site.ask({}, {}, path)));
    expect(responses.map(({ status }) => status)).toEqual([200, 200, 400, 400]);
    expect(await site.used()).toEqual([300, 1400, 0]);
  });

  test("that no route names is metered too, if it would carry the provider's key", async () => {
    const routes = [{ match: 'POST /files' }, { match: 'POST /v1/*', meter: 'llm' }];
    const site = await startMetered({ routes, upstreamHeaders: { authorization: 'Bearer ours' } }, answer);
    const responses = await Promise.all(
      ['/chat/completions', '/batches', '/files'].map((path) => site.ask({}, {}, path)),
    );
    expect(responses.map(({ status }) => status)).toEqual([200, 403, 200]);
    expect(await site.used()).toEqual(BILL);
  });

  test('is metered even if it has the headers of an MCP call', async () => {
    const site = await startMetered({ mcp: {} }, answer);
    await site.ask({ jsonrpc: '2.0', id: 1, method: 'ping' }, { 'mcp-protocol-version': '2025-06-18' });
    expect(await site.used()).toEqual(BILL);
  });
});

describe('a metered route', () => {
  test('adds its own cost, and leaves a GET or a count of tokens as an ordinary call', async () => {
    const user = [
      { limit: 10_000, unit: 'tokens', per: '1h' },
      { limit: 100, per: '1h' },
    ];
    const site = await startMetered({ policy: { user }, routes: [{ match: '/v1/*', meter: 'llm', cost: 3 }] }, answer);
    await site.call('/v1/models');
    await site.ask({}, {}, '/v1/messages/count_tokens');
    expect(await site.used()).toEqual([0, 6]);
    await site.ask();
    expect(await site.used()).toEqual([150, 9]);
  });

  test('refuses a WebSocket, unless an earlier route takes it', async () => {
    const site = await startMetered(
      { routes: [{ match: 'GET /v1/live' }, { match: 'POST /v1/*', meter: 'llm' }] },
      answer,
    );
    const headers = { connection: 'upgrade', upgrade: 'websocket' };
    expect(await site.call('/v1/realtime', { headers })).toMatchObject({
      status: 400,
      body: expect.stringContaining('WebSocket'),
    });
    await site.call('/v1/live', { headers });
    expect(site.seen.map(({ url }) => url)).toEqual(['/v1/live']);
  });

  test('takes new prices at a reload', async () => {
    const site = await startMetered({}, answer);
    await site.reload({ prices: { house: { input: '$1', output: '$1' } } });
    await site.ask();
    expect(await site.used()).toEqual([150, 150, 0]);
  });

  test('in shadow mode sends on a body that it cannot read', async () => {
    const policy = { shadow: true, user: [{ limit: 10, unit: 'tokens', per: '1h' }] };
    const site = await startMetered({ policy }, (request, response) => request.pipe(response));
    expect(await site.call(CHAT, { ...POST, body: 'not JSON' })).toMatchObject({ status: 200, body: 'not JSON' });
  });
});
