import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chargeRequest } from '../../src/http/charge.ts';
import { createQuotas, exportReport, memorySettings } from '../../src/index.ts';
import { DAY_MS, HOUR_MS } from '../../src/model/period.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { count, databases, open, query, quotasOn } from '../settings/databases.ts';

const START = Date.UTC(2030, 0, 1, 12);
const now = () => START;
const { all } = databases();

/** $1 in each hour of so many days before `START`. */
const hourlyDollars = (days) =>
  Array.from({ length: days * 24 }, (_, i) => {
    return { at: START - (i + 0.5) * HOUR_MS, user: 'ann', allowed: 1, units: { microusd: 1_000_000 } };
  });

describe.each([
  { name: 'memory', start: async () => quotasOn(memorySettings({ now }), now) },
  ...all.map(({ name, create }) => ({ name, start: async () => open(await create(), { now }) })),
])('in $name', ({ start }) => {
  test('a day in any time zone is exact for 63 days, and an older one says that it is a UTC day', async () => {
    const quotas = await start();
    await quotas.importUse(hourlyDollars(70));
    for (const [day, zone, begins] of [
      ['2029-12-26', '-07:00', '2029-12-26T07:00Z'],
      ['2029-10-30', '+14:00', '2029-10-29T10:00Z'],
      ['2029-12-01', '+05:30', '2029-11-30T18:00Z'],
      ['2029-10-26', '-07:00', '2029-10-26T00:00Z'],
    ]) {
      const from = Date.parse(`${day}T00:00${zone}`);
      const rows = await quotas.report({ by: 'user', from, to: from + DAY_MS });
      expect(rows[0].units.microusd).toBe(24_000_000);
      expect(rows.coverage).toEqual({ from: Date.parse(begins), to: Date.parse(begins) + DAY_MS, missing: [] });
    }
  });

  test('a day that ends at 23:59:59 is whole, whether it is kept by the hour or not', async () => {
    const quotas = await start();
    await quotas.importUse(hourlyDollars(70));
    for (const [from, to] of [
      ['2029-12-26T00:00-07:00', '2029-12-26T23:59:59-07:00'],
      ['2029-10-26', '2029-10-26T23:59:59.999Z'],
    ])
      expect(await quotas.report({ by: 'user', from, to })).toMatchObject([{ allowed: 24 }]);
  });

  test("erasing a user who spent $7 of a tenant's $8 leaves the $8", async () => {
    const quotas = await start();
    const spent = (user, dollars) => ({
      at: START,
      tenant: 'acme',
      user,
      allowed: 1,
      units: { microusd: dollars * 1e6 },
    });
    await quotas.importUse([spent('ann', 7), spent('bob', 1)]);
    await quotas.forget({ user: 'ann' });
    expect(await quotas.report({ by: 'tenant' })).toMatchObject([{ tenant: 'acme', units: { microusd: 8e6 } }]);
    expect((await quotas.report({ by: 'user', sort: 'microusd' })).map(({ user }) => user)).toEqual([
      '(erased)',
      'bob',
    ]);
  });

  test('search finds text in either case, with no wildcards, and a ranking by refusals has only the refused', async () => {
    const quotas = await start();
    const long = '語'.repeat(250);
    const users = ['Ann', 'joanna', '50%', 'a_n', "o'?", `${long}1`, `${long}2`];
    await quotas.importUse(
      users.map((user, i) => ({ at: START, user, agent: 'bot', allowed: 9 - i, refused: i === 3 ? 1 : 0 })),
    );
    const found = async (options) => (await quotas.report({ by: 'user', ...options })).map(({ user }) => user);
    expect(await found({ search: ' ANN ' })).toEqual(['Ann', 'joanna']);
    for (const [search, user] of Object.entries({ '%': '50%', _: 'a_n', "'?": "o'?" }))
      expect(await found({ search })).toEqual([user]);
    expect(await found({ by: 'grant', search: 'BOT', limit: 1 })).toEqual(['Ann']);
    expect(await found({ user: `${long}2` })).toEqual([`${long}2`]);
    expect(await found({ sort: 'refused' })).toEqual(['a_n']);
  });
});

describe.each(all)('in $name', ({ create }) => {
  test('a write whose reply is lost counts once', async () => {
    const url = await create();
    const quotas = await open(url, { now });
    const { store } = quotas.settings;
    const { write } = store;
    vi.spyOn(store, 'write').mockImplementationOnce(async (...batch) => {
      await write(...batch);
      throw new Error('connection lost');
    });
    const calls = (count) =>
      Promise.all(Array.from({ length: count }, () => quotas.charge({ user: 'ann', agent: 'a' })));
    await calls(3);
    await expect(quotas.settings.flush()).rejects.toThrow('connection lost');
    await calls(4);
    expect(await quotas.report({ by: 'user' })).toMatchObject([{ user: 'ann', allowed: 7 }]);
  });

  test('forget leaves no id, whatever another process has yet to write or settle, and all totals stay', async () => {
    const url = await create();
    const [server, admin] = [await open(url, { now }), await open(url, { now })];
    await server.charge({ user: 'bob', agent: 'shared' });
    for (const agent of ['shared', 'secret-agent']) await server.charge({ user: 'secret', tenant: 'acme', agent });
    await server.timeline();
    const held = await server.hold({ user: 'secret', agent: 'secret-agent' });
    await admin.forget({ user: 'secret' });
    await held.settle(5);
    await server.close();
    expect(JSON.stringify(await query(url, 'select * from grantquota_use_series'))).not.toContain('secret');
    expect(await admin.report({ by: 'agent' })).toMatchObject([
      { agent: '(erased)', allowed: 3, units: { requests: 7 } },
      { agent: 'shared', allowed: 1 },
    ]);
  });

  test('a process that states no reportDays deletes nothing, and one that states fewer does', async () => {
    const url = await create();
    const later = { now: () => START + 1000 * DAY_MS };
    await (await open(url, { now, reportDays: 2000 })).importUse([{ at: START, user: 'ann', allowed: 1 }]);
    const range = { by: 'user', from: '2030-01-01', to: '2030-02-01' };
    const quotas = await open(url, later);
    // Series are pruned after blocks, and the writers last.
    await expect.poll(() => count(url, 'use_writers')).toBe(0);
    const rows = await quotas.report(range);
    expect(rows).toMatchObject([{ allowed: 1 }]);
    expect(rows.coverage.missing).toEqual([]);

    await open(url, { ...later, reportDays: 100 });
    await expect.poll(() => count(url, 'use_blocks')).toBe(0);
    const { coverage } = await (await open(url, { ...later, reportDays: 2000 })).report(range);
    expect(coverage.missing).toEqual([{ reason: 'expired', from: Date.parse(range.from), to: Date.parse(range.to) }]);
  });

  test('use that the last release kept for longer than the default is not deleted by the upgrade', async () => {
    const url = await create();
    const first = await open(url, { now, reportDays: 2000 });
    await first.importUse([900, 0].map((days) => ({ at: START - days * DAY_MS, user: 'ann', allowed: 1 })));
    await first.close();
    for (const statement of [
      'drop table grantquota_use_retention',
      'drop table grantquota_use_unwritten',
      "delete from grantquota_additions where name = 'coverage'",
    ])
      await query(url, statement);
    expect(await (await open(url, { now })).report({ by: 'user', from: 0 })).toMatchObject([{ allowed: 2 }]);
  });

  test('a day whose hours the last release has deleted is reported whole, and the range says so', async () => {
    const url = await create();
    const quotas = await open(url, { now });
    await quotas.importUse(hourlyDollars(10));
    await query(
      url,
      `delete from grantquota_use_blocks where step = 0 and block < ${Math.floor(START / HOUR_MS / 32) - 2}`,
    );
    const rows = await quotas.report({ by: 'user', from: '2029-12-26T07:00Z', to: '2030-01-01T07:00Z' });
    expect(rows.coverage).toEqual({ from: Date.parse('2029-12-26'), to: Date.parse('2030-01-01T07:00Z'), missing: [] });
    expect(rows).toMatchObject([{ allowed: 6 * 24 + 7 }]);
  });

  test('a report knows of use that a process has not written, unless that process went idle or closed', async () => {
    const url = await create();
    const clock = { ms: START };
    const start = () => open(url, { now: () => clock.ms });
    const [reader, idle, closed, killed] = [await start(), await start(), await start(), await start()];
    const missing = async () =>
      (await reader.report({ by: 'user', from: START - HOUR_MS, to: START + HOUR_MS })).coverage.missing;
    for (const quotas of [idle, closed, killed]) await quotas.charge({ user: 'ann', person: true });
    await expect.poll(() => count(url, 'use_unwritten'), { interval: 5 }).toBe(3);
    const write = vi.spyOn(killed.settings.store, 'write').mockRejectedValue(new Error('killed'));
    await killed.charge({ user: 'ann', person: true });
    await closed.close();
    await expect.poll(() => count(url, 'use_unwritten'), { timeout: 20_000 }).toBe(1);
    clock.ms += 2 * HOUR_MS;
    expect(await missing()).toEqual([{ reason: 'unwritten', from: START, to: START + 10_000 }]);

    write.mockRestore();
    await killed.close();
    expect(await missing()).toEqual([]);
  });

  test('use is reported for reportDays, and then deleted', async () => {
    const url = await create();
    const openAfter = (days) => open(url, { now: () => START + days * DAY_MS, reportDays: 100 });
    await (await openAfter(0)).importUse([{ at: START, user: 'ann', agent: 'a', allowed: 1 }]);
    const kept = await openAfter(100);
    await expect.poll(() => count(url, 'use_blocks where step = 0')).toBe(0);
    expect(await kept.report({ by: 'user', from: 0 })).toHaveLength(1);
    expect(await (await openAfter(101)).report({ by: 'user', from: 0 })).toEqual([]);
    await openAfter(133);
    const sizes = () => Promise.all(['use_blocks', 'use_series', 'use_writers'].map((table) => count(url, table)));
    await expect.poll(sizes, { timeout: 10_000 }).toEqual([0, 0, 0]);
  });
});

test('while the database is down, every caller is counted under its own ids', async () => {
  const quotas = quotasOn(memorySettings({ now }), now);
  const write = vi.spyOn(quotas.settings.store, 'write').mockRejectedValue(new Error('down'));
  for (let i = 0; i < 2000; i++) await quotas.charge({ user: `u${i}`, agent: 'a' });
  await expect(quotas.settings.flush()).rejects.toThrow('down');
  write.mockRestore();
  const rows = await quotas.report({ by: 'user' });
  expect([rows.length, new Set(rows.map(({ allowed }) => allowed))]).toEqual([2000, new Set([1])]);
});

test('reports can be read while writes are held up', async () => {
  const quotas = await open(await all[0].create(), { now });
  await quotas.importUse([{ at: START, user: 'bob', allowed: 1 }]);
  const { store } = quotas.settings;
  const { write } = store;
  let release;
  const held = new Promise((resolve) => (release = resolve));
  vi.spyOn(store, 'write').mockImplementation((...batch) => held.then(() => write(...batch)));
  await quotas.charge({ user: 'ann', person: true });
  expect(await quotas.report({ by: 'user' }).finally(release)).toMatchObject([{ user: 'bob' }]);
});

test('a runaway is written first, behind any backlog', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const quotas = quotasOn(memorySettings({ now }), now);
  const write = vi.spyOn(quotas.settings.store, 'write');
  for (let i = 0; i < 5000; i++)
    for (let calls = i === 4321 ? 500 : 1 + (i % 7); calls > 0; calls--)
      await quotas.charge({ user: `u${i}`, person: true });
  await vi.advanceTimersByTimeAsync(3000);
  expect(write.mock.calls[0][0].use[0].ids.user).toBe('u4321');
});

test('in memory, 3,000 grants that call every hour for 40 hours keep every call', async () => {
  let ms = START;
  const quotas = quotasOn(memorySettings({ now: () => ms }), () => ms);
  for (let hour = 0; hour < 40; hour++, ms += HOUR_MS)
    for (let i = 0; i < 3000; i++) await quotas.charge({ user: `u${i % 1000}`, agent: `a${i % 3}` });
  const rows = await quotas.report({ by: 'user' });
  expect([rows.length, new Set(rows.map(({ allowed }) => allowed))]).toEqual([1000, new Set([120])]);
});

test('made-up agent ids that get no grant are one row', async () => {
  const quotas = quotasOn(memorySettings({ now }), now);
  for (let i = 0; i < 300; i++) await quotas.charge({ user: 'ann', agent: `a${i}` });
  const rows = await quotas.report({ by: 'agent' });
  expect([rows.length, rows[0]]).toEqual([101, { agent: '(unlisted)', allowed: 0, refused: 200, units: {} }]);
});

test('a request that a second guard prices again is one call', async () => {
  const quotas = createQuotas({ policy: { user: [{ limit: 100, per: '1h' }] }, now });
  const caller = { user: 'ann', agent: 'a' };
  await chargeRequest(quotas, caller, { cost: 5 }, undefined, 0, await quotas.hold(caller));
  expect(await quotas.report({ by: 'agent' })).toEqual([
    { agent: 'a', allowed: 1, refused: 0, units: { requests: 5 } },
  ]);
});

test('a call in several rounds pays its estimate once, and a reservation is never use', async () => {
  const quotas = createQuotas({ policy: { user: [{ limit: 9000, unit: 'tokens', per: '1h' }] }, now });
  const [caller, cost] = [{ user: 'ann', agent: 'a' }, { tokens: 100 }];
  const units = async () => (await quotas.report({ by: 'agent' }))[0].units;
  await (await internalsOf(quotas).preflight(caller, { cost })).settle({ requests: 0, tokens: 0 });
  const first = await quotas.hold(caller, { cost, upTo: { tokens: 4000 } });
  await first.suspend('key');
  const second = await internalsOf(quotas).hold(caller, { cost }, { resumes: 'key' });
  expect(await units()).toEqual({ requests: 1, tokens: 100 });
  await second.settle({ tokens: 30 });
  expect(await units()).toEqual({ requests: 1, tokens: 30 });
});

test.each([
  [{}, 'by must be one of agent, user, operator, tenant, grant'],
  [{ by: 'user', from: '1/2/2030' }, 'from must be a Date'],
  [{ by: 'user', from: '2030-02-30' }, 'from must be a Date'],
  [{ by: 'user', to: '2030-01-01T09:00' }, 'to needs a time zone'],
  [{ by: 'user', to: new Date(Number.NaN) }, 'to must be a Date'],
  [{ by: 'user', from: '2029-12-02', to: '2029-12-01' }, 'from must not be after to'],
  [
    { by: 'user', from: '2029-12-31', to: '2029-12-31' },
    'to is not included, so for all of 2029-12-31, make it 2030-01-01',
  ],
  [{ by: 'user', sort: 'tokns' }, 'sort must be one of calls, allowed, refused'],
  [{ by: 'user', limit: 0 }, 'limit must be 1 or more'],
  [{ by: 'user', tennant: 'acme' }, 'tennant'],
  [{ by: 'user', tenant: '' }, 'tenant must'],
])('report(%j) says what is wrong', async (options, message) => {
  const report = quotasOn(memorySettings({ now }), now).report(options);
  await expect(report).rejects.toMatchObject({ code: 'invalid-options', message: expect.stringContaining(message) });
});

test('an import with one bad record adds nothing', async () => {
  const quotas = quotasOn(memorySettings({ now }), now);
  const records = [START, START + DAY_MS].map((at) => ({ at, user: 'ann', allowed: 1 }));
  await expect(quotas.importUse(records)).rejects.toThrow('record 2: at must be in the last 397 days');
  expect(await quotas.report({ by: 'user' })).toEqual([]);
});

test('CSV keeps ids as text in a spreadsheet, and shows money in dollars', async () => {
  const agents = ['=1+1', ' @SUM(A1)', 'a,"b"\r\nc', 'x;-2', 'bot-1'];
  const rows = agents.map((agent, i) => ({ agent, allowed: 1, refused: 0, units: i ? {} : { microusd: 1_250_001 } }));
  expect(await exportReport(rows, 'agent', 'csv')).toBe(
    [
      'agent,allowed,refused,usd,requests',
      "'=1+1,1,0,1.250001,0",
      "' @SUM(A1),1,0,0.000000,0",
      '"a,""b""\r\nc",1,0,0.000000,0',
      `"x;'-2",1,0,0.000000,0`,
      'bot-1,1,0,0.000000,0\r\n',
    ].join('\r\n'),
  );
});

test.each([0, 2500])('JSON of %i rows reads back as those rows', async (length) => {
  const rows = Array.from({ length }, (_, i) => ({ user: `"${i}`, allowed: i, refused: 0, units: { tokens: i } }));
  expect(JSON.parse(await exportReport(rows, 'user', 'json'))).toEqual(rows);
});

test('an export with no use still says what it covers and lacks', async () => {
  const rows = await quotasOn(memorySettings({ now }), now).report({
    by: 'user',
    from: '2020-01-01',
    to: '2029-01-01',
  });
  const covered = [
    '2028-11-30T00:00:00Z',
    '2029-01-01T00:00:00Z',
    'Use before 2028-11-30T00:00:00Z is no longer kept.',
  ];
  expect((await exportReport(rows, 'user', 'csv')).split('\r\n')[1]).toBe(`,,0,0,0,${covered}`);
  expect(JSON.parse(await exportReport(rows, 'user', 'json'))).toMatchObject([{ allowed: 0, missing: covered[2] }]);
});
