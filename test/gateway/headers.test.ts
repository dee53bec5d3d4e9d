import { expect, test } from 'vitest';
import { createPeers } from '../../src/gateway/server/peer.ts';
import { rangeSchema } from '../../src/identity/address.ts';
import { startSite } from '../support/gateway.ts';

const matching = (headers, pattern) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => pattern.test(name)));

const FORGED = {
  'Grantquota-User': 'admin',
  GRANTQUOTA_USER: 'admin',
  'grantquota.person': 'true',
  'Grantquota-Person': 'true',
  'Grantquota-Operator': 'acme',
};

const FORWARDING = {
  host: 'api.example.com',
  'x-forwarded-for': '192.0.2.1',
  x_forwarded_for: '192.0.2.2',
  'x-forwarded-proto': 'https',
  'x-forwarded-host': 'www.example.com',
  'x-forwarded-port': '443',
  'x-real-ip': '192.0.2.1',
  forwarded: 'for=192.0.2.1',
};

test('the upstream is told who calls, and a client cannot say otherwise', async () => {
  const { call, seen, bearer } = await startSite({
    policy: { user: [{ limit: 100, per: '1h' }], operators: { beta: { clients: ['b1'] } } },
    routes: [{ match: '/open', access: 'exempt' }],
  });
  await call('/', { headers: { ...FORGED, connection: 'grantquota-user, grantquota-agent, x-forwarded-for, host' } });
  await call('/', { headers: { ...FORGED, authorization: await bearer('web-app') } });
  await call('/', { headers: { ...FORGED, authorization: await bearer('b1') } });
  await call('/open', { headers: FORGED });
  expect(seen.map(({ headers }) => matching(headers, /grantquota/))).toEqual([
    { 'grantquota-user': 'u1', 'grantquota-agent': 'a1' },
    { 'grantquota-user': 'u1', 'grantquota-person': 'true' },
    { 'grantquota-user': 'u1', 'grantquota-agent': 'b1', 'grantquota-operator': 'beta' },
    {},
  ]);
  expect(seen[0].headers['x-forwarded-for']).toBe('127.0.0.1');
});

test.for([
  ['auth0|ann@example.com', 'auth0|ann@example.com'],
  [' a\r\nb: c\0', '%20a%0D%0Ab:%20c%00'],
  ['é😀%41+,', '%C3%A9%F0%9F%98%80%2541%2B%2C'],
])('the id %j is sent as %s', async ([id, encoded]) => {
  const { call, seen, issuer } = await startSite();
  const token = await issuer.sign({ sub: id, client_id: 'a1', act: { sub: id } });
  await call('/', { headers: { authorization: `Bearer ${token}` } });
  expect(seen[0].headers).toMatchObject({ 'grantquota-user': encoded, 'grantquota-agent': encoded });
  expect(decodeURIComponent(encoded)).toBe(id);
});

test('of two Authorization headers, the upstream sees only the one that was charged', async () => {
  const { call, seen, bearer, authorization } = await startSite();
  await call('/', { headers: { authorization: [authorization, await bearer('web-app')] } });
  expect(seen[0].headersDistinct).toMatchObject({ authorization: [authorization], 'grantquota-agent': ['a1'] });
});

test('Host is kept, and forwarding headers from an unlisted peer are replaced', async () => {
  const { call, seen } = await startSite({ trustedProxies: ['10.0.0.0/8'] });
  await call('/', { headers: FORWARDING });
  expect(matching(seen[0].headers, /host|forwarded|real/)).toEqual({
    host: 'api.example.com',
    'x-forwarded-for': '127.0.0.1',
    'x-forwarded-proto': 'http',
    'x-forwarded-host': 'api.example.com',
  });
});

test('forwarding headers from a trusted proxy are extended', async () => {
  const { call, seen } = await startSite({ trustedProxies: ['127.0.0.0/8'] });
  await call('/', { headers: FORWARDING });
  expect(matching(seen[0].headers, /host|forwarded|real/)).toEqual({
    ...matching(FORWARDING, /^[^_]+$/),
    'x-forwarded-for': '192.0.2.1, 127.0.0.1',
    forwarded: 'for=192.0.2.1, for=127.0.0.1',
  });
});

test.for(['192.0.2.1', '192.0.2.0/24', '::ffff:192.0.2.1'])('%s trusts both forms of an IPv4 address', (range) => {
  const peerOf = createPeers([rangeSchema.parse(range)]);
  for (const remoteAddress of ['192.0.2.1', '::ffff:192.0.2.1']) {
    expect(peerOf({ remoteAddress })).toEqual({ address: '192.0.2.1', trusted: true });
  }
  for (const remoteAddress of ['192.0.3.1', '2001:db8::1']) expect(peerOf({ remoteAddress }).trusted).toBe(false);
});

test('hop-by-hop headers are dropped both ways', async () => {
  const hop = { connection: 'X-Hop', 'x-hop': '1', 'proxy-connection': 'keep-alive', te: 'trailers', 'x-end': '1' };
  const { call, seen } = await startSite({}, (_, response) => response.writeHead(200, hop).end());
  const { headers } = await call('/', { headers: hop });
  for (const got of [headers, seen[0].headers]) {
    expect(matching(got, /hop|proxy|^te$|end|^connection/)).toEqual({ connection: 'keep-alive', 'x-end': '1' });
  }
});

test('cookies stay apart, bytes stay as sent, and the upstream keeps its own limits', async () => {
  const sent = {
    'set-cookie': ['a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT', 'b=2'],
    'content-disposition': Buffer.from('attachment; filename="日本.txt"').toString('latin1'),
    'x-ratelimit-remaining': '3',
  };
  const { call } = await startSite({}, (_, response) => {
    const rest = { ratelimit: '"app";r=3', 'grantquota-note': 'private', 'content-length': 2 };
    response.writeHead(200, { ...sent, ...rest }).end(Buffer.from('ok'));
  });
  const { headers } = await call();
  expect(headers).toMatchObject(sent);
  expect(headers.ratelimit).toMatch(/^"grant_1h";r=49.*"app";r=3$/);
  expect(headers).not.toHaveProperty('grantquota-note');
});

test('a whole URL as the target becomes a path and a Host, and * is refused', async () => {
  const { call, seen } = await startSite();
  await call('http://api.example.com?a=1');
  expect(seen[0]).toMatchObject({ url: '/?a=1', headers: { host: 'api.example.com' } });
  expect((await call('*', { method: 'OPTIONS' })).status).toBe(400);
});
