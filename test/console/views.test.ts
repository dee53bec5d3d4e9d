import { join } from 'node:path';
import { expect, test } from 'vitest';
import { memorySettings } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { query } from '../settings/databases.ts';
import { scratchFolder } from '../support/files.ts';
import { doing, HOUR, POLICY, site, textOf } from './site.ts';

async function busySite(options = {}) {
  const app = site(options);
  const use = (user, agent, hoursAgo, more) => ({ user, agent, at: app.clock.now - hoursAgo * HOUR, ...more });
  await app.quotas.importUse([
    use('ada', 'chatty', 0, { allowed: 900, units: { microusd: 1_500_000 } }),
    use('bob', 'costly', 5, { allowed: 10, refused: 70, units: { microusd: 12_340_000 } }),
    use('cy', 'acme-bot', 72, { allowed: 5000, operator: 'Acme', tenant: 't1' }),
  ]);
  return app;
}

test('the overview totals and ranks the chosen range, by calls, refusals or money', async () => {
  const { read } = await busySite();
  expect(await read({}, 'traffic')).toContain('Calls 980 910 allowed Refused 70 7.1% of calls');
  expect(await read({}, 'traffic')).toContain('Spend $13.84');
  expect(await read({ range: '1h' }, 'traffic')).toContain('Calls 900 ');
  expect(await read({}, 'top-users')).toMatch(/ada 900 0 bob 80 70 $/);
  expect(await read({ sort: 'microusd' }, 'top-agents')).toMatch(/costly \$12.34 70 chatty \$1.50 0 $/);
  expect(await read({ sort: 'refused' }, 'top-users')).toMatch(/Most refused users.* Refused bob 80 70 $/);
  expect(await read({ range: '7d' }, 'top-operators')).toContain('Acme 5,000');
  expect(await read({ range: '30d' }, 'top-tenants')).toContain('t1 5,000');
});

test('the chart has a round scale in its own unit, and the same figures as a table', async () => {
  const { read } = await busySite();
  expect(await read({}, 'traffic')).toContain(' 0 250 500 750 1K ');
  const money = await read({ sort: 'microusd' }, 'traffic');
  expect(money).toContain(' $0 $4 $8 $12 $16 ');
  expect(money).toMatch(/Show as a table.*Jun 10, 07:00 UTC \$12.34/);
});

test('a loop is the first panel, and pools say how full they are', async () => {
  const app = site();
  await app.loop({ user: 'ada', agent: 'acme-bot' });
  expect(await app.read()).toMatch(/Last month Looping now .* acme-bot ada Its own share .* Traffic/);
  expect(await app.read({}, 'pools')).toContain('Operator Acme 0.64% 50 of 7,777 calls per minute');
});

test('search finds part of an id, and offers the page of one that has not called', async () => {
  const { read, html } = await busySite();
  expect(await read({ view: 'search', q: ' COST ' }, 'found-agent')).toContain('costly 80 70');
  expect(await read({ view: 'search', q: 'zed' })).toContain('Nothing found');
  expect(await html({ view: 'search', q: 'zed' })).toContain('href="?view=user&amp;user=zed"');
});

test('an export has the days that were asked for, and names a wrong one while keeping the rest', async () => {
  const { get } = await busySite({ madeUp: true });
  const days = { view: 'export', by: 'agent', from: '2026-06-01', to: '2026-06-07' };
  const csv = await get({ ...days, format: 'csv' });
  expect(csv.headers.get('content-disposition')).toContain('"made-up-use-by-agent-2026-06-01-to-2026-06-07.csv"');
  expect(await csv.text()).toContain(
    'agent,allowed,refused,requests,from,to,missing\r\nacme-bot,5000,0,5000,2026-06-01T00:00:00Z,2026-06-08T00:00:00Z,\r\n',
  );
  expect(await (await get({ view: 'export', format: 'json' })).json()).toMatchObject([
    { user: 'ada' },
    { user: 'bob' },
  ]);

  const wrong = await get({ ...days, to: '2026-05-01', format: 'csv' });
  expect(wrong.status).toBe(422);
  expect(await wrong.text()).toMatch(/value="2026-05-01".*must not be before the first/s);
});

test.each(['user', 'agent', 'operator', 'tenant', 'grant'])(
  'a download by %s adds up to the total, whatever it is ranked by',
  async (by) => {
    const app = await busySite();
    await app.call({ user: 'dee', person: true }, 3, { tokens: 10 });
    await app.call({ address: '192.0.2.1' }, 2, { tokens: 1 });
    await app.quotas.importUse([{ user: 'eve', agent: 'late', at: app.clock.now, units: { tokens: 400 } }]);
    for (const sort of ['calls', 'refused', 'tokens', 'microusd']) {
      const rows = await (await app.get({ view: 'export', format: 'json', range: '7d', by, sort })).json();
      const sum = (amountOf) => rows.reduce((total, row) => total + (amountOf(row) ?? 0), 0);
      const sums = [(it) => it.allowed, (it) => it.refused, (it) => it.units.tokens, (it) => it.units.microusd];
      expect([sort, ...sums.map(sum)]).toEqual([sort, 5915, 70, 432, 13_840_000]);
      expect(rows.at(-1)[by === 'grant' ? 'user' : by]).toBe('(none)');
    }
  },
);

test('last month can be shown and downloaded, and every page of use says its range', async () => {
  const app = await busySite();
  const ends = ['2026-04-30T23:59Z', '2026-05-01T00:00Z', '2026-05-31T23:59Z', '2026-06-01T00:00Z'];
  await app.quotas.importUse(ends.map((at, i) => ({ user: 'ada', agent: 'chatty', at, allowed: 10 ** i })));
  const range = 'last-month';
  for (const place of [{}, { view: 'list' }, { view: 'user', user: 'ada' }, { view: 'agent', agent: 'chatty' }]) {
    expect(await app.read({ ...place, range })).toMatch(/Use from May 1 through May 31, 2026, in UTC .* 110 /);
    expect(await app.read({ ...place, range: 'month' })).toContain('Use since Jun 1, 00:00 UTC');
  }
  expect(await app.read({ view: 'tenant', tenant: 'idle', range })).toContain('Use from May 1 through May 31');
  expect(await app.read({ view: 'shadow', range })).toContain('Use since Jun 4, 00:00 UTC');
  expect(await app.read({ view: 'search', q: 'a', range })).toContain('Use since May 12, 00:00 UTC');
  expect(await (await app.get({ view: 'export', format: 'csv', range })).text()).toContain(
    ',ada,110,0,110,2026-05-01T00:00:00Z,2026-06-01T00:00:00Z,',
  );
});

test('an agent shows its operator’s block, whether the policy lists it or its calls prove the operator', async () => {
  const app = site();
  await app.call({ user: 'ada', agent: 'acme-bot' });
  await app.call({ user: 'ada', agent: 'signer', operator: 'Acme' });
  await app.quotas.block({ operator: 'acme' });
  for (const agent of ['acme-bot', 'signer']) {
    expect(await app.read({ view: 'agent', agent })).toMatch(
      /Operator blocked .* In force .* Operator Acme .* Unblock/,
    );
    expect(await app.read({ view: 'user', user: 'ada' }, 'grants')).toContain(`${agent} Operator blocked`);
  }
  expect(await app.read({ view: 'list', by: 'agent' })).toContain('acme-bot Operator blocked');
  expect(await app.read({ view: 'list', by: 'operator' })).toContain('Acme Blocked');
});

test('a tenant, an operator or an agent in another letter case has its calls and its adjustments', async () => {
  const app = site();
  await app.call({ user: 'ada', tenant: 'acme', agent: 'acme-bot' }, 3, { tokens: 10 });
  await app.quotas.override({ tenant: 'Acme' }, { limits: [{ limit: 60, unit: 'tokens', resets: 'daily' }] });
  for (const tenant of ['Acme', 'acme'])
    expect(await app.read({ view: 'tenant', tenant })).toMatch(/Clear override .* 30 of 60 tokens .* Calls 3 /);
  expect(await app.read({ view: 'operator', operator: 'ACME' })).toMatch(/3 of 7,777 .* Calls 3 /);
  expect(await app.read({ view: 'agent', agent: 'Acme-Bot' }, 'traffic')).toContain('Calls 3 ');

  await app.call({ user: 'bob', tenant: 'Acme', person: true });
  expect(await app.read({ view: 'tenant', tenant: 'Acme' })).toMatch(/name acme are counted apart.* Calls 1 /);
});

test('shadow mode says how many users would have hit any size that is typed', async () => {
  const app = site();
  for (const [user, calls] of Object.entries({ ada: 3, bob: 9, cy: 30 })) await app.call({ user, person: true }, calls);
  const tried = (size) => app.read({ view: 'shadow', limit: 'limit--1h', unit: 'requests', size });
  expect(await tried('')).toContain('2 of 3 users would have hit 7 calls per hour');
  expect(await tried('20')).toContain('1 of 3 users would have hit 20 calls per hour');
  expect(await tried('lots')).toContain('Enter a whole number');
});

test('the audit log pages back to its first entry', async () => {
  const app = site();
  for (let i = 0; i < 51; i++) await app.quotas.block({ user: `user-${i}` }, { by: 'Sam' });
  const [, before] = /before=(\d+)">Older changes/.exec(await app.html({ view: 'audit' }));
  expect((await app.read({ view: 'audit', before })).match(/Sam Blocked User \S+/g)).toEqual([
    'Sam Blocked User user-0',
  ]);
});

test('an agent’s words stay text on every view, and its odd id can still be acted on', async () => {
  const app = site();
  const grant = { user: '"><img src=x>', agent: `<script>\u202e\r\n${'x'.repeat(480)}` };
  await app.loop({ ...grant, agentName: '<img src=y>\u2066' });
  expect((await app.post(doing('pause', grant))).status).toBe(303);
  expect((await app.quotas.usage(grant)).grants).toMatchObject([{ agent: grant.agent, paused: true }]);
  const views = [{}, { view: 'user', user: grant.user }, { view: 'agent', agent: grant.agent }, { view: 'audit' }];
  for (const view of [...views, { view: 'search', q: '<script>' }, doing('block', { agent: grant.agent })]) {
    const html = await app.html(view);
    expect(html).toContain('&lt;script&gt;\\u{202e}\\u{d}\\u{a}xxx');
    expect(html).not.toMatch(/<script|<img|[\u202e\u2066]/);
  }
});

test('pages allow no script and no outside asset, and say so if the data is made up', async () => {
  const response = await site({ madeUp: true }).get();
  expect(response.headers.get('content-security-policy')).toMatch(
    /^default-src 'none'; style-src 'sha256-[^']+'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'$/,
  );
  expect(await response.text()).toContain('Made-up data');
  expect(await site().html()).not.toContain('Made-up data');
});

test.each([
  { view: 'nope' },
  { view: 'user' },
  { range: '9y' },
  { view: 'list', by: 'grant' },
  { before: '-1' },
  { view: 'list', q: 'x'.repeat(1001) },
])('a malformed address is not found (%#)', async (address) => expect((await site().get(address)).status).toBe(404));

test('a failing store takes away its own panels, keeps what was typed, and names no table', async () => {
  const url = join(scratchFolder(), 'settings.db');
  const app = site({}, POLICY, { settings: await sqlSettings({ url }) });
  await app.call({ user: 'ada', agent: 'acme-bot' });
  const tables = await query(url, "select name from sqlite_master where type = 'table'");
  for (const { name } of tables) await query(url, `alter table ${name} rename to moved_${name}`);

  expect(await app.read({}, 'top-users')).toContain('Not available right now');
  expect(await app.read({ view: 'user', user: 'ada' }, 'limits')).toContain('100 calls per minute');
  for (const view of ['overview', 'list', 'in-force', 'audit', 'shadow', 'tenant']) {
    const response = await app.get({ view, tenant: 't1' });
    expect([view, response.status]).toEqual([view, 200]);
    expect(await response.text()).not.toContain('grantquota_');
  }
  const failed = await app.post(doing('override', { user: 'bob' }), { 'limit:{"unit":"requests","per":"1m"}': '321' });
  const html = await failed.text();
  expect([failed.status, textOf(html)]).toEqual([503, expect.stringContaining('did not confirm the change')]);
  expect(html).toContain('value="321"');
  for (const { name } of tables) await query(url, `alter table moved_${name} rename to ${name}`);
});

test('the overview and a list say when a process ended with use unwritten', async () => {
  const settings = memorySettings();
  const { read, clock } = site({}, POLICY, { settings });
  settings.store.use.unwritten = async () => [{ from: clock.now - 2 * HOUR, to: clock.now - HOUR }];
  expect(await read({}, 'traffic')).toMatch(/Some use from .* may be missing/);
  expect(await read({ view: 'list' })).toMatch(/Use since .* Some use from .* may be missing/);
});
