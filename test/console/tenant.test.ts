import { expect, test } from 'vitest';
import { adminConsole } from '../../src/console/index.ts';
import { doing, ORIGIN, site } from './site.ts';

const ADA = { user: 'ada', tenant: 'ours' };
const HER_BOT = { ...ADA, agent: 'acme-bot' };

/** Jo administers the tenant `ours`. All that Jo must not learn has "secret" in it, or is a size of 7,777 or 8,888. */
async function tenantSite() {
  const app = site({ staff: () => ({ name: 'Jo', tenant: 'ours' }) });
  const { quotas } = app;
  const staff = { by: 'secret staff' };
  await app.loop(HER_BOT, { user: 'secret-user', tenant: 'secret-tenant', agent: 'acme-bot' });
  for (const outsider of [
    { user: 'ada' },
    { user: 'ada', tenant: 'theirs' },
    { user: 'bob' },
    { user: 'bob', tenant: 'theirs' },
  ]) {
    await app.call({ ...outsider, agent: 'secret-agent', agentName: 'secret name' }, 1, { tokens: 7777 });
    await quotas.setNickname({ ...outsider, agent: 'secret-agent' }, 'secret nickname', staff);
  }
  // Her account page in the tenant also lists the agent that calls with no tenant.
  await quotas.setNickname({ ...ADA, agent: 'secret-agent' }, 'secret nickname', { by: 'The user' });
  await quotas.topUp(ADA, { tokens: 5 }, { ...staff, id: 'secret payment' });
  await quotas.topUp({ user: 'ada' }, { tokens: 6 }, { ...staff, id: 'secret payment 2' });
  await quotas.override(ADA, { limits: [{ limit: 90, per: '1m' }] }, staff);
  await quotas.override({ tenant: 'theirs' }, { limits: [{ limit: 7777, per: '1m' }] }, staff);
  await quotas.override({ operator: 'Acme' }, { limits: [{ limit: 8888, per: '1h' }] }, staff);
  await quotas.block({ agent: 'secret-client' }, staff);
  await quotas.block({ user: 'secret-user', tenant: 'secret-tenant' }, staff);
  await quotas.block({ user: 'cy', tenant: 'ours' }, staff);
  return app;
}

const SECRET = /secret|7,?777|8,?888/i;
const VIEWS = [
  'overview',
  'list',
  'search',
  'user',
  'agent',
  'operator',
  'tenant',
  'in-force',
  'audit',
  'shadow',
  'export',
];
const FILTERS = [
  {},
  { user: 'ada' },
  { user: 'bob' },
  { user: 'ada', tenant: 'theirs' },
  { user: 'bob', tenant: '' },
  { tenant: 'theirs' },
  { tenant: 'OURS' },
  { tenant: 'ours', range: '30d', sort: 'tokens' },
  { agent: 'acme-bot' },
  { operator: 'Acme' },
  { q: 'e' },
];
const ROWS = ['user', 'agent', 'operator', 'tenant', 'grant'];
const ADDRESSES = [
  ...VIEWS.map((view) => ({ view })),
  ...ROWS.flatMap((by) => [{ view: 'list', by }, ...['csv', 'json'].map((format) => ({ view: 'export', by, format }))]),
  ...['topUp', 'override', 'block'].map((action) => doing(action, { operator: 'Acme' })),
].flatMap((address) => FILTERS.map((filter) => ({ ...address, ...filter })));

test('no view, filter, search or export shows a tenant’s administrator anything of others', async () => {
  const app = await tenantSite();
  const leaks = [];
  for (const address of ADDRESSES) {
    const html = (await app.html(address)).replace(/<style>.*?<\/style>/s, '');
    if (SECRET.test(html)) leaks.push(address);
  }
  expect(leaks).toEqual([]);
  expect((await app.get({ view: 'user', user: 'ada', tenant: 'theirs' })).status).toBe(404);
  expect((await app.get({ view: 'shadow' })).status).toBe(404);

  // The same data is there for the service's staff to see.
  const whole = adminConsole({ quotas: app.quotas, staff: () => ({ name: 'Sam' }), now: () => app.clock.now });
  for (const view of ['overview', 'list', 'in-force', 'audit']) {
    expect(await (await whole(new Request(`${ORIGIN}?view=${view}`))).text()).toContain('secret-user');
  }
});

test('a tenant’s administrator sees their own users, loops, pool and changes', async () => {
  const { read } = await tenantSite();
  expect(await read({}, 'loops')).toMatch(/acme-bot ada .* Pause $/);
  expect(await read({}, 'pools')).toMatch(/fullest first Tenant ours 0% 0 of 50,000 tokens per day[^%]*$/);
  expect(await read({ view: 'audit' })).toContain('The service Topped up 5 tokens User ada');
  const page = await read({ view: 'user', user: 'ada' });
  expect(page).toContain('90 calls per minute');
  expect(page).not.toMatch(/Top up|Clear override|for all users|7 calls per hour/);
});

test('a tenant’s administrator can raise nothing, and touch nobody else', async () => {
  const app = await tenantSite();
  await app.quotas.pause(HER_BOT, { by: 'secret staff' });
  const before = await app.quotas.auditLog();
  const blocked = { user: 'cy', tenant: 'ours' };
  const outsiders = [{ user: 'ada' }, { user: 'ada', tenant: 'theirs' }];
  const others = [...outsiders, { tenant: 'ours' }, { tenant: 'theirs' }, { operator: 'Acme' }];
  const grants = [...outsiders, ADA].map((user) => ({ ...user, agent: 'secret-agent' }));
  const attempts = [
    ...['override', 'topUp', 'clearOverride'].flatMap((action) => [ADA, ...others].map((it) => doing(action, it))),
    ...['block', 'unblock'].flatMap((action) =>
      [blocked, { agent: 'acme-bot' }, ...others].map((it) => doing(action, it)),
    ),
    ...['pause', 'resume', 'revoke'].flatMap((action) => grants.map((grant) => doing(action, grant))),
    ...['pause', 'resume'].map((action) => doing(action, HER_BOT)),
  ];
  for (const attempt of attempts) {
    const sent = await app.post(attempt, { id: 'a', 'amount:tokens': '5', plan: 'pro' });
    expect([attempt, sent.status, (await app.get(attempt)).status]).toEqual([attempt, 403, 403]);
  }
  expect(await app.quotas.auditLog()).toEqual(before);
});

test('a form that a tenant’s administrator may not send tells nothing when it is filled in wrongly', async () => {
  const app = await tenantSite();
  for (const action of ['override', 'topUp']) {
    expect((await app.post(doing(action, ADA), { id: 'a' })).status).toBe(403);
  }
});

test('a tenant’s administrator blocks, pauses and revokes, and undoes only what administrators did', async () => {
  const app = await tenantSite();
  const statusOf = async (action, target) => (await app.post(doing(action, target))).status;
  const steps = [
    ['block', ADA],
    ['unblock', ADA],
    ['pause', HER_BOT],
    ['resume', HER_BOT],
    ['revoke', HER_BOT],
    ['block', ADA],
  ];
  for (const [action, target] of steps) expect([action, await statusOf(action, target)]).toEqual([action, 303]);
  expect((await app.quotas.auditLog({ limit: 6 })).reverse()).toMatchObject(
    steps.map(([action]) => ({ action, by: 'Jo (tenant administrator)' })),
  );
  expect(await app.read({ view: 'audit' })).toContain('Jo Tenant administrator Blocked');

  await app.quotas.block(ADA, { by: 'Sam' });
  expect(await statusOf('unblock', ADA)).toBe(403);
});

test('changes to agents outside the tenant do not crowd its own out of the audit log', async () => {
  const app = await tenantSite();
  for (let i = 0; i < 120; i++) await app.quotas.pause({ ...ADA, agent: 'secret-agent' });
  expect(await app.read({ view: 'audit' })).toContain('The service Blocked User cy');
});

test.each([
  { name: 'Jo', tenant: null },
  { name: 'Jo', tenant: undefined },
  { name: 'Jo', tenant: '' },
  { name: 'Jo', tenant: 7 },
  { name: 'Jo', tenant: ['ours'] },
  { name: 'Jo', tenantId: 'ours' },
  { name: 'Jo', user: 'jo', agent: 'bot' },
  { name: ' ' },
  { name: 'Sam (tenant administrator)' },
  { name: 'The user' },
  {},
  'Jo',
  true,
])('staff() giving %o is an error, and opens nothing', async (staff) => {
  await expect(site({ staff: () => staff }).get()).rejects.toMatchObject({ code: 'invalid-options' });
});

test.each([undefined, null, false])('staff() giving %s keeps the visitor out of every address', async (staff) => {
  const app = site({ staff: async () => staff });
  for (const view of VIEWS) expect((await app.get({ view, format: 'csv' })).status).toBe(403);
  expect((await app.post(doing('block', ADA))).status).toBe(403);
  const signIn = site({ staff: () => staff, signIn: () => '/login' });
  expect((await signIn.get()).headers.get('location')).toBe('/login');
});
