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
  expect(await app.read()).toMatch(/30 days Looping now .* acme-bot ada Its own share .* Traffic/);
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
  expect(await read({ view: 'list' }, 'list')).toMatch(/Since .* Some use from .* may be missing/);
});
