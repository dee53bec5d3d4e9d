import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { chargeRequest } from '../../src/http/charge.ts';
import { createQuotas, exportReport, memorySettings } from '../../src/index.ts';
import { DAY_MS, HOUR_MS } from '../../src/model/period.ts';
import { internalsOf } from '../../src/quotas/internals.ts';
import { count, databases, open, query, quotasOn } from '../settings/databases.ts';

const START = Date.UTC(2030, 0, 1, 12);
const now = () => START;
const { all } = databases();

describe.each([
  { name: 'memory', start: async () => quotasOn(memorySettings({ now }), now) },
  ...all.map(({ name, create }) => ({ name, start: async () => open(await create(), { now }) })),
])('in $name', ({ start }) => {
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

  test("forget leaves no id, whatever another process has yet to write or settle, and others' totals stay", async () => {
    const url = await create();
    const [server, admin] = [await open(url, { now }), await open(url, { now })];
    await server.charge({ user: 'bob', agent: 'shared' });
    for (const agent of ['shared', 'secret-agent'])
      await server.charge({ user: 'secret', tenant: 'secret-inc', agent });
    await server.timeline();
    const held = await server.hold({ user: 'secret', agent: 'secret-agent' });
    await admin.forget({ user: 'secret' });
    await held.settle(5);
    await server.close();
    expect(JSON.stringify(await query(url, 'select * from grantquota_use_series'))).not.toContain('secret');
    expect(await admin.report({ by: 'agent' })).toMatchObject([{ agent: 'shared', allowed: 1 }]);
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
  await chargeRequest(quotas, caller, { cost: 5 }, undefined, await quotas.hold(caller));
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
  const second = await internalsOf(quotas).resumeHold(caller, 'key', { cost });
  expect(await units()).toEqual({ requests: 1, tokens: 100 });
  await second.settle({ tokens: 30 });
  expect(await units()).toEqual({ requests: 1, tokens: 30 });
});

test.each([
  [{}, 'by must be one of agent, user, operator, tenant, grant'],
  [{ by: 'user', from: '1/2/2030' }, 'from must be a Date'],
  [{ by: 'user', from: '2030-02-30' }, 'from must be a Date'],
  [{ by: 'user', to: '2030-01-01T09:00' }, 'to must be a Date'],
  [{ by: 'user', to: new Date(Number.NaN) }, 'to must be a Date'],
  [{ by: 'user', from: '2029-12-02', to: '2029-12-01' }, 'from must not be after to'],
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
