import { once } from 'node:events';
import { request } from 'node:http';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { findProgram } from '../support/programs.ts';
import { PROXIES, startProxy } from '../support/proxies.ts';
import { send, startApplication, startChecker } from './site.ts';

const ORIGIN = 'https://app.example.com';
const CONFIG = {
  cors: { origins: [ORIGIN] },
  policy: {
    user: [{ limit: 10, per: '1h' }],
    plans: { pro: { user: [{ limit: 50, per: '1h' }] } },
    anonymous: [{ limit: 100, per: '1h' }],
    operators: { acme: { clients: ['acme-1'] }, banned: { clients: ['banned-1'], access: 'deny' } },
  },
  routes: [
    { match: 'GET /open', access: 'exempt' },
    { match: 'GET /public', access: 'optional' },
    { match: 'POST /export', cost: 3 },
  ],
};
const NAMES = ['User', 'Tenant', 'Plan', 'Person', 'Machine', 'Agent', 'Operator'].map((name) => `Grantquota-${name}`);
const FORGED = Object.fromEntries(NAMES.map((name) => [name, 'forged']));
const PREFLIGHT = { origin: ORIGIN, 'access-control-request-method': 'POST' };

for (const name of PROXIES) {
  describe.skipIf(!findProgram(name))(name, () => {
    let site: Awaited<ReturnType<typeof startChecker>>;
    let application: Awaited<ReturnType<typeof startApplication>>;
    let proxy: Awaited<ReturnType<typeof startProxy>>;
    beforeAll(async () => {
      [site, application] = await Promise.all([startChecker(name, CONFIG), startApplication()]);
      proxy = await startProxy(name, { gateway: site.port, application: application.port });
    });
    afterAll(() => Promise.all([proxy?.stop(), site?.close(), application?.close()]));
    beforeEach(() => void application.seen.splice(0));

    const call = (path: string, headers = {}, options = {}) => send(proxy.url, path, { headers, ...options });
    const identities = () =>
      application.seen.map(({ headers }) =>
        Object.fromEntries(Object.entries(headers).filter(([field]) => /grantquota|ratelimit/.test(field))),
      );

    test('an agent reads its status, which costs nothing and never reaches the application', async () => {
      const { status, body } = await call('/_quota/status', await site.as('curious', 'a1'));
      expect([status, JSON.parse(body).remaining]).toEqual([200, { requests: 5 }]);
      expect([await site.used('curious'), application.seen]).toEqual([0, []]);
    });

    test('a token of 60 KB passes', async () => {
      expect((await call('/', await site.as('large', 'a1', { groups: 'g'.repeat(45_000) }))).status).toBe(200);
    });

    test("the client does not see the application's Grantquota-Cost", async () => {
      const { status, headers } = await call('/', await site.as('reported', 'a1'));
      expect([status, headers['grantquota-cost']]).toEqual([200, undefined]);
    });

    test('an unreachable issuer gives the true 503, and a stopped gateway lets nothing through', async () => {
      const other = await startChecker(name);
      other.issuer.down = true;
      const { url, stop } = await startProxy(name, { gateway: other.port, application: application.port });
      try {
        const options = { headers: await other.as('u', 'a1') };
        const { status, headers, body } = await send(url, '/', options);
        expect([status, headers['retry-after'], JSON.parse(body).status]).toEqual([503, '5', 503]);
        await other.gateway.close();
        expect((await send(url, '/', options)).status).toBe(name === 'caddy' ? 502 : 500);
        expect(application.seen).toEqual([]);
      } finally {
        await Promise.all([stop(), other.close()]);
      }
    });

    test('one agent calls until its true 429, and the second agent and the person go on', async () => {
      const looper = { ...(await site.as('ann', 'looper')), origin: ORIGIN };
      for (const left of ['4', '3', '2', '1', '0']) {
        const { status, headers } = await call('/items', looper);
        expect([status, headers['x-ratelimit-remaining']]).toEqual([200, left]);
      }
      const refused = await call('/items', looper, { method: 'POST', body: 'x'.repeat(2000) });
      expect(refused.status).toBe(429);
      expect(refused.headers).toMatchObject({
        'content-type': 'application/problem+json',
        'cache-control': 'no-store',
        'retry-after': expect.stringMatching(/^\d+$/),
        ratelimit: expect.stringMatching(/^"grant_1h";r=0;/),
        'x-ratelimit-remaining': '0',
        'access-control-allow-origin': ORIGIN,
      });
      expect(refused.headers).not.toHaveProperty('grantquota-refusal');
      expect(JSON.parse(refused.body)).toMatchObject({ status: 429, 'violated-policies': ['grant_1h'] });
      expect(await call('/items', looper, { method: 'HEAD' })).toMatchObject({ status: 429, body: '' });
      expect((await call('/items', await site.as('ann', 'polite'))).status).toBe(200);
      expect((await call('/items', await site.as('ann', 'web-app'))).status).toBe(200);
      expect([application.seen.length, await site.used('ann')]).toEqual([7, 7]);
    });

    test('the client gets the true 401 and 403', async () => {
      const unknown = await call('/items');
      expect([unknown.status, unknown.headers['www-authenticate']]).toEqual([401, 'Bearer']);
      expect(JSON.parse(unknown.body).title).toBe('Unauthorized');
      const banned = await call('/items', await site.as('bob', 'banned-1'));
      expect([banned.status, JSON.parse(banned.body).status]).toEqual([403, 403]);
      expect(application.seen).toEqual([]);
    });

    test.each([201, 403, 500])(
      "the application's %i keeps its body, gains the fields and costs once",
      async (status) => {
        const user = `cy${status}`;
        const headers = { ...(await site.as(user, 'a1')), origin: ORIGIN, 'x-status': status };
        expect(await call('/export?a=%20b', headers, { method: 'POST', body: 'hello' })).toMatchObject({
          status,
          body: 'hello',
          headers: {
            ratelimit: expect.stringMatching(/^"grant_1h";r=2;/),
            'ratelimit-policy': '"grant_1h";q=5;w=3600, "user_1h";q=10;w=3600',
            'x-ratelimit-limit': '5',
            'x-ratelimit-remaining': '2',
            'x-ratelimit-reset': expect.stringMatching(/^\d+$/),
            'access-control-expose-headers': expect.stringContaining('ratelimit-policy'),
          },
        });
        expect([application.seen[0]?.url, await site.used(user)]).toEqual(['/export?a=%20b', 3]);
      },
    );

    test('the application learns the true caller, or none, whatever the client claims', async () => {
      await call('/items', { ...FORGED, ...(await site.as('di', 'acme-1')) });
      await call('/items', { ...FORGED, ...(await site.as('di', 'web-app')) });
      await call('/items', { connection: 'close, Grantquota-Agent', ...(await site.as('{env.HOME}', 'a1')) });
      await call('/items', { ...FORGED, ...(await site.as('job', 'job', { org: 't1', plan: 'pro' })) });
      await call('/public', FORGED);
      const exempt = await call('/open', { ...FORGED, ratelimit: 'forged' });
      await call('/items', { ...FORGED, ...PREFLIGHT }, { method: 'OPTIONS' });
      expect(identities().map(({ ratelimit: _, ...rest }) => rest)).toEqual([
        { 'grantquota-user': 'di', 'grantquota-agent': 'acme-1', 'grantquota-operator': 'acme' },
        { 'grantquota-user': 'di', 'grantquota-person': 'true' },
        { 'grantquota-user': '{env.HOME}', 'grantquota-agent': 'a1' },
        {
          'grantquota-user': 'job',
          'grantquota-machine': 'true',
          'grantquota-tenant': 't1',
          'grantquota-plan': 'pro',
        },
        {},
        {},
        {},
      ]);
      expect(Object.keys(exempt.headers).filter((field) => /grantquota|ratelimit/.test(field))).toEqual([]);
    });

    test('the application learns who pays for a delegated call', async () => {
      await call('/items', await site.as('ida', 'w', { act: { sub: 'w', act: { sub: 'a1' } } }));
      expect(identities()).toMatchObject([{ 'grantquota-agent': 'w', 'grantquota-payer': 'a1' }]);
    });

    test.each(['Grantquota_User', 'Grantquota.User', 'Grantquota-Role', 'Grantquota-Payer'])(
      '%s never gets through',
      async (field) => {
        const { status } = await call('/open', { [field]: 'forged' });
        // nginx drops a name with other separators before it asks.
        const dropped = name === 'nginx' && !field.includes('-');
        expect([status, identities()]).toEqual(dropped ? [200, [{}]] : [400, []]);
      },
    );

    test('a second Authorization header is refused', async () => {
      const authorization = [(await site.as('ed', 'a1')).authorization, (await site.as('other', 'a1')).authorization];
      expect((await call('/items', { authorization })).status).toBe(400);
    });

    test("the application gets every cookie but the gateway's", async () => {
      await call('/open', { cookie: 'a=1; __Host-grantquota-session=secret; b=2' });
      await call('/open', { cookie: 'grantquota-session=secret' });
      expect(application.seen.map(({ headers }) => headers.cookie)).toEqual(['a=1; b=2', undefined]);
    });

    test('a client cannot describe its call as another, nor reach the checks', async () => {
      const lies = {
        'x-forwarded-method': 'GET',
        'x-forwarded-uri': '/open',
        'x-original-method': 'GET',
        'x-original-uri': '/open',
      };
      expect((await call('/export', lies, { method: 'POST' })).status).toBe(401);
      const headers = { ...lies, ...(await site.as('flo', 'a1')) };
      for (const path of ['check', 'refusal', 'account/../check', 'check/../account', '%63heck']) {
        expect((await call(`/_quota/${path}`, headers)).status, path).not.toBe(204);
      }
      expect((await call('/_quota/check', headers)).status).toBe(404);
      expect([application.seen, await site.used('flo')]).toEqual([[], 0]);
    });

    test('an unknown caller is counted by its true address', async () => {
      const left = async (address: string) =>
        Number((await call('/public', { 'x-forwarded-for': address })).headers['x-ratelimit-remaining']);
      const first = await left('192.0.2.1');
      expect(await left('192.0.2.2')).toBe(first - 1);
    });

    test('a preflight reaches the application without credentials, unless it has a body', async () => {
      expect((await call('/items?a=1', PREFLIGHT, { method: 'OPTIONS' })).status).toBe(200);
      for (const framing of [{ 'content-length': 5 }, { 'transfer-encoding': 'chunked' }]) {
        const { status } = await call('/items', { ...PREFLIGHT, ...framing }, { method: 'OPTIONS', body: 'hello' });
        expect(status).toBeGreaterThanOrEqual(400);
      }
      expect(application.seen.map(({ method, url }) => `${method} ${url}`)).toEqual(['OPTIONS /items?a=1']);
    });

    test('a WebSocket handshake is charged and goes through', async () => {
      const headers = { ...(await site.as('gus', 'a1')), connection: 'Upgrade', upgrade: 'websocket' };
      const [, socket] = await once(request(proxy.url, { headers }).end(), 'upgrade');
      socket.destroy();
      expect([identities(), await site.used('gus')]).toEqual([
        [{ 'grantquota-user': 'gus', 'grantquota-agent': 'a1' }],
        1,
      ]);
    });

    test('the account page is served through the proxy, to the person alone', async () => {
      const page = await call('/_quota/account', await site.as('hal', 'web-app'));
      expect([page.status, page.headers['content-type']]).toEqual([200, expect.stringContaining('text/html')]);
      expect((await call('/_quota/account', await site.as('hal', 'a1'))).status).toBe(403);
      expect(application.seen).toEqual([]);
    });
  });
}
