import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from 'jose';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { bearerIdentifier } from '../../src/identity/bearer.ts';
import { UNKNOWN_AGENT } from '../../src/identity/claims.ts';
import { authSchema } from '../../src/identity/schema.ts';
import { compilePolicy } from '../../src/policy/policy.ts';
import { AUDIENCE, startIssuer } from '../support/issuer.ts';

const policy = compilePolicy({ user: [{ limit: 10, per: '1m' }], operators: { acme: { clients: ['acme-agent'] } } });
const NOW = 1_800_000_000;
const CLAIMS = { sub: 'u', client_id: 'a' };

async function setUp({ auth = {}, fetch } = {}) {
  const clock = { ms: NOW * 1000 };
  const now = () => clock.ms;
  const issuer = await startIssuer({ now });
  onTestFinished(issuer.close);
  const errors = [];
  const onError = ({ message }) => errors.push(message);
  const identify = bearerIdentifier({
    auth: authSchema.parse({ ...issuer.auth, ...auth }),
    policy,
    now,
    fetch,
    onError,
  });
  const withHeader = (value) => identify({ header: () => value });
  const withToken = (token) => withHeader(`Bearer ${token}`);
  const withClaims = async (claims) => withToken(await issuer.sign(claims));
  return { clock, issuer, errors, withHeader, withToken, withClaims };
}

test.each([
  [{ client_id: 'web-app' }, { person: true }],
  [{ azp: 'web-app' }, { person: true }],
  [{ client_id: 'a', azp: 'web-app' }, { agent: 'a' }],
  [{ client_id: 'acme-agent' }, { agent: 'acme-agent', operator: 'acme' }],
  [
    { client_id: 'acme-agent', act: { sub: 'bot' } },
    { agent: 'bot', operator: 'acme' },
  ],
  [{ client_id: 'web-app', act: { sub: 'bot', act: { sub: 'earlier' } } }, { agent: 'bot' }],
  [{ client_id: 'web-app', act: {} }, { agent: 'web-app' }],
  [{}, { agent: UNKNOWN_AGENT }],
])('a token with %j is %j', async (claims, caller) => {
  const { withClaims } = await setUp();
  expect(await withClaims({ sub: 'u', ...claims })).toEqual({ kind: 'caller', caller: { user: 'u', ...caller } });
});

test.each([
  [{ iss: 'https://other.example.com' }, 'iss claim'],
  [{ aud: 'web-app' }, 'aud claim'],
  [{ exp: undefined }, 'exp claim is missing'],
  [{ exp: NOW }, 'expired'],
  [{ nbf: NOW + 60 }, 'nbf claim'],
  [{ sub: undefined }, 'sub claim'],
  [{ sub: '' }, 'sub claim'],
  [{ client_id: ['web-app'] }, 'client_id'],
  [{ act: { sub: 7 } }, 'act.sub'],
])('a token with %o is invalid', async (claims, detail) => {
  const { withClaims } = await setUp();
  expect(await withClaims({ ...CLAIMS, ...claims })).toEqual({
    kind: 'invalid',
    detail: expect.stringContaining(detail),
  });
});

test('unsigned, symmetric, altered and malformed tokens are invalid', async () => {
  const { issuer, withToken } = await setUp();
  const claims = { ...CLAIMS, iss: issuer.url, aud: AUDIENCE, exp: NOW + 60 };
  const signature = (await issuer.sign(CLAIMS)).split('.')[2];
  const tokens = [
    new UnsecuredJWT(claims).encode(),
    await new SignJWT(claims).setProtectedHeader({ alg: 'HS256', kid: 'key-1' }).sign(new Uint8Array(32)),
    (await issuer.sign({ sub: 'other' })).replace(/[^.]+$/, signature),
    'opaque',
  ];
  for (const token of tokens) expect((await withToken(token)).kind).toBe('invalid');
});

test('the scheme is read in any case, and another scheme is no credentials', async () => {
  const { issuer, withHeader } = await setUp();
  expect((await withHeader(`bearer  ${await issuer.sign(CLAIMS)}`)).kind).toBe('caller');
  expect([await withHeader(undefined), await withHeader('Basic dTpw')]).toEqual([{ kind: 'none' }, { kind: 'none' }]);
});

test('a remembered token ends at its expiry', async () => {
  const { clock, issuer, withToken } = await setUp();
  const token = await issuer.sign({ ...CLAIMS, exp: NOW + 10, nbf: NOW + 2 });
  expect((await withToken(token)).kind).toBe('caller');
  clock.ms += 10_000;
  expect((await withToken(token)).kind).toBe('invalid');
});

describe('keys', () => {
  test('are fetched once for calls at the same time, and not again for each unknown key', async () => {
    const { issuer, withClaims } = await setUp();
    await Promise.all([withClaims(CLAIMS), withClaims(CLAIMS), withClaims(CLAIMS)]);
    await issuer.rotate();
    expect((await withClaims(CLAIMS)).kind).toBe('invalid');
    expect(issuer.requests).toEqual(['/.well-known/openid-configuration', '/jwks']);
  });

  test('rotate with no restart, and a withdrawn one ends its tokens', async () => {
    const { clock, issuer, withToken, withClaims } = await setUp();
    const old = await issuer.sign(CLAIMS);
    expect((await withToken(old)).kind).toBe('caller');
    await issuer.rotate();
    clock.ms += 600_000;
    expect((await withClaims(CLAIMS)).kind).toBe('caller');
    expect((await withToken(old)).kind).toBe('invalid');
  });

  test('that are known work through an outage; others are unreachable until it ends', async () => {
    const { clock, issuer, errors, withClaims } = await setUp();
    await withClaims(CLAIMS);
    issuer.down = true;
    clock.ms += 3_600_000;
    expect((await withClaims(CLAIMS)).kind).toBe('caller');
    await issuer.rotate();
    for (let call = 0; call < 3; call++) expect((await withClaims(CLAIMS)).kind).toBe('unreachable');
    expect(errors).toEqual([expect.stringContaining('answered 503')]);
    issuer.down = false;
    clock.ms += 5000;
    expect((await withClaims(CLAIMS)).kind).toBe('caller');
  });

  test('come from auth.jwks with no discovery, and each is tried for a token with no key id', async () => {
    const pairs = [await generateKeyPair('ES256'), await generateKeyPair('ES256')];
    const keys = await Promise.all(pairs.map(({ publicKey }) => exportJWK(publicKey)));
    const fetch = vi.fn(async () => Response.json({ keys }));
    const { issuer, withToken } = await setUp({ auth: { jwks: 'https://login.example.com/keys' }, fetch });
    const token = new SignJWT({ ...CLAIMS, iss: issuer.url, aud: AUDIENCE, exp: NOW + 60 });
    expect((await withToken(await token.setProtectedHeader({ alg: 'ES256' }).sign(pairs[1].privateKey))).kind).toBe(
      'caller',
    );
    expect(fetch.mock.calls.map(([url]) => url)).toEqual(['https://login.example.com/keys']);
  });

  const issuer = 'https://login.example.com/tenant';
  const onlyAt = (path, document) => async (url) =>
    url.endsWith(path) ? Response.json(document) : new Response(null, { status: 404 });
  test.each([
    [
      'names the issuer',
      onlyAt('/tenant/.well-known/openid-configuration', { issuer: `${issuer}/`, jwks_uri: issuer }),
    ],
    ['not https', onlyAt('/oauth-authorization-server/tenant', { issuer, jwks_uri: 'http://login.example.com/' })],
    ['sent more than', async () => new Response(' '.repeat(2 ** 20 + 1))],
    ['answered 302', async () => Response.redirect(issuer)],
  ])('are not taken from a discovery that fails with "%s"', async (message, fetch) => {
    const { errors, withClaims } = await setUp({ auth: { issuer }, fetch });
    expect((await withClaims(CLAIMS)).kind).toBe('unreachable');
    expect(errors).toEqual([expect.stringContaining(message)]);
  });
});

test('firstParty must be written, even if it is empty', () => {
  const auth = { issuer: 'https://login.example.com', audience: AUDIENCE };
  expect(authSchema.safeParse(auth).error?.issues[0].message).toContain('write [] if there are none');
  expect(authSchema.parse({ ...auth, firstParty: [] }).issuer).toBe(auth.issuer);
});
