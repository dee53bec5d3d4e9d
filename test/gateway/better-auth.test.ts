import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { startBetterAuth } from '../support/better-auth.ts';
import { startSite } from '../support/gateway.ts';

const manual = readFileSync(new URL('../../docs/guides/identity.md', import.meta.url), 'utf8');
const documented = /## better-auth\n.*?```yaml\n(.*?)```/s.exec(manual)[1];
const bearer = (token: string) => ({ authorization: `Bearer ${token}` });

/** A gateway with the manual's config, a quota of 10 and so a share of 5, and a user who has just signed up. */
async function setUp(options = {}) {
  const server = await startBetterAuth(parse(documented).auth.audience, options);
  const { auth } = parse(documented.replaceAll('https://app.example.com', server.origin));
  const site = await startSite({ auth, policy: { user: [{ limit: 10, per: '1h' }] } });
  const status = async (headers, path = '/') => (await fetch(site.gateway.url + path, { headers })).status;
  return { ...server, seen: site.seen, status, ann: await server.signUp('ann') };
}

test.for([
  ['http', false],
  ['https', true],
])(
  'a looping agent stops at its share, while another and the person pass, with the cookie of %s',
  async ([, secure]) => {
    const { ann, authorize, status, seen } = await setUp({ advanced: { useSecureCookies: secure } });
    const looper = await authorize(ann.cookie);
    const polite = await authorize(ann.cookie);

    const statuses = [];
    for (let call = 0; call < 7; call++) statuses.push(await status(bearer(looper.tokens.access_token)));
    expect(statuses).toEqual([200, 200, 200, 200, 200, 429, 429]);
    expect(await status(bearer(polite.tokens.access_token))).toBe(200);
    expect(await status({ cookie: ann.cookie })).toBe(200);

    expect(seen.slice(-3).map(({ headers }) => headers)).toMatchObject([
      { 'grantquota-user': ann.id, 'grantquota-agent': looper.id },
      { 'grantquota-user': ann.id, 'grantquota-agent': polite.id },
      { 'grantquota-user': ann.id, 'grantquota-person': 'true' },
    ]);
    expect(await status({ cookie: ann.cookie }, '/_quota/account/api/usage')).toBe(200);
    expect(await status(bearer(polite.tokens.access_token), '/_quota/account/api/usage')).toBe(403);
  },
);

test('an ID token is refused, and so is an access token that was not asked for this API', async () => {
  const { ann, authorize, status } = await setUp();
  const { tokens } = await authorize(ann.cookie, {});
  expect([await status(bearer(tokens.id_token)), await status(bearer(tokens.access_token))]).toEqual([401, 401]);
});

test("stale cookies get 401, and keep no session out, with better-auth's rate limit set as in the manual", async () => {
  const { ann, status } = await setUp({ rateLimit: { enabled: true, max: 5, customRules: { '/get-session': false } } });
  const stale = Array.from({ length: 20 }, (_, index) => status({ cookie: `better-auth.session_token=${index}` }));
  expect(new Set(await Promise.all(stale))).toEqual(new Set([401]));
  expect(await status({ cookie: ann.cookie })).toBe(200);
});
