import { createHash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { createGuard } from '../../src/http/guard.ts';
import { routesSchema } from '../../src/http/routes.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';

const user = [{ limit: 2, per: '1h' }];
const GRANT = { user: 'u1', agent: 'a1' };
const AGENT = { kind: 'caller', caller: GRANT };

function setUp(identity) {
  const quotas = createQuotas({ policy: { user, shadow: true } });
  const heard = [];
  const routes = routesSchema.parse([{ match: '/export', cost: 1 }]);
  const guard = createGuard({ quotas, routes, identify: () => identity, onShadow: ({ status }) => heard.push(status) });
  return { quotas, heard, send: (target = '/') => guard({ method: 'GET', target, header: () => undefined }) };
}

test.for([
  [{ kind: 'none' }, '/', 401],
  [{ kind: 'invalid', detail: 'It has expired.' }, '/', 401],
  [{ kind: 'unreachable' }, '/', 503],
  [AGENT, '/a/../export', 400],
])('%j at %s passes as nobody until shadow mode ends, and its %d is reported', async ([identity, target, status]) => {
  const { quotas, send, heard } = setUp(identity);
  expect(await send(target)).toEqual({ kind: 'pass', headers: {} });
  quotas.setPolicy({ user });
  expect(await send(target)).toMatchObject({ kind: 'answer', status });
  expect(heard).toEqual([status]);
});

test('a spent agent passes as itself, with no headers', async () => {
  const { send, heard } = setUp(AGENT);
  await send();
  const { caller, headers } = await send();
  expect([caller, headers, heard]).toEqual([GRANT, {}, []]);
});

test.for(['/', '/a/../export'])('a pause holds at %s', async (target) => {
  const { quotas, send } = setUp(AGENT);
  await quotas.pause(GRANT);
  expect((await send(target)).status).toBe(403);
});

describe('an MCP body that cannot be priced', () => {
  const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');
  const start = () =>
    startSite({ policy: { user, shadow: true }, mcp: { maxBody: '64 KiB' } }, async (request, response) =>
      response.end(`${request.headers['content-encoding']} ${digest(await buffer(request))}`),
    );
  const numbers = (length) => Buffer.from(JSON.stringify(Array.from({ length }, (_, at) => at)));
  const CHUNKED = { 'transfer-encoding': 'chunked' };
  const post = (body, headers) => ({
    method: 'POST',
    body,
    headers: { 'content-type': 'application/json', ...headers },
  });

  test.for([
    ['of another type', Buffer.from('hello'), { 'content-type': 'text/plain' }],
    ['that is empty', Buffer.alloc(0), {}],
    ['that is not JSON', Buffer.from('{"a":'), {}],
    ['that waits to be asked for', Buffer.from('{"a":'), { expect: '100-continue' }],
    ['that is compressed', gzipSync('{"a":'), { 'content-encoding': 'gzip' }],
    ['that says it is too large', numbers(200_000), {}],
    ['that turns out too large', numbers(200_000), CHUNKED],
    ['that is one byte too large', Buffer.alloc(65_537, 'a'), CHUNKED],
  ])('%s reaches the upstream as it was sent', async ([, body, headers]) => {
    const { call } = await start();
    expect(await call('/mcp', post(body, headers))).toMatchObject({
      status: 200,
      body: `${headers['content-encoding']} ${digest(body)}`,
    });
  });

  test('does not take an agent past a pause', async () => {
    const { call, gateway, seen } = await start();
    await gateway.quotas.pause(GRANT);
    expect([(await call('/mcp', post(numbers(200_000), CHUNKED))).status, seen]).toEqual([403, []]);
  });
});
