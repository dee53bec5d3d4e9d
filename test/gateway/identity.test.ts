import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { clientCredentialsGrant, refreshTokenGrant } from 'openid-client';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratchFolder } from '../support/files.ts';
import { SESSION_SECRET, startSite } from '../support/gateway.ts';
import { AUDIENCE } from '../support/issuer.ts';
import { CLIENT_SECRET, startProvider, visitor } from '../support/oidc.ts';
import { freePort } from '../support/server.ts';
import { agentSigner, directoryOf } from '../support/signer.ts';

const user = [{ limit: 100, per: '1h' }];
const USAGE = '/_quota/account/api/usage';

/** Answers with what the gateway said of the caller. */
const tell = ({ headers }, response) => {
  const told = Object.entries(headers).filter(([name]) => name.startsWith('grantquota-'));
  response.end(JSON.stringify(Object.fromEntries(told.map(([name, value]) => [name.slice(11), value]))));
};

async function start(config, fetchKeys?) {
  const site = await startSite(config, tell, fetchKeys);
  const send = (headers = {}, path = '/') => fetch(site.gateway.url + path, { headers, redirect: 'manual' });
  /** What the upstream is told, or else the status. */
  const who = async (headers?, path?) => {
    const response = await send(headers, path);
    return response.ok ? response.json() : response.status;
  };
  return { ...site, send, who, whose: (token) => who({ authorization: `Bearer ${token}` }) };
}

async function provider(options = {}) {
  const oidc = await startProvider({ clients: ['a1', 'web-app'], ...options });
  onTestFinished(oidc.close);
  return oidc;
}

test('the code flow, refresh, dynamic registration and client credentials each give the right caller', async () => {
  const job = { client_id: 'job', grant_types: ['client_credentials'], response_types: [], redirect_uris: [] };
  const configuration = { features: { clientCredentials: { enabled: true } } };
  const oidc = await provider({ clients: ['a1', 'web-app', job], configuration });
  const { whose, send, who } = await start({ auth: oidc.auth });
  const first = await oidc.authorize('a1', 'ann');
  const second = await refreshTokenGrant(await oidc.client('a1'), first.refresh_token, { resource: AUDIENCE });
  expect(await whose(first.access_token)).toEqual({ user: 'ann', agent: 'a1' });
  const refreshed = await send({ authorization: `Bearer ${second.access_token}` });
  expect(refreshed.headers.get('x-ratelimit-remaining')).toBe('48');
  expect(await whose(first.id_token)).toBe(401);
  expect(await whose((await oidc.authorize('web-app', 'ann')).access_token)).toEqual({ user: 'ann', person: 'true' });

  const registered = await oidc.register();
  const agent = registered.clientMetadata().client_id;
  expect(await whose((await oidc.authorize(registered, 'ann')).access_token)).toEqual({ user: 'ann', agent });

  const own = await clientCredentialsGrant(await oidc.client('job'), { resource: AUDIENCE, scope: 'api' });
  const headers = { authorization: `Bearer ${own.access_token}` };
  const machine = await send(headers);
  expect(await machine.json()).toEqual({ user: 'job', machine: 'true' });
  expect(machine.headers.get('ratelimit-policy')).toBe('"user_1h";q=100;w=3600');
  expect(await who(headers, USAGE)).toBe(403);
});

test('opaque tokens are introspected, and a refresh token is none', async () => {
  const oidc = await provider({ format: () => 'opaque' });
  const introspection = { clientId: 'web-app', clientSecret: CLIENT_SECRET };
  const { whose } = await start({ auth: { ...oidc.auth, introspection } });
  const [ann, bob] = [await oidc.authorize('a1', 'ann'), await oidc.authorize('a1', 'bob')];
  expect(await whose(ann.access_token)).toEqual({ user: 'ann', agent: 'a1' });
  expect([await whose(ann.refresh_token), await whose('made-up')]).toEqual([401, 401]);
  oidc.down = true;
  expect([(await whose(ann.access_token)).user, await whose(bob.access_token)]).toEqual(['ann', 503]);
});

test('a new key is 503 while its issuer is down, and then works with no restart', async () => {
  vi.useFakeTimers({ toFake: ['Date'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const oidc = await provider();
  const { whose } = await start({ auth: oidc.auth });
  const tokenOf = async (name) => (await oidc.authorize('a1', name)).access_token;
  const [ann, bob] = [await tokenOf('ann'), await tokenOf('bob')];
  await whose(ann);
  await oidc.rotate();
  const eve = await tokenOf('eve');
  oidc.down = true;
  vi.setSystemTime(Date.now() + 6000);
  expect([await whose(eve), await whose(bob)]).toEqual([503, { user: 'bob', agent: 'a1' }]);
  oidc.down = false;
  vi.setSystemTime(Date.now() + 6000);
  expect(await whose(eve)).toEqual({ user: 'eve', agent: 'a1' });
});

test("a user's agents from one operator stop at its limit, while other agents and the person go on", async () => {
  const operators = { acme: { clients: ['acme-1', 'acme-2'], limits: [{ limit: 3, per: '1h' }] } };
  const { issuer, whose } = await start({ policy: { user, operators } });
  const call = async (client_id, more = {}) => whose(await issuer.sign({ sub: 'u', client_id, ...more }));
  expect(await call('other', { act: { sub: 'acme-1' } })).toEqual({ user: 'u', agent: 'acme-1' });
  for (const client of ['acme-1', 'acme-2', 'acme-1']) expect((await call(client)).operator).toBe('acme');
  expect([await call('acme-1'), await call('acme-2')]).toEqual([429, 429]);
  expect([(await call('other')).agent, (await call('web-app')).person]).toEqual(['other', 'true']);
});

test('unknown callers are limited by address, whatever they say it is', async () => {
  const config = {
    policy: { user, anonymous: [{ limit: 2, per: '1h' }] },
    routes: [{ match: '/', access: 'optional' }],
  };
  const from = (address) => ({ 'x-forwarded-for': address });
  const direct = await start(config);
  for (const address of ['192.0.2.1', '192.0.2.2']) expect(await direct.who(from(address))).toEqual({});
  const refusal = await direct.send({ ...from('192.0.2.3'), authorization: 'Bearer bad' });
  expect(await refusal.json()).toMatchObject({ status: 429, detail: expect.stringContaining('not signed in') });
  expect(refusal.headers.get('ratelimit')).not.toContain('grant');
  expect((await direct.who({ authorization: direct.authorization })).agent).toBe('a1');

  const { who } = await start({ ...config, trustedProxies: ['127.0.0.1'] });
  const answers = [];
  for (const address of ['192.0.2.1', '::ffff:192.0.2.1', '192.0.2.1', '192.0.2.2'])
    answers.push(await who(from(address)));
  expect(answers).toEqual([{}, {}, 429, {}]);
});

test("the application's cookie is the person, on the page too, but not beside a key or a signature", async () => {
  const known = { 'sid=1': { user: 'ann', tenant: 't', plan: 'gone' }, k1: { user: 'ann', tenant: 't', agent: 'cli' } };
  const app = createServer(({ headers }, response) => {
    const answer = known[headers.cookie ?? headers['x-api-key']];
    response.writeHead(answer ? 200 : 401).end(JSON.stringify(answer));
  });
  await once(app.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => app.close().closeAllConnections());
  const acme = agentSigner('https://acme.example');
  const publicUrl = 'https://api.example.com';
  const { who, send, call } = await start(
    {
      publicUrl,
      auth: { session: { url: `http://127.0.0.1:${app.address().port}`, cookies: ['sid'], headers: ['x-api-key'] } },
      account: { signInUrl: 'https://example.com/login' },
      policy: { user, operators: { acme: { signatureAgents: ['https://acme.example'] } } },
    },
    async (url, init) => (String(url).startsWith('https://acme.example/') ? directoryOf([acme.jwk]) : fetch(url, init)),
  );
  const cookie = 'sid=1';
  const ann = { user: 'ann', tenant: 't' };
  expect(await who({ cookie })).toEqual({ ...ann, person: 'true' });
  expect(await who({ cookie, 'x-api-key': 'k1' })).toEqual({ ...ann, agent: 'cli' });
  expect([await who({ cookie, 'x-api-key': 'k2' }), await who({ cookie: 'sid=2' })]).toEqual([401, 401]);

  const signed = { cookie, ...(await acme.sign(`${publicUrl}/`)) };
  expect(await who(signed)).toEqual({ ...ann, agent: '(signed:acme)', operator: 'acme' });
  const forOtherHost = { cookie, ...(await acme.sign('https://other.example/')) };
  for (const headers of [signed, forOtherHost, { cookie, 'signature-agent': 'broken' }]) {
    expect(await who(headers)).toEqual({ ...ann, agent: '(unverified)' });
  }

  const { grants } = await who({ cookie }, USAGE);
  expect(grants.map(({ agent }) => agent).sort()).toEqual(['(signed:acme)', '(unverified)', 'cli']);
  expect(await who({ cookie, 'x-api-key': 'k1' }, USAGE)).toBe(403);
  expect(await who({ cookie, ...(await acme.sign(publicUrl + USAGE)) }, USAGE)).toBe(403);
  expect((await send({}, '/_quota/account')).headers.get('location')).toBe('https://example.com/login');
  expect((await call('/_quota/account', { method: 'TRACE' })).status).toBe(405);
});

test('a signature makes an agent of a first-party token', async () => {
  const { who, bearer } = await start({});
  const headers = { authorization: await bearer('web-app'), 'signature-agent': '"https://acme.example"' };
  expect([await who(headers), await who(headers, USAGE)]).toEqual([{ user: 'u1', agent: '(unverified)' }, 403]);
});

test('a sign-in names its user as tokens do, through the prefix and the hook', async () => {
  const origin = `http://127.0.0.1:${await freePort()}`;
  const page = `${origin}/_quota/account`;
  const oidc = await provider({ clients: ['a1', { client_id: 'page', redirect_uris: [`${page}/callback`] }] });
  const hook = join(scratchFolder(), 'user.mjs');
  writeFileSync(hook, "export default (_, { user }) => ({ user: user.toUpperCase(), tenant: 't', plan: 'pro' });");
  const { whose, who } = await start({
    listen: new URL(origin).host,
    publicUrl: origin,
    auth: { ...oidc.auth, issuer: 'http://127.0.0.1:1', issuers: [{ ...oidc.auth, prefix: 'b' }], hook },
    account: {
      login: { issuer: oidc.url, clientId: 'page', clientSecret: CLIENT_SECRET, sessionSecret: SESSION_SECRET },
    },
    policy: { user, plans: { pro: { user } } },
  });
  const { access_token } = await oidc.authorize('a1', 'ann');
  expect(await whose(access_token)).toEqual({ user: 'B:ANN', tenant: 't', plan: 'pro', agent: 'b:a1' });
  const ann = visitor();
  await ann.visit(await ann.signIn(page, 'ann', `${page}/callback`));
  expect((await who({ cookie: ann.cookie() }, USAGE)).grants).toMatchObject([{ agent: 'b:a1' }]);
  expect(await who({ cookie: ann.cookie(), 'signature-agent': 'x' }, USAGE)).toBe(403);
});
