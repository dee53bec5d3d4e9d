import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { sealedCookie } from '../../src/gateway/cookies/sealed.ts';
import { sqlSettings } from '../../src/sql.ts';
import { doing } from '../console/site.ts';
import { count, databases, query } from '../settings/databases.ts';
import { SESSION_SECRET, startAccountSite } from '../support/gateway.ts';
import { hasPostgres } from '../support/postgres.ts';
import { startRelay } from '../support/relay.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';

const SECRET = 'an-admin-secret-of-32-characters';
const { all, sqlite, postgres } = databases();

const send = (url, cookie, init = {}) =>
  fetch(url, { redirect: 'manual', ...init, headers: { cookie, 'sec-fetch-site': 'same-origin', ...init.headers } });
const post = (url, cookie, fields = {}) => send(url, cookie, { method: 'POST', body: new URLSearchParams(fields) });

/** Several gateways can share PostgreSQL, if their counters are there too. */
const start = (settings, counters = settings.startsWith('postgres') ? settings : 'embedded') =>
  startAccountSite({ config: { settings, counters, admin: { listen: '127.0.0.1:0', secret: SECRET } } });

const account = {
  name: 'the account page',
  refusal: 401,
  async signIn(site, cookie = '') {
    const person = await site.signIn('ann', cookie);
    return `grantquota-session=${person.cookies.get('grantquota-session')}`;
  },
  signOut: ({ url }, cookie) => post(`${url}/_quota/account/sign-out`, cookie),
  read: ({ url }, cookie) => send(`${url}/_quota/account/api/usage`, cookie),
  change: ({ url }, cookie) =>
    send(`${url}/_quota/account/api/default-share`, cookie, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ share: '10%' }),
    }),
};

const staff = {
  name: 'the console',
  refusal: 403,
  async signIn({ gateway }, cookie = '') {
    const { headers } = await post(`${gateway.adminUrl}/console/sign-in`, cookie, { name: 'ann', secret: SECRET });
    return headers.get('set-cookie').split(';')[0];
  },
  signOut: ({ adminUrl }, cookie) => post(`${adminUrl}/console/sign-out`, cookie),
  read: ({ adminUrl }, cookie) => send(`${adminUrl}/console?view=audit`, cookie),
  change: ({ adminUrl }, cookie) =>
    post(`${adminUrl}/console?${new URLSearchParams(doing('block', { user: 'bob' }))}`, cookie),
};

describe.each([account, staff])('signing out of $name', ({ refusal, signIn, signOut, read, change }) => {
  const statuses = async (gateway, cookie) => [
    (await read(gateway, cookie)).status,
    (await change(gateway, cookie)).status,
  ];
  const refused = [refusal, refusal];
  const served = [200, expect.toBeOneOf([204, 303])];

  test.for([{ name: 'memory', create: async () => 'memory' }, ...all])(
    'on $name ends that session alone, and neither forget nor a restart brings it back',
    async ({ name, create }) => {
      const site = await start(await create());
      const { gateway } = site;
      const [kept, other] = [await signIn(site), await signIn(site)];
      expect(await statuses(gateway, kept)).toEqual(served);
      expect((await signOut(gateway, kept)).status).toBe(303);
      expect(await statuses(gateway, kept)).toEqual(refused);
      expect(await statuses(gateway, other)).toEqual(served);

      await gateway.quotas.forget({ user: 'ann' });
      expect(await statuses(gateway, kept)).toEqual(refused);

      await gateway.close();
      const restarted = await site.startAnother();
      expect(await statuses(restarted, kept)).toEqual(refused);
      expect(await statuses(restarted, other)).toEqual(name === 'memory' ? refused : served);
    },
  );

  test('refuses the cookie however it is spelled, and the one that a second sign-in replaced', async () => {
    const site = await start('memory');
    const first = await signIn(site);
    const second = await signIn(site, first);
    const respelled = second.replaceAll('.', '%2E');
    expect(await statuses(site.gateway, respelled)).toEqual(served);
    await signOut(site.gateway, second);
    for (const cookie of [first, respelled]) expect(await statuses(site.gateway, cookie)).toEqual(refused);
  });

  test('stores one row that names nobody, until the session expires, and none without a session', async () => {
    const url = await sqlite.create();
    const site = await start(url);
    const cookie = await signIn(site);
    for (const sent of ['', cookie.slice(0, -4)]) expect((await signOut(site.gateway, sent)).status).toBe(303);
    expect(await count(url, 'sign_outs')).toBe(0);
    for (const sent of [cookie, cookie]) expect((await signOut(site.gateway, sent)).status).toBe(303);
    const rows = await query(url, 'select * from grantquota_sign_outs');
    expect(rows).toEqual([{ session_id: expect.stringMatching(/^[\w-]{43}$/), expires_at: expect.any(Number) }]);

    // Without its row, the cookie shows when it expires by itself.
    const [{ expires_at: expiresAt }] = rows;
    const pruning = await sqlSettings({ url, now: () => expiresAt });
    onTestFinished(() => pruning.close());
    await expect.poll(() => count(url, 'sign_outs'), EVENTUALLY).toBe(0);
    onTestFinished(() => void vi.useRealTimers());
    vi.setSystemTime(expiresAt - 1);
    expect((await read(site.gateway, cookie)).status).toBe(200);
    vi.setSystemTime(expiresAt);
    expect((await read(site.gateway, cookie)).status).toBe(refusal);
  });

  test.skipIf(!hasPostgres)(
    'fails aloud while the database is down, and then holds at once on another gateway',
    async () => {
      const direct = await postgres.create();
      const relayed = new URL(direct);
      const relay = await startRelay(Number(relayed.port));
      onTestFinished(() => relay.stop());
      relayed.port = String(relay.port);
      const site = await start(relayed.href, direct);
      const [one, two] = [site.gateway, await site.startAnother({ settings: direct })];
      const cookie = await signIn(site);

      relay.refuseConnections = true;
      relay.cut();
      const failed = await signOut(one, cookie);
      expect([failed.status, failed.headers.getSetCookie()]).toEqual([503, []]);
      expect(await failed.text()).toContain('You may still be signed in');
      expect(await statuses(one, cookie)).toEqual([503, 503]);
      expect(await statuses(one, '')).toEqual(refused);
      expect(await statuses(two, cookie)).toEqual(served);

      relay.refuseConnections = false;
      await expect.poll(async () => (await signOut(one, cookie)).status, EVENTUALLY).toBe(303);
      expect(await statuses(two, cookie)).toEqual(refused);
    },
  );
});

test("the login's cookie identifies nobody in a call to the upstream", async () => {
  const site = await start('memory');
  expect((await send(`${site.origin}/items`, await account.signIn(site))).status).toBe(401);
  expect(site.seen).toEqual([]);
});

test("once a session has ended or expired, the page's own address leads to the login", async () => {
  const site = await start('memory');
  const [ended, expired] = [await account.signIn(site), await account.signIn(site)];
  const leadsTo = async (cookie) => (await send(`${site.page}?q=looper`, cookie)).headers.get('location');
  await account.signOut(site.gateway, ended);
  expect([await leadsTo(ended), await leadsTo(expired)]).toEqual([`${site.page}/sign-in`, null]);
  onTestFinished(() => void vi.useRealTimers());
  vi.setSystemTime(Date.now() + 3_600_000);
  expect(await leadsTo(expired)).toBe(`${site.page}/sign-in`);
});

test('a sealed cookie with no id is no session', async () => {
  const { gateway, origin } = await start(await sqlite.create());
  const sealing = { purpose: 'session', secret: SESSION_SECRET, origin, path: '/', lifeMs: 3_600_000 };
  const [cookie] = (await sealedCookie(sealing).seal({ account: { user: 'ann' } })).split(';');
  expect((await account.read(gateway, cookie)).status).toBe(401);
  const whole = { account: { user: 'ann' }, jti: 'one', startedAt: Date.now() };
  expect((await account.read(gateway, (await sealedCookie(sealing).seal(whole)).split(';')[0])).status).toBe(200);
});
