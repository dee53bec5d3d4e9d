import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { Redis } from 'ioredis';
import { expect, onTestFinished, test, vi } from 'vitest';
import { UploadCapacity } from '../../src/gateway/body/capacity.ts';
import { startSite } from '../support/gateway.ts';
import { connectMcp, startMcpServer } from '../support/mcp.ts';
import { startRedis } from '../support/redis.ts';

const A1 = { user: 'u1', agent: 'a1' };
const user = [{ limit: 100, per: '1h' }];
const JSON_TYPE = { 'content-type': 'application/json' };
const rpc = (method, bytes = 0) =>
  JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { name: 'echo', arguments: { text: 'x'.repeat(bytes) } } });
const LARGE = rpc('tools/call', 3_800_000);

async function setUp(
  config = {},
  handler = (request, response) => void request.resume().on('end', () => response.end()),
) {
  const site = await startSite({ mcp: {}, ...config }, handler);
  const post = (body, headers = {}) =>
    site.call('/mcp', { method: 'POST', headers: { ...JSON_TYPE, ...headers }, body });

  /** Sends the head of a request and `sent`, and never the rest. */
  function begin(headers, sent = '') {
    const request = site.open('/mcp', { method: 'POST', headers: { ...JSON_TYPE, ...headers } }).on('error', () => {});
    onTestFinished(() => void request.destroy());
    request.write(sent);
    return request;
  }
  const stall = (headers = {}) => begin({ 'content-length': LARGE.length, ...headers }, LARGE.slice(0, -1));
  return { ...site, quotas: site.gateway.quotas, post, begin, stall };
}

const responseTo = async (request) => (await once(request, 'response'))[0];

const CALLERS = {
  paused: [403, {}, (quotas) => quotas.pause(A1)],
  denied: [403, { policy: { user, unverified: { access: 'deny' } } }],
  pending: [403, { policy: { user, agentShare: '0%' } }],
  spent: [429, {}, (quotas) => quotas.charge(A1, { cost: 50 })],
  'short of the cheapest call': [
    429,
    { mcp: { cost: 5, tools: { a: { cost: 3 }, b: { cost: 0 } } } },
    (quotas) => quotas.charge(A1, { cost: 48 }),
  ],
  'out of its budget': [
    429,
    { policy: { user: [{ limit: 1000, unit: 'tokens', resets: 'monthly' }] }, mcp: { cost: { tokens: 10 } } },
    (quotas) => quotas.charge(A1, { cost: { tokens: 500 } }),
  ],
  'out of a shared pool': [
    429,
    { policy: { user, unverified: { limits: [{ limit: 1, per: '1h' }] } } },
    (quotas) => quotas.charge({ user: 'u2', agent: 'a1' }),
  ],
};

test.for(Object.keys(CALLERS))('an agent that is %s is refused before a large body is read', async (name) => {
  const [status, config, prepare] = CALLERS[name];
  const { begin, post, quotas } = await setUp(config);
  await prepare?.(quotas);
  const asking = begin({ 'content-length': LARGE.length, expect: '100-continue' });
  const onContinue = vi.fn();
  const responses = await Promise.all(
    [
      asking.on('continue', onContinue),
      begin({ 'content-length': LARGE.length }),
      begin({}, LARGE.slice(0, 20_000)),
    ].map(responseTo),
  );
  for (const response of responses) {
    expect([response.statusCode, 'retry-after' in response.headers]).toEqual([status, status === 429]);
    expect(JSON.parse(await text(response))).toMatchObject({ id: null, error: { code: status } });
  }
  expect(onContinue).not.toHaveBeenCalled();
  expect((await post(rpc('tools/list'))).status).toBe(status === 429 ? 200 : 403);
});

test.for([
  ['gzip', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
])("a spent agent's body in %s is unpacked only as far as a handshake goes", async ([coding, compress]) => {
  const { post, quotas } = await setUp();
  const send = async (body) => (await post(compress(body), { 'content-encoding': coding })).status;
  const oversized = ' '.repeat(5_000_000);
  expect([await send(LARGE), await send(oversized)]).toEqual([200, 413]);
  await quotas.charge(A1, { cost: 49 });
  expect([await send(oversized), await send(rpc('tools/list'))]).toEqual([429, 200]);
});

test("a spent agent's large bodies are refused without Redis", async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const { begin, quotas } = await setUp({ counters: redis.url });
  const admin = new Redis(redis.url);
  onTestFinished(() => admin.disconnect());
  const scriptCalls = async () => Number(/cmdstat_evalsha:calls=(\d+)/.exec(await admin.info('commandstats'))?.[1]);
  const retry = async () => (await responseTo(begin({ 'content-length': LARGE.length }))).statusCode;
  await quotas.charge(A1, { cost: 50 });
  await retry();
  const before = await scriptCalls();
  expect(await Promise.all(Array.from({ length: 50 }, retry))).toEqual(Array(50).fill(429));
  expect((await scriptCalls()) - before).toBeLessThan(15);
});

test('on Redis, large calls can spend all of a shared pool, and leave nothing under the overhead limit', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const policy = { user, overhead: { limit: 3 }, unverified: { limits: [{ limit: 6, per: '1h' }] } };
  const { post, used } = await setUp({ counters: redis.url, policy });
  const statuses = [];
  for (let sent = 0; sent < 7; sent++) statuses.push((await post(rpc('tools/call', 200_000))).status);
  expect([statuses, await used()]).toEqual([[200, 200, 200, 200, 200, 200, 429], [6]]);
  for (let sent = 0; sent < 3; sent++) expect((await post(rpc('ping'))).status).toBe(200);
});

test('a large call is charged, counted and announced once, whether it passes or not', async () => {
  const { post, quotas, used, seen } = await setUp({ policy: { user: [{ limit: 2, per: '1h' }] } });
  const decisions = [];
  quotas.events.on('decision', (_, { allowed }) => decisions.push(allowed));
  expect([(await post(LARGE)).status, (await post(LARGE)).status]).toEqual([200, 429]);
  expect([await used(), decisions]).toEqual([[1], [true, false]]);
  const hours = (await quotas.history({ user: 'u1' })).get('a1');
  expect(['allowed', 'refused'].map((key) => hours.reduce((sum, hour) => sum + hour[key], 0))).toEqual([1, 1]);
  expect(seen[0].headers['content-length']).toBe(String(LARGE.length));
});

test('reports show no unit for the work of reading a large message that is free', async () => {
  const { post, quotas } = await setUp();
  expect((await post(rpc('ping', 200_000))).status).toBe(200);
  expect(await quotas.report({ by: 'agent' })).toEqual([{ agent: 'a1', allowed: 1, refused: 0, units: {} }]);
});

test('an agent whose slots are taken can still send a large reply to its server', async () => {
  const { post, quotas } = await setUp({ policy: { user: [{ concurrent: 2 }] } });
  await quotas.hold(A1);
  const reply = JSON.stringify({ jsonrpc: '2.0', id: 1, result: { image: 'x'.repeat(100_000) } });
  expect([(await post(reply)).status, (await post(LARGE)).status]).toEqual([200, 429]);
});

test.for([
  ['free', rpc('ping', 3_800_000), 200],
  ['invalid', LARGE.slice(0, -1), 400],
  ['too costly', LARGE.replace('echo', 'dear'), 429],
])('large bodies that turn out %s spend no quota, but soon reach the overhead limit', async ([, body, status]) => {
  const { post, begin, used } = await setUp({ mcp: { tools: { dear: { cost: 99 } } } });
  for (let sent = 0; sent < 10; sent++) expect((await post(body)).status).toBe(status);
  await post(body);
  const { statusCode, headers } = await responseTo(begin({ 'content-length': body.length }));
  expect([statusCode, 'retry-after' in headers, await used()]).toEqual([429, true, [0]]);
});

test.for(['v1', 'v2-auto'])(
  'the %s client makes 40 large calls at once, past the overhead limit in size',
  async (kind) => {
    const server = await startMcpServer('v2');
    const policy = { user, overhead: { limit: 20 } };
    const { gateway, authorization, used } = await setUp({ upstream: server.origin, policy });
    const { client } = await connectMcp(kind, `${gateway.url}/mcp`, authorization.slice('Bearer '.length));
    const params = { name: 'echo', arguments: { text: 'x'.repeat(200_000) } };
    await Promise.all(Array.from({ length: 40 }, () => client.callTool(params)));
    expect([server.calls.length, await used()]).toEqual([40, [40]]);
  },
);

test("four of a caller's large bodies are read at a time, and the next when one ends", async () => {
  const { begin, post, bearer } = await setUp();
  await post(rpc('ping'));
  const asked = [];
  const requests = Array.from({ length: 6 }, () => {
    const request = begin({ 'content-length': LARGE.length, expect: '100-continue' });
    return request.on('continue', () => asked.push(request));
  });
  await vi.waitFor(() => expect(asked).toHaveLength(4), 10_000);
  for (const client of ['a2', 'web-app'])
    expect((await post(LARGE, { authorization: await bearer(client) })).status).toBe(200);
  expect(asked).toHaveLength(4);
  expect((await responseTo(asked[0].end(LARGE))).statusCode).toBe(200);
  asked[1].destroy();
  await vi.waitFor(() => expect(asked).toHaveLength(requests.length), 10_000);
});

test("bodies that were slow to parse hold up their caller's next large one, and nothing else", async () => {
  const { post, bearer } = await setUp({ timeouts: { upload: '1s' } });
  const body = rpc('tools/call', 20_000);
  await post(rpc('ping'));
  let clockMs = performance.now();
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (clockMs += 1000));
  onTestFinished(() => clock.mockRestore());
  for (let turn = 0; turn < 4; turn++) expect((await post(body)).status).toBe(200);
  clock.mockRestore();
  const answers = [
    await post(body),
    await post(rpc('tools/call')),
    await post(body, { authorization: await bearer('a2') }),
  ];
  expect(answers.map(({ status }) => status)).toEqual([429, 200, 200]);
});

test('stalled uploads end, large or small, whether they had a turn or not', async () => {
  const { begin, used } = await setUp({ timeouts: { upload: '300ms' } });
  const large = Array.from({ length: 20 }, () => begin({ 'content-length': LARGE.length }, '{'));
  const responses = await Promise.all([begin({ 'content-length': 100 }, '{'), ...large].map(responseTo));
  expect(responses[0]).toMatchObject({ statusCode: 408, headers: { connection: 'close' } });
  expect(responses.filter(({ statusCode }) => statusCode !== 408 && statusCode !== 429)).toEqual([]);
  expect(await used()).toEqual([0]);
});

test('when stalled uploads fill the memory for bodies, they give way to others', async () => {
  const { stall, post, bearer } = await setUp();
  const evicted = [];
  for (let id = 0; id < 10; id++) {
    const authorization = await bearer('a1', `staller-${id}`);
    for (let turn = 0; turn < 4; turn++) stall({ authorization }).on('response', (response) => evicted.push(response));
  }
  // 128 MiB holds 35 of the 40.
  await vi.waitFor(() => expect(evicted.length).toBeGreaterThanOrEqual(5), 20_000);
  expect(evicted[0]).toMatchObject({ statusCode: 503, headers: { 'retry-after': '1' } });
  expect((await post(LARGE)).status).toBe(200);
});

test('the upload that is evicted is the oldest of those whose users hold the most', () => {
  const capacity = new UploadCapacity();
  const evicted = [];
  const add = (group, name, mib) => capacity.grow({ group, evict: () => evicted.push(name) }, mib * 2 ** 20, 1024);
  add('slow', 'slow', 4);
  for (const name of ['first', 'second', 'third']) add('heavy', name, 40);
  add('new', 'new', 5);
  expect(evicted).toEqual(['first']);
});

test("shadow mode passes a spent agent's large body whole, but not a paused agent's", async () => {
  const { post, begin, quotas } = await setUp({ policy: { user, shadow: true } }, (request, response) =>
    request.pipe(response),
  );
  await quotas.charge(A1, { cost: 50 });
  for (const body of [LARGE, LARGE.slice(1), LARGE + LARGE]) {
    expect((await post(body, { 'transfer-encoding': 'chunked' })).body === body).toBe(true);
  }
  await quotas.pause(A1);
  expect((await responseTo(begin({ 'content-length': LARGE.length }))).statusCode).toBe(403);
});

test('shadow mode hands a stalled upload to the upstream, which gets all of it', async () => {
  const config = { policy: { user, shadow: true }, timeouts: { upload: '200ms' } };
  const { stall, upstream } = await setUp(config, (request, response) => request.pipe(response));
  const request = stall();
  const response = responseTo(request);
  await once(upstream, 'request');
  request.end('}');
  expect((await text(await response)) === LARGE).toBe(true);
});

test.for(['/mcp', '/rest', '/_quota/none'])('an endless body to %s is refused, and then cut off', async (path) => {
  const { port, authorization, quotas } = await setUp();
  await quotas.pause(A1);
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  const fields = `host: a\r\nauthorization: ${authorization}\r\ncontent-type: application/json`;
  socket.write(`POST ${path} HTTP/1.1\r\n${fields}\r\ncontent-length: 100000000000\r\n\r\n`);
  expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 40[34]/);
  const chunk = Buffer.alloc(2 ** 20);
  let mib = 0;
  while (mib < 100 && !(await new Promise((resolve) => socket.write(chunk, resolve)))) mib++;
  expect(mib).toBeLessThan(100);
});

test("agents that fill the memory for bodies do not evict their person's upload", async () => {
  const { stall, begin, post, bearer } = await setUp();
  const authorization = await bearer('web-app');
  const slow = begin({ authorization, 'content-length': LARGE.length, expect: '100-continue' }, LARGE.slice(0, 100));
  const response = responseTo(slow);
  await once(slow, 'continue');
  const evicted = [];
  for (let id = 0; id < 10; id++) {
    const agent = { authorization: await bearer(`agent-${id}`) };
    await post(rpc('ping'), agent);
    for (let turn = 0; turn < 4; turn++) stall(agent).on('response', (refusal) => evicted.push(refusal));
  }
  await vi.waitFor(() => expect(evicted.length).toBeGreaterThanOrEqual(5), 20_000);
  slow.end(LARGE.slice(100));
  expect((await response).statusCode).toBe(200);
});

test.for(['memory', 'Redis'])('with counters in %s, calls that stay open do not keep their bodies', async (store) => {
  const redis = store === 'Redis' ? await startRedis() : undefined;
  onTestFinished(() => redis?.stop());
  const answerOnceRead = (request, response) => void request.resume().on('end', () => response.flushHeaders());
  const { stream } = await setUp(redis && { counters: redis.url }, answerOnceRead);
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const usedMiB = () => {
    collect();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return (heapUsed + arrayBuffers) / 2 ** 20;
  };
  const options = { method: 'POST', headers: JSON_TYPE, body: Buffer.from(LARGE) };
  const before = usedMiB();
  for (let call = 0; call < 16; call++) (await stream('/mcp', options)).on('error', () => {});
  // The bodies come to 58 MiB.
  await vi.waitFor(() => expect(usedMiB() - before).toBeLessThan(30), 5000);
});
