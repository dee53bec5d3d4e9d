import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { describe, expect, test } from 'vitest';
import { hintFor } from '../../src/cli/whoami.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { startSite } from '../support/gateway.ts';
import { AUDIENCE } from '../support/issuer.ts';

const ISSUER = 'https://login.example.com';
const { privateKey, publicKey } = await generateKeyPair('ES256');
const jwk = { ...(await exportJWK(publicKey)), kid: 'k' };

/** An issuer whose documents come from a fake `fetch`. `introspected` is its answer about any token. */
function setUp(auth, { at = ISSUER, discovery = {}, key = {}, introspected = {} } = {}) {
  const documents = {
    [`${at}/.well-known/openid-configuration`]: {
      issuer: ISSUER,
      jwks_uri: `${ISSUER}/keys`,
      introspection_endpoint: `${ISSUER}/introspect`,
      ...discovery,
    },
    [`${ISSUER}/keys`]: { keys: [{ ...jwk, ...key }] },
    [`${ISSUER}/introspect`]: introspected,
  };
  const errors = [];
  const identify = createIdentifier({
    issuer: ISSUER,
    audience: AUDIENCE,
    firstParty: ['web-app'],
    ...auth,
    quotas: createQuotas({ policy: { user: [{ limit: 10, per: '1m' }] } }),
    fetch: async (url) => Response.json(documents[url] ?? {}, { status: documents[url] ? 200 : 404 }),
    onError: ({ message }) => errors.push(message),
  });
  const withToken = (token) => identify(new Request(AUDIENCE, { headers: { authorization: `Bearer ${token}` } }));
  const withClaims = async (claims) => {
    const jwt = new SignJWT({ iss: ISSUER, ...claims }).setExpirationTime('1h');
    return withToken(await jwt.setProtectedHeader({ alg: 'ES256', kid: 'k' }).sign(privateKey));
  };
  return { errors, withToken, withClaims };
}

const introspection = { clientId: 'api', clientSecret: 'secret' };

test.each([
  ['workos', { sid: 'session_1', org_id: 'o' }, { person: true, tenant: 'o' }],
  ['workos', { sid: 'session_1', act: { sub: 'admin' } }, { agent: 'admin' }],
  ['workos', { sid: 'session_1', client_id: 'other' }, { agent: 'other' }],
  ['workos', { sid: 'app_consent_1', aud: AUDIENCE }, { agent: '(unknown)' }],
  ['clerk', { sid: 'sess_1' }, { person: true }],
  ['clerk', { sid: 'sess_1', azp: 'https://other.example' }, { agent: 'https://other.example' }],
  ['clerk', { sid: 'sess_1', client_id: 'a' }, { agent: 'a' }],
  ['clerk', {}, { agent: '(unknown)' }],
  ['keycloak', { aud: AUDIENCE, azp: 'web-app', client_id: 'web-app', clientHost: '192.0.2.1' }, { machine: true }],
  ['keycloak', { aud: AUDIENCE, azp: 'job', jti: 'trrtcc:1' }, { machine: true }],
  ['keycloak', { aud: AUDIENCE, azp: 'a', jti: 'onrtac:1', sid: 's' }, { agent: 'a' }],
])('%s reads %j as %j', async (provider, claims, caller) => {
  const { caller: found } = await setUp({ provider }).withClaims({ sub: 'u', ...claims });
  expect(found).toMatchObject({ user: 'u', ...caller });
});

describe('a lightweight token of Keycloak', () => {
  const claims = { typ: 'Bearer', azp: 'web-app', sid: 's' };

  test('is introspected, and a whole token is not', async () => {
    const introspected = { ...claims, active: true, sub: 'u', aud: AUDIENCE };
    const { withClaims } = setUp({ provider: 'keycloak', introspection }, { introspected });
    expect((await withClaims(claims)).caller).toEqual({ user: 'u', person: true });
    expect((await withClaims({ ...claims, sub: 'v', aud: AUDIENCE })).caller.user).toBe('v');
  });

  test.each([
    ['keycloak', {}],
    ['keycloak', { aud: AUDIENCE }],
    [undefined, { aud: AUDIENCE }],
  ])('is otherwise refused under provider %s with %j, and whoami names the setting', async (provider, more) => {
    const identity = await setUp({ provider }).withClaims({ ...claims, ...more });
    expect(identity.kind).toBe('invalid');
    expect(hintFor(identity)).toContain('auth.introspection');
  });
});

describe("Entra ID's multi-tenant issuer", () => {
  const [ONE, OTHER] = ['1', '2'].map((digit) => `${digit.repeat(8)}-aaaa-bbbb-cccc-dddddddddddd`);
  const PERSONAL = '9188040d-6c67-4c5b-b112-36a304b66dad';
  const of = (tenant) => `${ISSUER}/${tenant}/v2.0`;
  const claimsOf = (tid, iss = of(tid)) => ({ iss, tid, aud: AUDIENCE, oid: 'u', azp: 'a', scp: 'read' });
  const entra = (written, at, key) =>
    setUp(
      { provider: 'entra', issuer: of(written) },
      { at: of(at), key, discovery: { issuer: of('{tenantid}'), subject_types_supported: ['pairwise'] } },
    );

  test.each([
    ['{tenantid}', 'common', 'caller'],
    ['common', 'common', 'caller'],
    ['organizations', 'organizations', 'invalid'],
  ])("written with %s, takes each tenant's own tokens", async (written, at, personal) => {
    const { withClaims } = entra(written, at, { issuer: of('{tenantid}') });
    for (const tenant of [ONE, OTHER]) expect((await withClaims(claimsOf(tenant))).caller).toMatchObject({ tenant });
    expect((await withClaims(claimsOf(PERSONAL))).kind).toBe(personal);
    for (const claims of [claimsOf(ONE, of(OTHER)), claimsOf('{tenantid}'), claimsOf(undefined, of(ONE))]) {
      expect((await withClaims(claims)).kind).toBe('invalid');
    }
  });

  test("does not let one tenant's key sign for another", async () => {
    const { withClaims } = entra('common', 'common', { issuer: of(ONE) });
    expect((await withClaims(claimsOf(ONE))).kind).toBe('caller');
    expect((await withClaims(claimsOf(OTHER))).kind).toBe('invalid');
  });
});

describe('an issuer with pairwise subjects', () => {
  const claims = { sub: 'pairwise', uid: 'u', client_id: 'a', aud: AUDIENCE };
  const offering = (...types) => ({
    discovery: { subject_types_supported: types },
    introspected: { ...claims, active: true },
  });

  test('is an error that names claims.user, for JWTs and opaque tokens', async () => {
    const { errors, withClaims, withToken } = setUp({ introspection }, offering('pairwise'));
    expect([(await withClaims(claims)).kind, (await withToken('opaque')).kind]).toEqual(['unreachable', 'unreachable']);
    expect(errors).toEqual([expect.stringContaining('claims.user'), expect.stringContaining('claims.user')]);
  });

  test.each([
    [{ claims: { user: 'uid' } }, ['pairwise']],
    [{ hook: ({ uid }) => uid }, ['pairwise']],
    [{}, ['pairwise', 'public']],
  ])('works with %o, if it offers %j', async (auth, types) => {
    expect((await setUp(auth, offering(...types)).withClaims(claims)).kind).toBe('caller');
  });
});

test('MCP clients are sent to authorizationServer, where that differs from the issuer', async () => {
  const auth = {
    issuer: 'https://sts.example.com/t/',
    authorizationServer: ISSUER,
    audience: AUDIENCE,
    firstParty: [],
  };
  const { call } = await startSite({ auth, mcp: {}, publicUrl: AUDIENCE });
  const { body } = await call('/.well-known/oauth-protected-resource/mcp');
  expect(JSON.parse(body).authorization_servers).toEqual([ISSUER]);
});
