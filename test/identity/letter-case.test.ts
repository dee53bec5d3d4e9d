import { copyFileSync, readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createIdentifier } from '../../src/identity/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { keyOf } from '../../src/sql/tables.ts';
import { embeddedCounters, sqlSettings } from '../../src/sql.ts';
import { MEMBER, POLICY, WRITTEN, ZOE } from '../fixtures/format-1/scenario.js';
import { databases, open, outcome, passing, query, quotasOn, shown } from '../settings/databases.ts';
import { startIssuer } from '../support/issuer.ts';

const { all, sqlite } = databases();
const [LOWER, MIXED, UPPER] = ['kim@example.com', 'Kim@Example.com', 'KIM@EXAMPLE.COM'];
const limit = (limit) => [{ limit, per: '1h' }];

async function setUp(claims, policy = {}) {
  const issuer = await startIssuer();
  onTestFinished(issuer.close);
  const quotas = createQuotas({ policy: { user: limit(10), ...policy } });
  const errors = [];
  const identify = createIdentifier({ ...issuer.auth, claims, quotas, onError: ({ message }) => errors.push(message) });
  async function callerOf(more) {
    const authorization = `Bearer ${await issuer.sign({ sub: 'u', client_id: 'web-app', ...more })}`;
    return (await identify(new Request('https://api.example.com', { headers: { authorization } }))).caller;
  }
  return { errors, callerOf, passes: async (more) => passing(quotas, await callerOf(more), 30) };
}

test.each([
  [LOWER, MIXED, 0],
  ['émile@example.com', 'Émile@example.com', 0],
  ['abc', 'ABC', 10],
  ['abc@clients', 'ABC@clients', 10],
  [LOWER, '\u212Aim@example.com', 10],
  [`partner:${LOWER}`, `Partner:${LOWER}`, 10],
])('once %s has spent a quota of 10, %s has %i left', async (first, second, left) => {
  const { passes } = await setUp({ user: 'email' });
  expect([await passes({ email: first }), await passes({ email: second })]).toEqual([10, left]);
});

test("a plan and a tenant's override apply in any letter case, and a tenant's second spelling is reported", async () => {
  const policy = { plans: { pro: { user: limit(20) } }, tenant: { overrides: { acme: { limits: limit(3) } } } };
  const { passes, callerOf, errors } = await setUp({ plan: 'plan', tenant: 'org' }, policy);
  expect([await passes({ plan: 'Pro' }), await passes({ org: 'ACME' })]).toEqual([20, 3]);
  await callerOf({ org: 'acme' });
  expect(errors).toEqual([expect.stringContaining('tenant "acme" differs from "ACME"')]);
});

test("a user's second spelling is reported, unless it is an email address", async () => {
  const { callerOf, errors } = await setUp({ user: 'name' });
  for (const name of [LOWER, MIXED, 'kim', 'Kim']) await callerOf({ name });
  expect(errors).toEqual([expect.stringContaining('user "Kim" differs from "kim"')]);
});

test('a first-party id in another letter case is reported in the claim that names the agent too', async () => {
  const { callerOf, errors } = await setUp({ agent: 'app' });
  expect(await callerOf({ app: 'Web-App' })).toMatchObject({ agent: 'Web-App' });
  expect(errors).toEqual([expect.stringContaining('"Web-App" differs from "web-app"')]);
});

test('an operator that the application names in another letter case is still denied', async () => {
  const quotas = createQuotas({ policy: { user: limit(10), operators: { scraper: { access: 'deny' } } } });
  const identify = createIdentifier({
    quotas,
    session: { url: 'https://app.example.com/whoami', headers: ['x-api-key'] },
    fetch: async () => Response.json({ user: 'u', agent: 'a', operator: 'Scraper' }),
  });
  const { caller } = await identify(new Request('https://api.example.com', { headers: { 'x-api-key': 'k' } }));
  for (const each of [caller, { user: 'u', agent: 'a', operator: 'SCRAPER' }]) {
    expect((await quotas.charge(each)).allowed).toBe(false);
  }
});

test.each(['Web-App', 'BOT', 'https://ACME.example/app'])(
  'the client %s is unlisted, and reported once',
  async (id) => {
    const operators = { acme: { clients: ['bot'], origins: ['https://acme.example'] } };
    const { callerOf, errors } = await setUp({}, { operators });
    for (const sub of ['u', 'v'])
      expect(await callerOf({ sub, client_id: id })).toMatchObject({ agent: id, operator: null });
    expect(errors).toEqual([expect.stringContaining('only in letter case')]);
  },
);

test.each([
  ['memory', async () => quotasOn(memorySettings())],
  ['SQL', async () => open(await sqlite.create())],
])('in %s, a pause under one spelling stops calls and streams under another', async (_, create) => {
  const quotas = await create();
  const caller = { user: MIXED, agent: 'a' };
  await quotas.charge(caller);
  const cut = new Promise((resolve) => quotas.onPause(caller, resolve));
  await quotas.pause({ user: UPPER, agent: 'a' });
  expect([await outcome(quotas, caller), await cut]).toEqual(['paused', 'paused']);
  await quotas.forget({ user: UPPER });
  expect(await outcome(quotas, caller)).toBe('allowed');
});

describe.each(all)('format 1 in $name', (database) => {
  const fixture = (name) => new URL(`../fixtures/format-1/${name}`, import.meta.url);
  const now = () => WRITTEN + 1000;

  async function released() {
    const url = await database.create();
    if (database === sqlite) copyFileSync(fixture('settings.sqlite'), url);
    else await query(url, readFileSync(fixture('settings.postgres.sql'), 'utf8'));
    return url;
  }

  test('keeps the stricter choices of all spellings, and their history', async () => {
    const url = await released();
    const hour = Math.floor(WRITTEN / 3_600_000) * 3_600_000;
    for (const [user, share, paused] of [
      [LOWER, 4000, 0],
      [MIXED, 'null', 1],
      [UPPER, 1000, 'null'],
    ]) {
      const [account, agent] = [keyOf(undefined, user), keyOf('a')];
      await query(
        url,
        `insert into grantquota_grants (account_key, agent_key, user_id, agent_id, first_seen, surplus, share, paused)
          values ('${account}', '${agent}', '${user}', 'a', ${WRITTEN}, 0, ${share}, ${paused})`,
      );
      await query(url, `insert into grantquota_calls values ('${account}', '${agent}', ${hour}, 2, 1)`);
    }
    await query(url, `insert into grantquota_defaults values ('${keyOf(undefined, MIXED)}', '${MIXED}', null, 0)`);

    const quotas = await open(url, { now });
    expect((await quotas.history({ user: MIXED })).get('a')).toEqual([
      { hour, allowed: 6, refused: 3, units: { requests: 6 } },
    ]);
    for (const user of [LOWER, MIXED]) expect(await outcome(quotas, { user, agent: 'a' })).toBe('paused');
    expect((await shown(quotas, { user: LOWER, agent: 'a' })).share).toBe('10%');
    expect(await outcome(quotas, { user: LOWER, agent: 'new' })).toBe('pending');
  });

  test('adds up the saved use of several spellings', async () => {
    const url = await released();
    const [{ key }] = quotasOn(memorySettings()).policy.limits;
    const entry = (user, units, at = WRITTEN) => [`user ${user}`, at, [key, [null, 0, 60_000, units]]];
    const copyOf = (user) => `budget tokens/monthly gq:1:{user:${user}}`;
    const copy = (units) => ({ at: WRITTEN, held: [['a', units]] });
    await query(url, 'delete from grantquota_checkpoints');
    const rows = [
      ['pools', 11],
      ['pools 9', [entry(MIXED, 1), entry(LOWER, 20)]],
      ['pools 10', [entry(MIXED, 3, WRITTEN + 500), entry(UPPER, 7)]],
      [copyOf(MIXED), copy(5)],
      [copyOf(LOWER), copy(6)],
    ];
    for (const [owner, data] of rows) {
      const values = `'${keyOf(owner)}', '${owner}', '${JSON.stringify(data)}'`;
      await query(url, `insert into grantquota_checkpoints values (${values}, ${WRITTEN * 2})`);
    }

    const settings = await sqlSettings({ url, now });
    const quotas = createQuotas({ policy: { user: limit(100) }, settings, now });
    onTestFinished(() => quotas.close());
    expect((await quotas.charge({ user: MIXED, person: true })).remaining).toBe(100 - 30 - 1);
    const copies = await query(url, "select data from grantquota_checkpoints where owner like 'budget %'");
    expect(copies.map(({ data }) => JSON.parse(data).held)).toEqual([[...copy(5).held, ...copy(6).held]]);
  });

  test('keeps saved use', async () => {
    const url = await released();
    await query(url, `update grantquota_checkpoints set data = replace(data, '${ZOE.user}', '${MIXED}')`);
    const copyOf = (user) => `budget tokens/monthly gq:1:{user:${user}}`;
    await query(url, `insert into grantquota_checkpoints values ('k', '${copyOf(MIXED)}', 'copy', ${WRITTEN * 2})`);

    const settings = await sqlSettings({ url, now });
    const quotas = createQuotas({ policy: POLICY, settings, counters: embeddedCounters({ settings, now }), now });
    onTestFinished(() => quotas.close());
    await quotas.ready();
    const tokensOf = async (user) => (await quotas.usage(user)).limits[2].used;
    expect([await tokensOf({ user: LOWER }), await tokensOf({ ...MEMBER, user: LOWER })]).toEqual([39_100, 60]);
    const copies = await query(url, `select data from grantquota_checkpoints where owner = '${copyOf(LOWER)}'`);
    expect(copies).toEqual([{ data: 'copy' }]);
  });
});
