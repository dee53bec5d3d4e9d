import { Readable } from 'node:stream';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { extractWWWAuthenticateParams } from '@modelcontextprotocol/sdk/client/auth.js';
import { OAuthProtectedResourceMetadataSchema } from '@modelcontextprotocol/sdk/shared/auth.js';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { mcpSchema } from '../../src/mcp/config.ts';
import { metadataAnswer, withResourceMetadata } from '../../src/mcp/metadata.ts';
import { mcpRefusalAnswer } from '../../src/mcp/refusal.ts';
import { readMcpRequest } from '../../src/mcp/request.ts';

const config = mcpSchema.parse({
  maxBody: '64 KiB',
  tools: {
    tip: { cost: { requests: 0 } },
    chat: { cost: { tokens: 0 } },
    deep_search: { cost: 10 },
    help: { cost: 0 },
    ask: { cost: { tokens: 50 } },
    ['__proto__']: { cost: 7 },
  },
});
const rpc = (method, params?, id = 1) => ({ jsonrpc: '2.0', id, method, params });
const tool = (name, id = 1) => rpc('tools/call', { name }, id);
const DEEP = JSON.stringify(tool('deep_search'));
const MODERN = { 'mcp-protocol-version': '2026-07-28', 'mcp-method': 'tools/call', 'mcp-name': 'deep_search' };

function read(body, headers = {}, method = 'POST') {
  const all = { 'content-type': 'application/json', ...headers };
  const bytes = typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body);
  const stream = body instanceof Readable ? body : Readable.from([Buffer.from(bytes)]);
  return readMcpRequest({ method, header: (name) => all[name] }, stream, config);
}

describe('prices', () => {
  test.each([
    ['a listed tool', DEEP, 10],
    ['another tool', tool('echo'), 1],
    ['an unknown method', rpc('notes/export'), 1],
    ['a call with no id', { ...tool('deep_search'), id: undefined }, 10],
    ['a notification with an id', rpc('notifications/cancelled'), 1],
    ['a call that also has a result', { ...tool('deep_search'), result: {} }, 10],
    ['escaped keys', '{"id":1,"m\\u0065thod":"tools\\/call","params":{"n\\u0061me":"deep\\u005fsearch"}}', 10],
    ['a method in another case', rpc('Tools/Call', { name: 'deep_search' }), 10],
    ['a near name of a costly tool', tool(' Deep-ſearch\0x'), 10],
    ['a near name of a free tool', tool('HELP'), 1],
    ['a tool named __proto__', tool('__proto__'), 7],
    ['a tool named constructor', tool('constructor'), 1],
    ['a batch in two units', [tool('ask'), tool('ask'), tool('deep_search')], { requests: 12, tokens: 100 }],
    ['each estimate of 0 in a batch', [tool('chat'), tool('chat')], { requests: 2, tokens: 2 }],
  ])('%s is charged', async (_, body, cost) => {
    expect((await read(body)).price).toEqual({ cost, overhead: 0, slots: [body].flat().length });
  });

  test.each([
    ['a listening stream', rpc('subscriptions/listen'), 'POST'],
    ['a response', { jsonrpc: '2.0', id: 1, result: {} }, 'POST'],
    ['a free tool', tool('help'), 'POST'],
    ['a tool of 0 requests', tool('tip'), 'POST'],
    ['GET', '', 'GET'],
    ['DELETE', '', 'DELETE'],
  ])('%s is overhead, and takes no slot', async (_, body, method) => {
    expect((await read(body, {}, method)).price).toEqual({ cost: 0, overhead: 1, slots: 0 });
  });

  test('a client names itself in either revision', async () => {
    expect((await read(rpc('initialize', { clientInfo: { name: 'Old' } }))).price.agentName).toBe('Old');
    const _meta = { 'io.modelcontextprotocol/clientInfo': { name: 'new', title: 'New' } };
    expect((await read(rpc('tools/list', { _meta }))).price.agentName).toBe('New');
  });

  test.each([
    ['a byte order mark', `\uFEFF${DEEP}`, {}],
    ['a charset', DEEP, { 'content-type': 'Application/JSON; charset="UTF-8"' }],
    ['gzip', gzipSync(DEEP), { 'content-encoding': 'gzip' }],
    ['deflate', deflateSync(DEEP), { 'content-encoding': 'deflate' }],
    ['br', brotliCompressSync(DEEP), { 'content-encoding': 'br' }],
    ['mirror headers', DEEP, { ...MODERN, 'mcp-name': `=?base64?${btoa('deep_search')}?=` }],
  ])('a body with %s is forwarded as the plain bytes that were priced', async (_, body, headers) => {
    expect(await read(body, headers)).toMatchObject({ body: Buffer.from(DEEP), price: { cost: 10 } });
  });

  test('no arguments change a price or the bytes', async () => {
    const property = fc.asyncProperty(fc.jsonValue({ maxDepth: 5 }), fc.string(), async (value, text) => {
      const body = JSON.stringify(
        rpc('tools/call', { arguments: { name: 'help', [text]: value }, name: 'deep_search' }),
      );
      const call = await read(body);
      expect([call.price.cost, `${call.body}`]).toEqual([10, body]);
    });
    await fc.assert(property, { seed: 5 });
  });
});

describe('bad bodies', () => {
  test.each([
    ['a repeated method', '{"id":1,"method":"tools/call","m\\u0065thod":"ping"}', {}, 400, 'repeated'],
    ['a repeated name', '[{"method":"tools/call","params":{"name":"deep_search","name":"help"}}]', {}, 400, 'repeated'],
    ['Method', { ...rpc('ping'), Method: 'tools/call' }, {}, 400, 'only these keys'],
    ['paramſ', { ...tool('help'), paramſ: { name: 'deep_search' } }, {}, 400, 'only these keys'],
    ['NAME', rpc('tools/call', { name: 'help', NAME: 'deep_search' }), {}, 400, 'second key'],
    ['a list for a name', tool(['deep_search']), {}, 400, 'params.name'],
    ['a list for params', rpc('tools/call', ['deep_search']), {}, 400, 'params.name'],
    ['a list for a method', rpc(['tools/call']), {}, 400, 'method must'],
    ['a null id', tool('help', null), {}, 400, 'id must'],
    ['trailing data', `${JSON.stringify(rpc('ping'))}\n${DEEP}`, {}, 400, 'one JSON value'],
    ['nothing', '', {}, 400, 'one JSON value'],
    ['UTF-16', Buffer.from(DEEP, 'utf16le'), {}, 400, 'UTF-8'],
    ['broken UTF-8', Buffer.from(DEEP.replace('_', '\xff'), 'latin1'), {}, 400, 'UTF-8'],
    ['another charset', DEEP, { 'content-type': 'application/json; charset=utf-7' }, 415, 'UTF-8'],
    ['another type', DEEP, { 'content-type': 'text/plain' }, 415, 'application/json'],
    ['two encodings', DEEP, { 'content-encoding': 'gzip, gzip' }, 415, 'Content-Encoding'],
    ['false gzip', DEEP, { 'content-encoding': 'gzip' }, 400, 'not valid gzip'],
    ['too much once decompressed', gzipSync(' '.repeat(70_000)), { 'content-encoding': 'gzip' }, 413, '64 KiB once'],
    ['too long a Content-Length', DEEP, { 'content-length': '70000' }, 413, '64 KiB'],
    ['deep nesting', '['.repeat(129), {}, 400, '128 levels'],
    ['a long batch', Array(101).fill(rpc('ping')), {}, 400, '100 messages'],
    ['an empty batch', [], {}, 400, 'at least one'],
    ['a batch in a batch', [[tool('deep_search')]], {}, 400, 'must be an object'],
  ])('a body with %s is refused', async (_, body, headers, status, words) => {
    const answer = await read(body, headers);
    expect([answer.status, JSON.parse(answer.body).error.message]).toEqual([status, expect.stringContaining(words)]);
  });

  test('an endless body is refused, and so is any body of a GET', async () => {
    const endless = new Readable({ read: () => endless.push(Buffer.alloc(4096, ' ')) });
    expect((await read(endless)).status).toBe(413);
    expect(endless.destroyed).toBe(false);
    expect((await read(DEEP, {}, 'GET')).status).toBe(400);
  });

  test.each([
    { 'mcp-method': 'ping' },
    { 'mcp-name': 'help' },
    { ...MODERN, 'mcp-method': undefined },
    { ...MODERN, 'mcp-name': undefined },
  ])('the mirror headers %o are a mismatch', async (headers) => {
    const { status, body } = await read(DEEP, headers);
    expect([status, JSON.parse(body)]).toMatchObject([400, { id: 1, error: { code: -32020 } }]);
  });
});

describe('refusals', () => {
  function agent() {
    const quotas = createQuotas({
      policy: { user: [{ limit: 10, per: '1m' }], agentShare: '50%', overhead: { limit: 3 } },
    });
    onTestFinished(() => quotas.close());
    const caller = { user: 'u', agent: 'a' };
    return async (body, refusal = 'error', headers = {}) => {
      const call = await read(body, headers);
      const { agentName: _, ...options } = call.price;
      const decision = await quotas.charge(caller, options);
      if (decision.allowed) return 'passed';
      const answer = mcpRefusalAnswer(call, decision, caller, Date.now(), { refusal });
      return { ...answer, body: JSON.parse(answer.body) };
    };
  }
  const calls = (count) => Array.from({ length: count }, (_, id) => tool('echo', id));

  test.each([0, 'x'])('the id %j is echoed, with the wait in words and as a number', async (id) => {
    const send = agent();
    await send(calls(5));
    const { status, headers, body } = await send(tool('echo', id));
    expect([status, body]).toMatchObject([
      429,
      { id, error: { code: 429, data: { retryAfterMs: +headers['retry-after-ms'] } } },
    ]);
    expect(body.error.message).toContain(`Retry in ${headers['retry-after']} seconds.`);

    const old = await send(tool('echo', id), 'tool-result');
    expect(old).toMatchObject({ status: 200, body: { id, result: { isError: true } } });
    expect(old.body.result).not.toHaveProperty('resultType');
    const modern = await send(tool('echo', id), 'tool-result', { ...MODERN, 'mcp-name': 'echo' });
    expect(modern.body.result.resultType).toBe('complete');
    expect((await send(rpc('prompts/get'), 'tool-result')).status).toBe(429);
  });

  test('a batch of six is refused whole under a share of five, and spends nothing', async () => {
    const send = agent();
    const { status, body } = await send([...calls(6), { method: 'notifications/initialized' }]);
    expect([status, body.map(({ id }) => id)]).toEqual([429, [0, 1, 2, 3, 4, 5]]);
    expect(body[0].error.message).toMatch(/^This batch .* Send its messages one at a time\.$/);
    expect(await send(calls(5))).toBe('passed');
  });

  test('a batch beyond the overhead limit is not blamed on the share', async () => {
    const { body } = await agent()(Array(4).fill(rpc('ping')));
    expect(body[0].error.message).not.toContain('share');
  });

  test('a spent agent reconnects and cancels, up to its overhead limit', async () => {
    const send = agent();
    await send(calls(5));
    const cancel = { method: 'notifications/cancelled' };
    for (const message of [rpc('initialize'), rpc('tools/list'), cancel]) expect(await send(message)).toBe('passed');
    expect(await send(cancel, 'tool-result')).toMatchObject({ status: 429, body: { id: null, error: { code: 429 } } });
  });
});

test('the official client reads the challenge and the metadata', () => {
  const resource = { url: 'https://api.example/mcp', issuers: ['https://id.example'], scopes: ['a', 'b'] };
  for (const [challenge, error] of [['Bearer'], ['Bearer error="invalid_token"', 'invalid_token']]) {
    const answer = withResourceMetadata(
      { status: 401, headers: { 'www-authenticate': challenge }, body: '' },
      resource,
    );
    const resourceMetadataUrl = new URL('https://api.example/.well-known/oauth-protected-resource/mcp');
    expect(extractWWWAuthenticateParams(new Response('', answer))).toEqual({
      resourceMetadataUrl,
      scope: 'a b',
      error,
    });
  }
  expect(OAuthProtectedResourceMetadataSchema.parse(JSON.parse(metadataAnswer(resource).body))).toMatchObject({
    resource: resource.url,
    authorization_servers: resource.issuers,
    scopes_supported: ['a', 'b'],
  });
});

test('the config has defaults, and names a bad value', () => {
  expect(mcpSchema.parse({})).toMatchObject({ path: '/mcp', cost: 1, refusal: 'error', maxBody: 4_194_304 });
  const { error } = mcpSchema.safeParse({ path: 'mcp', maxBody: '4 GB', scopes: ['a b'] });
  expect(error.issues.map(({ path }) => path[0])).toEqual(['path', 'maxBody', 'scopes']);
});
