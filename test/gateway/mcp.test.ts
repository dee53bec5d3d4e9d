import { once } from 'node:events';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { configSchema } from '../../src/gateway/config.ts';
import { startSite } from '../support/gateway.ts';

const METADATA = '/.well-known/oauth-protected-resource';
const rpc = (method, params?, id = 0) => ({ jsonrpc: '2.0', id, method, params });
const tool = (name, id?) => rpc('tools/call', { name }, id);
const JSON_TYPE = { 'content-type': 'application/json' };

/** The upstream echoes bodies, and the agent has 5 requests. */
async function setUp(config = {}) {
  const site = await startSite({
    publicUrl: 'https://api.example.com',
    policy: { user: [{ limit: 10, per: '1h' }] },
    mcp: { tools: { deep_search: { cost: 3 } }, maxBody: '64 KiB' },
    routes: [{ match: '/rest' }, { match: '/*', access: 'exempt' }],
    ...config,
  });
  const post = (message, headers = {}, path = '/mcp') => {
    const body = Buffer.isBuffer(message) ? message : JSON.stringify(message);
    return site.call(path, { method: 'POST', headers: { ...JSON_TYPE, ...headers }, body });
  };
  return { ...site, post };
}

test.each(['/mcp', '/MCP/', '/%6dcp', '//mcp', '/mcp;a', '/mcp?a', '/mcp/below'])(
  '%s is priced by its body, whatever the routes say',
  async (path) => {
    const { post, used } = await setUp();
    expect((await post(tool('deep_search'), { authorization: '' }, path)).status).toBe(401);
    expect((await post(tool('deep_search'), {}, path)).status).toBe(200);
    expect(await used()).toEqual([3]);
  },
);

test('a call that nearly names a priced tool is logged, unless that tool has been called too', async () => {
  const { post, logs } = await setUp({ mcp: { tools: { summarize: { cost: 2 }, get_note: { cost: 0 } } } });
  for (const name of ['get_note', 'get_notes', 'echo', 'summarise']) expect((await post(tool(name))).status).toBe(200);
  const lines = logs.filter((line) => line.includes('mcp.tools')).map((line) => JSON.parse(line).msg);
  expect(lines).toEqual([expect.stringMatching(/^mcp.tools.summarize: .* "summarise" was called/)]);
});

test('no dot segment, upgrade, method override or other type gets a call past', async () => {
  const { post, call, seen } = await setUp({ routes: [] });
  const answers = [
    await post(tool('echo'), {}, '/a/../mcp'),
    await call('/mcp', { headers: { connection: 'upgrade', upgrade: 'websocket' } }),
    await call('/mcp', { headers: { 'x-http-method-override': 'POST' } }),
    await call('/mcp?_method=POST'),
    await post(tool('echo'), { 'content-type': 'text/plain' }),
  ];
  expect([answers.map(({ status }) => status), seen]).toEqual([[400, 400, 400, 400, 415], []]);
});

test('a batch passes or fails whole, on the quota that REST draws on', async () => {
  const { post, call, seen, used } = await setUp();
  const batch = (length) => Array.from({ length }, (_, id) => tool('echo', id));
  await call('/rest');
  for (const length of [6, 5]) {
    const { status, body } = await post(batch(length));
    expect([status, JSON.parse(body).length]).toEqual([429, length]);
  }
  expect([seen.length, await used()]).toEqual([1, [1]]);
  expect((await post(batch(4))).status).toBe(200);
  expect((await call('/rest')).status).toBe(429);
});

test('a spent agent reconnects, up to an overhead limit that bad bodies count towards', async () => {
  const { post, call, gateway } = await setUp({ policy: { user: [{ limit: 2, per: '1h' }], overhead: { limit: 4 } } });
  await call('/rest');
  const hello = rpc('initialize', { clientInfo: { name: 'web-app' } });
  const cancel = { jsonrpc: '2.0', method: 'notifications/cancelled' };
  const statuses = [];
  for (const message of [hello, tool('echo'), rpc('tools/list'), cancel, 7, hello])
    statuses.push((await post(message)).status);
  expect(statuses).toEqual([200, 429, 200, 200, 400, 429]);
  expect((await gateway.quotas.usage({ user: 'u1' })).grants).toMatchObject([{ agent: 'a1', name: 'web-app' }]);
});

test('a call that began before a reload gives up its slot when it is cancelled', async () => {
  const config = { policy: { user: [{ concurrent: 2 }] }, mcp: {}, timeouts: { wait: '0s' } };
  const { stream, reload } = await startSite(config, (_, response) => response.flushHeaders());
  const headers = { ...JSON_TYPE, 'mcp-session-id': 's' };
  const post = async (message) =>
    (await stream('/mcp', { method: 'POST', headers, body: JSON.stringify(message) })).on('error', () => {}).statusCode;
  expect([await post(tool('slow', 1)), await post(tool('slow', 2))]).toEqual([200, 429]);
  expect(await reload()).toBe(true);
  await post({ jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId: 1 } });
  expect(await post(tool('slow', 3))).toBe(200);
});

test.each([{}, { 'transfer-encoding': 'chunked' }])('the upstream gets the priced bytes, given %j', async (framing) => {
  const { post, seen } = await setUp();
  const json = `{"jsonrpc":"2.0", "id":12345678901234567890,"method":"tools/call","params":{"name":"é"}}`;
  const { body } = await post(gzipSync(json), { 'content-encoding': 'gzip', ...framing });
  const { 'content-length': length, 'content-encoding': coding, 'transfer-encoding': transfer } = seen[0].headers;
  expect([body, Number(length), coding, transfer]).toEqual([json, Buffer.byteLength(json), undefined, undefined]);
});

const HUGE = ' '.repeat(0x400000);

test.for(
  [
    ['a length', `Content-Length: ${HUGE.length}\r\n\r\n${HUGE}`],
    ['chunks', `Transfer-Encoding: chunked\r\n\r\n400000\r\n${HUGE}\r\n0\r\n\r\n`],
  ].map(([name, rest]) => ({ name, rest })),
)('too large a body, with $name, gets 413, and its connection goes on', async ({ rest }) => {
  const { exchange, authorization, seen } = await setUp();
  const head = `POST /mcp HTTP/1.1\r\nHost: a\r\nAuthorization: ${authorization}\r\nContent-Type: application/json\r\n`;
  const answers = await exchange(`${head}${rest}GET /_quota/health HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n`);
  expect([answers.match(/HTTP\/1.1 \d+/g), seen]).toEqual([['HTTP/1.1 413', 'HTTP/1.1 200'], []]);
});

test.for([
  [{}, 200, true],
  [{ authorization: '' }, 401, false],
  [{ 'content-length': 2 ** 20 }, 413, false],
])('with Expect and %j the status is %d, and the body is asked for: %s', async ([headers, status, asked]) => {
  const { open } = await setUp();
  let continued = false;
  const request = open('/mcp', { method: 'POST', headers: { ...JSON_TYPE, expect: '100-continue', ...headers } });
  request.on('continue', () => {
    continued = true;
    request.end(JSON.stringify(tool('echo')));
  });
  const [response] = await once(request, 'response');
  expect([response.statusCode, continued]).toEqual([status, asked]);
  request.destroy();
});

test('a client that leaves in the middle of its body is neither charged nor logged', async () => {
  const { open, call, used, logs } = await setUp();
  const request = open('/mcp', { method: 'POST', headers: { ...JSON_TYPE, expect: '100-continue' } });
  await once(
    request.on('error', () => {}),
    'continue',
  );
  request.destroy();
  await call('/rest');
  expect([await used(), logs]).toEqual([[1], []]);
});

test('the 401 points to metadata that a script on any origin can read', async () => {
  const { call, issuer, seen } = await setUp();
  const headers = { authorization: '', origin: 'https://app.example.com', host: 'other.example.com' };
  expect((await call('/mcp', { headers })).headers['www-authenticate']).toBe(
    `Bearer resource_metadata="https://api.example.com${METADATA}/mcp"`,
  );
  for (const path of [METADATA, `${METADATA}/mcp`]) {
    const preflight = await call(path, { method: 'OPTIONS', headers });
    expect(preflight.headers).toMatchObject({ 'access-control-allow-headers': '*' });
    const answer = await call(path, { headers });
    expect(answer.headers['access-control-allow-origin']).toBe('*');
    expect(JSON.parse(answer.body)).toMatchObject({
      resource: 'https://api.example.com/mcp',
      authorization_servers: [issuer.url],
    });
  }
  expect(seen).toEqual([]);
});

test('a tool cost in an unknown unit is a fault, and an empty mcp section takes the defaults', () => {
  const base = {
    upstream: 'http://127.0.0.1:3000',
    auth: { issuer: 'https://login.example.com/', audience: 'api', firstParty: [] },
    policy: { user: [{ limit: 10, per: '1h' }] },
  };
  const { error } = configSchema.safeParse({ ...base, mcp: { tools: { ask: { cost: { tokens: 1 } } } } });
  expect(error.issues).toMatchObject([{ path: ['mcp', 'tools', 'ask', 'cost', 'tokens'] }]);
  expect([configSchema.parse({ ...base, mcp: null }).mcp.path, configSchema.parse(base).mcp]).toEqual([
    '/mcp',
    undefined,
  ]);
});
