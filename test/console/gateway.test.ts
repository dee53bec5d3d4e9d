import { once } from 'node:events';
import { request } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { sealedCookie } from '../../src/gateway/cookies/sealed.ts';
import { startSite } from '../support/gateway.ts';
import { doing } from './site.ts';

const SECRET = 'an-admin-secret-of-32-characters';

async function gateway(secret = SECRET) {
  const site = await startSite({ admin: { listen: '127.0.0.1:0', secret } });
  const origin = site.gateway.adminUrl;
  const get = (path, headers = {}) => fetch(origin + path, { headers, redirect: 'manual' });
  const post = (path, fields = {}, headers = {}) =>
    fetch(origin + path, {
      method: 'POST',
      body: new URLSearchParams(fields),
      headers: { origin, ...headers },
      redirect: 'manual',
    });
  const signIn = (fields = {}, headers = {}) =>
    post('/console/sign-in?view=audit', { name: 'Sam', secret, ...fields }, headers);
  const cookie = async () => (await signIn()).headers.get('set-cookie').split(';')[0];
  return { ...site, get, post, signIn, cookie };
}

test('signing in gives a cookie that opens any gateway with the same secret, for twelve hours', async () => {
  const [one, two, other] = await Promise.all([gateway(), gateway(), gateway(SECRET.toUpperCase())]);
  const { headers } = await one.signIn({ secret: ` ${SECRET}\n` });
  expect(headers.get('location')).toBe('/console?view=audit');
  expect(headers.get('set-cookie')).toMatch(
    /^grantquota-console=[\w.-]+; Max-Age=43200; Path=\/console; HttpOnly; SameSite=Lax$/,
  );
  const cookie = await one.cookie();
  expect((await two.get('/console', { cookie })).status).toBe(200);
  expect((await other.get('/console', { cookie })).status).toBe(403);
  expect((await two.post('/console/sign-out', {}, { cookie })).headers.get('set-cookie')).toContain('Max-Age=0');

  vi.setSystemTime(Date.now() + 12 * 3_600_000 + 1000);
  onTestFinished(() => void vi.useRealTimers());
  expect((await two.get('/console', { cookie })).status).toBe(403);
});

test('behind https the cookie is Secure', async () => {
  const site = await gateway();
  const { headers } = await site.signIn({}, { origin: 'https://admin.example', 'sec-fetch-site': 'same-origin' });
  expect(headers.get('set-cookie')).toMatch(/^__Host-grantquota-console=.*; Secure/);
  expect((await site.get('/console', { cookie: headers.get('set-cookie').split(';')[0] })).status).toBe(200);
});

test('no agent’s token or user’s cookie opens any address of the console', async () => {
  const site = await gateway();
  await site.call();
  // An account page's session, even where the operator has used one secret for both.
  const session = await sealedCookie({ purpose: 'session', secret: SECRET, path: '/', lifeMs: 60_000 }).seal({
    name: 'u1',
    jti: 'one',
    startedAt: Date.now(),
  });
  const token = site.authorization.split(' ')[1];
  const credentials = [
    {},
    { authorization: site.authorization },
    { cookie: `grantquota-console=${token}` },
    { cookie: session.split(';')[0] },
    { cookie: session.split(';')[0].replace('session', 'console') },
  ];
  for (const headers of credentials) {
    for (const query of ['', '/', '?view=list', '?view=user&user=u1', '?view=audit', '?view=export&format=csv']) {
      const response = await site.get(`/console${query}`, headers);
      expect([response.status, await response.text()]).toEqual([
        403,
        expect.stringContaining('Sign in to the console'),
      ]);
    }
    expect(
      (await site.post(`/console?${new URLSearchParams(doing('block', { user: 'u1' }))}`, {}, headers)).status,
    ).toBe(403);
  }
  expect((await site.signIn({ secret: token })).status).toBe(403);
  expect(await site.gateway.quotas.auditLog()).toEqual([]);
});

test('the cookie reaches neither the upstream nor the decision API', async () => {
  const site = await gateway();
  const cookie = await site.cookie();
  await site.call('/console', { headers: { cookie: `theme=dark; ${cookie}` } });
  expect(site.seen.map(({ headers }) => headers.cookie)).toEqual(['theme=dark']);
  expect((await site.get('/v1/openapi.json', { cookie })).status).toBe(401);
  expect((await site.get('/v1/openapi.json', { authorization: `Bearer ${cookie.split('=')[1]}` })).status).toBe(401);
});

test('a failed sign-in keeps the name but not the secret, and ten wrong guesses end guessing', async () => {
  const site = await gateway();
  expect((await site.signIn({ name: ' ' })).status).toBe(422);
  expect((await site.signIn({}, { origin: site.gateway.url })).status).toBe(403);
  expect((await site.signIn({ name: 'x'.repeat(9000) })).status).toBe(413);
  const page = await (await site.signIn({ secret: 'my-guess' })).text();
  expect(page).toContain('value="Sam"');
  expect(page).not.toContain('my-guess');
  const guesses = await Promise.all(Array.from({ length: 12 }, () => site.signIn({ secret: 'wrong' })));
  expect(guesses.filter(({ status }) => status === 403)).toHaveLength(9);
  expect((await site.signIn()).status).toBe(429);
});

test('with no secret there is no console', async () => {
  const { gateway } = await startSite();
  const response = await fetch(`${gateway.adminUrl}/console`);
  expect([response.status, await response.text()]).toEqual([404, expect.stringContaining('admin.secret')]);
});

test('a browser that leaves in the middle of a form does not end the process', async () => {
  const site = await gateway();
  const onUnhandled = vi.fn();
  process.on('unhandledRejection', onUnhandled);
  onTestFinished(() => void process.off('unhandledRejection', onUnhandled));
  const origin = site.gateway.adminUrl;
  const headers = { origin, expect: '100-continue', 'content-length': 100 };
  const form = request(`${origin}/console/sign-in`, { method: 'POST', headers }).on('error', () => {});
  await once(form, 'continue');
  form.destroy();
  expect((await site.signIn()).status).toBe(303);
  await site.gateway.close();
  await nextTurn();
  expect(onUnhandled).not.toHaveBeenCalled();
});

test('a page that fails gets 500, and its cause is logged', async () => {
  const site = await gateway();
  const cookie = await site.cookie();
  vi.spyOn(site.gateway.quotas, 'auditLog').mockRejectedValue(new Error('out of order'));
  expect((await site.get('/console?view=audit', { cookie })).status).toBe(500);
  expect(site.logs.join()).toContain('out of order');
});
