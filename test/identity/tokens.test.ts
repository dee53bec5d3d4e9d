import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from 'jose';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { createIdentifier } from '../../src/identity/index.ts';
import { authSchema } from '../../src/identity/schema.ts';
import { UNKNOWN_AGENT } from '../../src/identity/subject.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { AUDIENCE, startIssuer } from '../support/issuer.ts';

const user = [{ limit: 10, per: '1m' }];
const acme = { clients: ['acme-agent'], origins: ['https://acme.example'] };
const policy = { user, plans: { pro: { user } }, operators: { acme, beta: { clients: ['partner:beta-agent'] } } };
const NOW = 1_800_000_000;
const CLAIMS = { sub: 'u', client_id: 'a' };

const unverified = (caller) => (caller.person ? caller : { operator: null, ...caller });

async function setUp({ auth = {}, fetch } = {}) {
  const clock = { ms: NOW * 1000 };
  const now = () => clock.ms;
  const issuer = await startIssuer({ now });
  onTestFinished(issuer.close);
  const errors = [];
  const onError = ({ message }) => errors.push(message);
  const quotas = createQuotas({ policy });
  const identify = createIdentifier({ ...issuer.auth, ...auth, quotas, now, fetch, onError });
  const withHeaders = (headers) => identify({ method: 'GET', target: '/', header: (name) => headers[name] });
  const withHeader = (authorization) => withHeaders({ authorization });
  const withToken = (token) => withHeader(`Bearer ${token}`);
  const withClaims = async (claims) => withToken(await issuer.sign(claims));
  return { clock, issuer, quotas, errors, withHeaders, withHeader, withToken, withClaims };
}

test.each([
  [{ client_id: 'web-app' }, { person: true }],
  [{ azp: 'web-app' }, { person: true }],
  [{ client_id: 'a', azp: 'web-app' }, { agent: 'a' }],
  [{ client_id: 'acme-agent' }, { agent: 'acme-agent', operator: 'acme' }],
  [
    { client_id: 'acme-agent', act: { sub: 'bot' } },
    { agent: 'bot', operator: 'acme', client: 'acme-agent' },
  ],
  [
    { client_id: 'web-app', act: { sub: 'bot', act: { sub: 'earlier' } } },
    { agent: 'earlier', actors: ['earlier', 'bot'], client: 'web-app' },
  ],
  [{ client_id: 'web-app', act: {} }, { agent: 'web-app' }],
  [{}, { agent: UNKNOWN_AGENT }],
  [
    { client_id: 'a', act: { sub: 'acme-agent' } },
    { agent: 'acme-agent', client: 'a' },
  ],
  [{ client_id: 'https://acme.example/app' }, { agent: 'https://acme.example/app', operator: 'acme' }],
  [
    { sub: 'web-app', client_id: 'web-app' },
    { user: 'web-app', machine: true },
  ],
  [
    { sub: undefined, client_id: 'acme-agent' },
    { user: 'acme-agent', machine: true, operator: 'acme' },
  ],
])('a token with %j is %j', async (claims, caller) => {
  const { withClaims } = await setUp();
  expect(await withClaims({ sub: 'u', ...claims })).toEqual({
    kind: 'caller',
    caller: { user: 'u', ...unverified(caller) },
  });
});

test.each([
  [{ iss: 'https://other.example.com' }, 'iss claim'],
  [{ aud: 'web-app' }, 'aud claim'],
  [{ exp: undefined }, 'exp claim is missing'],
  [{ exp: NOW }, 'expired'],
  [{ nbf: NOW + 60 }, 'nbf claim'],
  [{ sub: undefined, client_id: undefined }, 'sub claim'],
  [{ sub: '' }, 'sub claim'],
  [{ client_id: ['web-app'] }, 'client_id'],
  [{ act: { sub: 7 } }, 'act.sub'],
  [{ sub: undefined, username: 'ann' }, 'sub claim is missing'],
  [{ sub: '(machine)42' }, 'reserved'],
  [{ client_id: '(signed:acme)' }, 'reserved'],
  [{ act: { sub: '(unverified)' } }, 'reserved'],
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

  test('that were withdrawn during a quiet spell let no token in', async () => {
    const { clock, issuer, withToken } = await setUp();
    const old = await issuer.sign(CLAIMS);
    await withToken(old);
    await issuer.rotate();
    clock.ms += 600_000;
    expect((await withToken(old)).kind).toBe('invalid');
  });

  test('that may be newer than the last fetch are unreachable until the next, and not invalid', async () => {
    const { clock, issuer, withToken, withClaims } = await setUp();
    await withClaims(CLAIMS);
    await issuer.rotate();
    const withdrawn = await issuer.sign({ ...CLAIMS, iat: NOW });
    await issuer.rotate();
    const token = await issuer.sign({ ...CLAIMS, iat: NOW });
    expect((await withToken(token)).kind).toBe('unreachable');
    expect((await withClaims({ ...CLAIMS, iat: NOW - 60 })).kind).toBe('invalid');
    clock.ms += 5000;
    expect([(await withToken(withdrawn)).kind, (await withToken(token)).kind]).toEqual(['invalid', 'caller']);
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
    expect((await withClaims({ ...CLAIMS, iss: issuer })).kind).toBe('unreachable');
    expect(errors).toEqual([expect.stringContaining(message)]);
  });
});

test('firstParty must be written, even if it is empty', () => {
  const auth = { issuer: 'https://login.example.com', audience: AUDIENCE };
  expect(authSchema.safeParse(auth).error?.issues[0].message).toContain('write [] if there are none');
  expect(authSchema.parse({ ...auth, firstParty: [] }).issuer).toBe(auth.issuer);
});

describe('presets', () => {
  const AGENT = { user: 'u', agent: 'a' };
  const MACHINE = { user: 'm', machine: true };
  test.each([
    ['auth0', { sub: 'u', azp: 'a', org_id: 'o', scope: 'read' }, { ...AGENT, tenant: 'o' }],
    ['auth0', { sub: 'u', client_id: 'c', act: { sub: 'a' } }, { ...AGENT, client: 'c' }],
    ['auth0', { sub: 'm@clients', azp: 'm' }, { ...MACHINE, user: 'm@clients', client: 'm' }],
    ['auth0', { sub: 'agt_1', client_id: 'c' }, { ...MACHINE, user: 'agt_1', client: 'c' }],
    ['okta', { sub: 'ann@example.com', uid: 'u', cid: 'a', scp: ['read'] }, AGENT],
    ['okta', { sub: 'm', cid: 'c' }, { ...MACHINE, client: 'c' }],
    ['entra', { sub: 'pairwise', oid: 'u', tid: 't', azp: 'a', scp: 'read' }, { ...AGENT, tenant: 't' }],
    ['entra', { sub: 'pairwise', oid: 'u', appid: 'web-app', scp: 'read' }, { user: 'u', person: true }],
    [
      'entra',
      { sub: 'm', oid: 'm', tid: 't', azp: 'web-app', roles: ['all'] },
      { ...MACHINE, tenant: 't', client: 'web-app' },
    ],
    ['keycloak', { sub: 'u', azp: 'a', typ: 'Bearer', nonce: 'n', preferred_username: 'service-account-x' }, AGENT],
    [
      'keycloak',
      { sub: 'm', azp: 'Job', typ: 'Bearer', preferred_username: 'service-account-job' },
      { ...MACHINE, client: 'Job' },
    ],
    ['cognito', { sub: 'u', client_id: 'a', token_use: 'access', aud: undefined }, AGENT],
    ['cognito', { sub: 'm', client_id: 'm', token_use: 'access', aud: undefined }, MACHINE],
    ['workos', { sub: 'u', client_id: 'a', sid: 's', org_id: 'o' }, { ...AGENT, tenant: 'o' }],
    ['workos', { sub: 'm', client_id: 'm' }, MACHINE],
    ['clerk', { sub: 'u', client_id: 'a', aud: undefined }, AGENT],
    ['clerk', { sub: 'mch_1', aud: undefined }, { ...MACHINE, user: 'mch_1' }],
    ['better-auth', { sub: 'u', client_id: 'a', azp: 'a' }, AGENT],
    ['better-auth', { sub: 'm', client_id: 'm', azp: 'm' }, MACHINE],
  ])('%s reads %j', async (provider, claims, caller) => {
    const { issuer, withToken } = await setUp({ auth: { provider } });
    expect((await withToken(await issuer.sign(claims, 'JWT'))).caller).toEqual(unverified(caller));
  });

  test.each([
    [undefined, { azp: 'web-app', nonce: 'n' }, 'ID token'],
    [undefined, { client_id: 'web-app', at_hash: 'h' }, 'ID token'],
    ['auth0', { aud: [AUDIENCE, 'web-app'], azp: 'web-app' }, 'ID token'],
    ['okta', {}, 'ID token'],
    ['entra', { oid: 'u', tid: 't' }, 'ID token'],
    ['keycloak', { azp: 'web-app', typ: 'ID' }, 'ID token'],
    ['keycloak', { azp: 'a', typ: 'Bearer', sub: undefined }, 'sub claim is missing'],
    ['cognito', { token_use: 'id' }, 'ID token'],
    ['clerk', { aud: 'a' }, 'aud claim'],
    ['workos', { client_id: 'a', aud: undefined }, 'aud claim is missing'],
  ])('%s refuses %j', async (provider, claims, detail) => {
    const { issuer, withToken } = await setUp({ auth: { provider } });
    expect((await withToken(await issuer.sign({ sub: 'u', ...claims }, 'JWT'))).detail).toContain(detail);
  });
});

test('claims are named by path or by URL, and a named agent is not the person', async () => {
  const claims = {
    user: 'ext.id',
    agent: 'bot',
    tenant: 'https://example.com/org.id',
    plan: 'https://example.com/plan',
  };
  const { withClaims } = await setUp({ auth: { claims } });
  const token = { sub: 's', client_id: 'web-app', ext: { id: 7 }, 'https://example.com/org': { id: 'o' } };
  expect((await withClaims(token)).caller).toEqual({ user: '7', tenant: 'o', person: true });
  expect((await withClaims({ ...token, bot: 'b', [claims.plan]: 'pro' })).caller).toMatchObject({
    agent: 'b',
    plan: 'pro',
  });
  expect((await withClaims({ ...token, ext: undefined })).detail).toContain('ext.id claim is missing');
});

test('a remembered token needs no promise, and follows a new policy; an unknown plan is reported once', async () => {
  const { issuer, quotas, errors, withToken } = await setUp({ auth: { claims: { plan: 'plan' } } });
  const token = await issuer.sign({ ...CLAIMS, plan: 'gold' });
  await withToken(token);
  expect(withToken(token).caller).toEqual({ user: 'u', agent: 'a', operator: null });
  expect(errors).toEqual([expect.stringContaining('no plan "gold"')]);
  quotas.setPolicy({ user, plans: { gold: { user } }, operators: { late: { clients: ['a'] } } });
  expect(withToken(token).caller).toMatchObject({ plan: 'gold', operator: 'late' });
});

test("a further issuer's users, tenants and clients never meet the first's", async () => {
  const partner = await startIssuer({ now: () => NOW * 1000 });
  onTestFinished(partner.close);
  const issuers = [{ ...partner.auth, prefix: 'partner', provider: 'workos', firstParty: [] }];
  const { issuer, withToken, withClaims } = await setUp({ auth: { issuers } });
  const callerOf = async (client_id) =>
    (await withToken(await partner.sign({ sub: 'u', org_id: 'o', client_id }))).caller;
  expect((await withClaims(CLAIMS)).caller.user).toBe('u');
  expect(await callerOf('web-app')).toEqual({
    user: 'partner:u',
    tenant: 'partner:o',
    agent: 'partner:web-app',
    operator: null,
  });
  expect((await callerOf('acme-agent')).operator).toBe(null);
  expect((await callerOf('beta-agent')).operator).toBe('beta');
  expect((await callerOf('https://acme.example/app')).operator).toBe('acme');
  expect((await withClaims({ ...CLAIMS, sub: 'partner:u' })).kind).toBe('invalid');
  expect((await withClaims({ ...CLAIMS, client_id: 'partner:beta-agent' })).kind).toBe('invalid');
  expect((await withToken(await partner.sign({ ...CLAIMS, iss: issuer.url }))).kind).toBe('invalid');
});

test('the hook names the user; nobody is 401, and its failure is 503', async () => {
  const users = { a: 42, b: { user: 'bob', tenant: 'o', plan: 'pro' } };
  const hook = async ({ sub }) => (sub === 'down' ? Promise.reject(new Error('no database')) : users[sub]);
  const { errors, withClaims } = await setUp({ auth: { hook } });
  const as = (sub) => withClaims({ sub, client_id: 'web-app' });
  expect((await as('a')).caller).toEqual({ user: '42', person: true });
  expect((await as('b')).caller).toEqual({ ...users.b, person: true });
  expect([(await as('c')).kind, (await as('down')).kind]).toEqual(['invalid', 'unreachable']);
  expect(errors).toEqual([expect.stringContaining('no database')]);
});

test("a cookie's JWT is the person's only if it is a first-party token or has the cookie's own audience", async () => {
  const { issuer, withHeaders, withToken } = await setUp({
    auth: { cookie: { name: 'jwt', audience: ['site', AUDIENCE] } },
  });
  const inCookie = async (claims, headers = {}) =>
    withHeaders({ cookie: `a=b; jwt=${await issuer.sign({ sub: 'u', ...claims }, 'JWT')}`, ...headers });
  expect((await inCookie({ aud: 'site' })).caller.person).toBe(true);
  expect((await inCookie({ client_id: 'web-app' })).caller.person).toBe(true);
  expect((await inCookie({ aud: 'site', client_id: 'a' })).caller.agent).toBe('a');
  expect((await inCookie({ aud: 'site', act: { sub: 'a' } })).caller.agent).toBe('a');
  expect((await inCookie({})).caller.agent).toBe(UNKNOWN_AGENT);
  expect(await inCookie({ exp: NOW })).toEqual({ kind: 'none', detail: expect.stringContaining('expired') });
  expect((await withToken(await issuer.sign({ sub: 'u', aud: 'site' }))).kind).toBe('invalid');
  expect((await inCookie({ aud: 'site' }, { authorization: `Bearer ${await issuer.sign(CLAIMS)}` })).caller.agent).toBe(
    'a',
  );
  for (const authorization of ['Bearer bad', 'DPoP x']) {
    expect((await inCookie({ aud: 'site' }, { authorization })).kind).toBe('invalid');
  }
});

test("a further issuer's JWT in the cookie is read by that issuer's prefix and first-party clients", async () => {
  const partner = await startIssuer({ now: () => NOW * 1000 });
  onTestFinished(partner.close);
  const issuers = [{ ...partner.auth, prefix: 'partner', firstParty: [] }];
  const cookie = { name: 'jwt', issuer: partner.url, audience: ['site', AUDIENCE] };
  const { withHeaders } = await setUp({ auth: { issuers, cookie } });
  const callerOf = async (claims) => (await withHeaders({ cookie: `jwt=${await partner.sign(claims)}` })).caller;
  expect(await callerOf({ sub: 'u', client_id: 'web-app' })).toEqual({
    user: 'partner:u',
    agent: 'partner:web-app',
    operator: null,
  });
  expect(await callerOf({ sub: 'u', aud: 'site' })).toEqual({ user: 'partner:u', person: true });
});

test.each([{ hook: ({ uid }) => uid }, { claims: { user: 'uid' } }])(
  'with %o, a machine cannot have the id of a user',
  async (auth) => {
    const { withClaims } = await setUp({ auth });
    expect((await withClaims({ sub: 'u', uid: 42, client_id: 'a' })).caller.user).toBe('42');
    expect((await withClaims({ sub: '42', client_id: '42' })).caller.user).toBe('(machine)42');
  },
);

test('why a signature failed is reported, once a minute for each reason', async () => {
  const { clock, issuer, errors, withHeaders } = await setUp({ auth: { publicUrl: AUDIENCE } });
  const authorization = `Bearer ${await issuer.sign({ sub: 'u', client_id: 'web-app' })}`;
  const send = (id) => withHeaders({ authorization, 'signature-agent': `"https://${id}.example/?${'x'.repeat(999)}"` });
  for (let id = 0; id < 20; id++) expect((await send(id)).caller.agent).toBe('(unverified)');
  expect(errors).toEqual([expect.stringMatching(/https:\/\/0\.example\/".* needs the Signature, /)]);
  clock.ms += 60_000;
  await send(20);
  expect(errors).toHaveLength(2);
});
