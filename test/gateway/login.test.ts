import { decodeJwt, decodeProtectedHeader } from 'jose';
import { refreshTokenGrant, tokenIntrospection } from 'openid-client';
import { expect, onTestFinished, test, vi } from 'vitest';
import { sealedCookie } from '../../src/gateway/cookies/sealed.ts';
import { SESSION_SECRET, startAccountSite, startSite } from '../support/gateway.ts';
import { startProvider, visitor } from '../support/oidc.ts';

const API = '/api/usage';

test('a person who signs in sees the agents of the user in their access tokens, and nobody else does', async () => {
  const { page, signIn, caller } = await startAccountSite();
  await (await caller('looper', 'ann'))();
  expect(await (await (await signIn('ann')).visit(page)).text()).toContain('looper');
  const other = await (await signIn('bob')).visit(page);
  expect(other.status).toBe(200);
  expect(await other.text()).not.toContain('looper');
});

test('the flow has PKCE, state and a nonce, and no parameter or Host changes where it leads', async () => {
  const { page, oidc, call } = await startAccountSite();
  const person = visitor();
  const start = `${page}/sign-in?next=https://elsewhere.example&redirect_uri=https://elsewhere.example`;
  const asked = await person.signIn(start, 'ann', oidc.url);
  expect(Object.fromEntries(new URL(asked).searchParams)).toEqual({
    client_id: 'page',
    response_type: 'code',
    scope: 'openid',
    redirect_uri: `${page}/callback`,
    code_challenge_method: 'S256',
    code_challenge: expect.stringMatching(/^.{43}$/),
    state: expect.stringMatching(/^.{43}$/),
    nonce: expect.stringMatching(/^.{43}$/),
  });
  const done = await person.visit(await person.signIn(asked, 'ann', `${page}/callback`));
  expect(done.headers.get('location')).toBe('/_quota/account');
  expect(done.headers.getSetCookie()[0]).toMatch(
    /^grantquota-session=[\w.-]+; Max-Age=3600; Path=\/_quota\/account; HttpOnly; SameSite=Lax$/,
  );
  const { headers } = await call('/_quota/account', { headers: { host: 'elsewhere.example', authorization: '' } });
  expect(headers.location).toBe(`${page}/sign-in`);
  expect((await call('/_quota/account', { headers: { host: 'not a host' } })).status).toBe(400);
});

test("one browser's answer from the issuer signs no other in", async () => {
  const { page, oidc } = await startAccountSite();
  const answer = await visitor().signIn(page, 'bob', `${page}/callback`);
  const ann = visitor();
  expect((await ann.visit(answer)).status).toBe(400);
  const mine = new URL(await ann.signIn(page, 'ann', oidc.url)).searchParams.get('state');
  expect((await ann.visit(answer)).status).toBe(400);
  expect((await ann.visit(answer.replace(/state=[^&]*/, `state=${mine}`))).status).toBe(400);
  expect(ann.cookies.has('grantquota-session')).toBe(false);
});

test("a first-party token may use the JSON API, and an agent's or a bad one may not, even beside a session", async () => {
  const { page, signIn, oidc } = await startAccountSite();
  const ann = await signIn('ann');
  const as = async (client) => ({ authorization: `Bearer ${(await oidc.authorize(client, 'ann')).access_token}` });
  expect((await fetch(page + API, { headers: await as('web-app') })).status).toBe(200);
  expect((await fetch(page + API)).status).toBe(401);
  expect((await ann.visit(page + API)).status).toBe(200);
  const headers = await as('looper');
  for (const path of ['', API]) expect((await ann.visit(page + path, { headers })).status).toBe(403);
  for (const authorization of ['Bearer nonsense', headers.authorization.replace('Bearer', 'DPoP')]) {
    expect((await ann.visit(page + API, { headers: { authorization } })).status).toBe(401);
  }
});

test('signing out takes a post from the page, and the next sign-in asks who is there', async () => {
  const { page, origin, oidc, signIn } = await startAccountSite();
  const browser = await signIn('ann');
  await browser.visit(`${page}/sign-out`);
  await browser.visit(`${page}/sign-out`, { method: 'POST', headers: { origin: 'https://elsewhere.example' } });
  expect((await browser.visit(page + API)).status).toBe(200);
  await browser.visit(`${page}/sign-out`, { method: 'POST', headers: { origin } });
  expect((await browser.visit(page + API)).status).toBe(401);
  expect(await browser.signIn(page, 'ann', `${oidc.url}/interaction/`)).toContain('/interaction/');
});

test('userClaim names the user where the ID token has another sub', async () => {
  const idClaims = (user) => (user === 'pairwise-7' ? { uid: 'ann' } : {});
  const { page, signIn, caller, logs } = await startAccountSite({ login: { userClaim: 'uid' }, idClaims });
  await (await caller('looper', 'ann'))();
  expect(await (await (await signIn('pairwise-7')).visit(page)).text()).toContain('looper');
  expect((await signIn('ann')).cookies.has('grantquota-session')).toBe(false);
  expect(logs.join()).toContain('account.login.userClaim');
});

test('an email names a user only once it is verified', async () => {
  const idClaims = (user) => ({ email: 'ann@example.com', email_verified: user === 'ann' });
  const { signIn } = await startAccountSite({ login: { userClaim: 'email', scope: 'openid email' }, idClaims });
  expect((await signIn('ann')).cookies.has('grantquota-session')).toBe(true);
  expect((await signIn('bob')).cookies.has('grantquota-session')).toBe(false);
});

test('with the issuer down, the gateway runs and sign-in says so, until the issuer is back', async () => {
  const { page, origin, oidc, signIn } = await startAccountSite();
  expect(oidc.requests).toEqual([]);
  oidc.down = true;
  expect((await fetch(page)).status).toBe(503);
  expect((await fetch(`${origin}/_quota/health`)).status).toBe(200);
  oidc.down = false;
  const ann = await vi.waitFor(() => signIn('ann'), { timeout: 10_000, interval: 200 });
  oidc.down = true;
  expect((await ann.visit(page)).status).toBe(200);
});

test('a sealed cookie is Secure on https, and opens only unchanged, in time, and for its own use', async () => {
  const options = { purpose: 'session', secret: SESSION_SECRET, origin: 'https://api.example.com', lifeMs: 60_000 };
  const line = await sealedCookie(options).seal({ sub: 'ann' });
  expect(line).toMatch(/^__Host-grantquota-session=[\w.-]+; Max-Age=60; Path=\/; HttpOnly; Secure; SameSite=Lax$/);
  const [pair] = line.split(';');
  const open = (change, cookie = pair) =>
    sealedCookie({ ...options, ...change }).open(new Request(options.origin, { headers: { cookie } }));
  expect(await open({})).toMatchObject({ sub: 'ann' });
  expect(await open({}, pair.slice(0, -4))).toBeUndefined();
  expect(await open({ secret: SESSION_SECRET.toUpperCase() })).toBeUndefined();
  expect(await open({ origin: 'https://staging.example.com' })).toBeUndefined();
  expect(await open({ purpose: 'login' }, pair.replace('session', 'login'))).toBeUndefined();
  vi.setSystemTime(Date.now() + 61_000);
  onTestFinished(() => void vi.useRealTimers());
  expect(await open({})).toBeUndefined();
});

test("the upstream neither sees nor sets the gateway's cookies", async () => {
  const planted = ['grantquota-session=x; Path=/_quota', '__Host-grantquota-session =x', '=grantquota-login=x'];
  const { call, seen } = await startSite({}, (request, response) =>
    response.setHeader('set-cookie', request.url === '/one' ? planted[0] : ['app=1', ...planted]).end(),
  );
  const cookie = '__Host-grantquota-session=s; app=grantquota-1; grantquota-login=l; b=2';
  expect((await call('/', { headers: { cookie } })).headers['set-cookie']).toEqual(['app=1']);
  expect((await call('/one', { headers: { cookie: 'grantquota-session=s' } })).headers['set-cookie']).toBeUndefined();
  expect(seen.map(({ headers }) => headers.cookie)).toEqual(['app=grantquota-1; b=2', undefined]);
});

const login = { clientId: 'page', sessionSecret: SESSION_SECRET };
const publicUrl = 'https://api.example.com';

test.for([
  [{ publicUrl, account: { login } }, 'https://api.example.com/_quota/account'],
  [{ account: 'off', accountUrl: 'https://example.com/agents' }, 'https://example.com/agents'],
  [{ publicUrl }, undefined],
  [{ publicUrl, account: 'off' }, undefined],
])('with %j, a refusal links to %s', async ([config, link]) => {
  const { gateway, call } = await startSite(config);
  await gateway.quotas.pause({ user: 'u1', agent: 'a1' });
  const { body } = await call('/', { headers: { host: 'elsewhere.example' } });
  expect(/ at (\S+)\.$/.exec(JSON.parse(body).detail)?.[1]).toBe(link);
});

test.for([
  [{}, 200],
  [{ account: 'off' }, 404],
])('with %j and no login, the JSON API answers a first-party token with %i', async ([config, status]) => {
  const { call, bearer, seen } = await startSite(config);
  const headers = { authorization: await bearer('web-app') };
  expect((await call(`/_quota/account${API}`, { headers })).status).toBe(status);
  expect((await call('/_quota/account/../../items', { headers })).status).toBe(404);
  expect(seen).toEqual([]);
});

test("a registered agent stays one grant through a refresh and a change of the issuer's key", async () => {
  const { oidc, origin, seen } = await startAccountSite();
  const agent = await oidc.register();
  const first = await oidc.authorize(agent, 'ann');
  await oidc.rotate();
  const second = await refreshTokenGrant(agent, first.refresh_token);
  expect(decodeProtectedHeader(second.access_token).kid).not.toBe(decodeProtectedHeader(first.access_token).kid);
  for (const { access_token } of [first, second]) {
    await fetch(origin, { headers: { authorization: `Bearer ${access_token}` } });
  }
  const id = agent.clientMetadata().client_id;
  expect(seen.map(({ headers }) => headers['grantquota-agent'])).toEqual([id, id]);
});

test("the tests' provider gives each resource its own audience and form of token", async () => {
  const [jwt, opaque] = ['https://one.example.com/', 'https://two.example.com/'];
  const oidc = await startProvider({ clients: ['a1'], format: (resource) => (resource === jwt ? 'jwt' : 'opaque') });
  onTestFinished(oidc.close);
  expect(decodeJwt((await oidc.authorize('a1', 'ann', { resource: jwt })).access_token).aud).toBe(jwt);
  const { access_token } = await oidc.authorize('a1', 'ann', { resource: opaque });
  expect(await tokenIntrospection(await oidc.client('a1'), access_token)).toMatchObject({ sub: 'ann', aud: opaque });
});
