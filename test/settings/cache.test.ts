import { afterEach, expect, test, vi } from 'vitest';
import { memoryCounters, memorySettings } from '../../src/index.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { openStore } from '../../src/sql/store.ts';
import { PAGE } from '../../src/sql/tables.ts';
import { migrate } from '../../src/upgrade/migrations.ts';
import { Settings } from '../../src/users/settings.ts';
import { count, databases, open, outcome, passing, quotasOn, shown } from './databases.ts';

const { sqlite } = databases();
const grant = { user: 'ann', agent: 'a' };

afterEach(() => vi.useRealTimers());

/** Quotas on SQLite with their parts in reach, and timers that run only when the test says. */
async function setUp() {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval'] });
  const clock = { ms: Date.UTC(2030, 0, 1) };
  const now = () => clock.ms;
  const url = await sqlite.create();
  const database = openSqlite(url, 'grantquota_');
  await migrate(database, 'grantquota_');
  const store = await openStore(database, now);
  const counters = memoryCounters({ now });
  const quotas = quotasOn(new Settings(store, { now }), now, counters);
  return {
    url,
    clock,
    now,
    store,
    quotas,
    counters,
    queries: vi.spyOn(database.read.getExecutor(), 'executeQuery'),
    writes: vi.spyOn(store, 'write'),
  };
}

test('10,000 cold users cost a few queries, and warm decisions none', async () => {
  const { quotas, queries, writes } = await setUp();
  const callers = Array.from({ length: 10_000 }, (_, i) => ({ user: `u${i}`, agent: 'a' }));
  const outcomes = async () => new Set(await Promise.all(callers.map((caller) => outcome(quotas, caller))));
  expect(await outcomes()).toEqual(new Set(['allowed']));
  // One for each page of accounts. The other queries are the pruning that follows every start, one for each table.
  expect(queries.mock.calls.filter(([{ sql }]) => sql.includes('as asked'))).toHaveLength(10_000 / PAGE);
  await quotas.settings.flush();
  for (const spy of [queries, writes]) spy.mockClear();
  expect(await outcomes()).toEqual(new Set(['allowed']));
  expect(queries).not.toHaveBeenCalled();
  expect(writes).not.toHaveBeenCalled();
});

test.each(['time passes', 'the settings close'])(
  'a call that the counters answer after its record was written is stored when %s',
  async (event) => {
    const { url, now, quotas, counters } = await setUp();
    await quotas.charge(grant);
    const judge = counters.judge.bind(counters);
    vi.spyOn(counters, 'judge').mockImplementationOnce((call) => quotas.settings.flush().then(() => judge(call)));
    await quotas.charge(grant, { cost: 60 });
    await (event === 'time passes' ? vi.advanceTimersByTimeAsync(12_000) : quotas.close());
    // The timer only starts the write, which SQLite commits on another thread.
    const other = await open(url, { now });
    await expect.poll(async () => (await other.history(grant)).get('a')).toMatchObject([{ allowed: 1, refused: 1 }]);
  },
);

test('a read from just before a new grant was stored does not drop it', async () => {
  const { url, store, quotas } = await setUp();
  await quotas.charge(grant);
  const past = await store.read([grant]);
  let answer;
  vi.spyOn(store, 'read').mockReturnValueOnce(new Promise((resolve) => (answer = resolve)));
  const reading = shown(quotas, grant);
  await vi.advanceTimersByTimeAsync(1200);
  await vi.waitFor(async () => expect(await count(url, 'grants')).toBe(1), 5000);
  answer(past);
  expect((await reading).firstSeen).toBeDefined();
});

test('an idle account leaves the cache, and comes back with the same shares and pending agents', async () => {
  const { clock, quotas } = await setUp();
  const waiting = { ...grant, agent: 'waiting' };
  await quotas.charge(grant);
  await quotas.setDefaultShare(grant, '0%');
  await quotas.charge(waiting);
  await quotas.setDefaultShare(grant, '1%');
  await quotas.settings.flush();
  for (let i = 0; i < 200; i++) {
    await vi.advanceTimersByTimeAsync(100);
    await new Promise(setImmediate);
  }
  clock.ms += 3_600_000;
  // In a small cache, it is newcomers who sweep.
  for (const user of ['bob', 'cy']) await quotas.charge({ ...grant, user });
  expect(quotas.settings.visit(grant)).toBeInstanceOf(Promise);
  expect([await passing(quotas, grant, 60), await outcome(quotas, waiting)]).toEqual([50, 'pending']);
});

test('in memory, idleness neither approves a waiting agent nor earns ten more ids', async () => {
  vi.useFakeTimers();
  const quotas = quotasOn(memorySettings());
  await quotas.setDefaultShare(grant, '0%');
  await quotas.charge(grant);
  await quotas.setDefaultShare(grant, undefined);
  for (let i = 0; i < 10; i++) await quotas.charge({ user: 'bob', agent: `id-${i}` });
  await vi.advanceTimersByTimeAsync(3_600_000);
  for (const user of ['cy', 'di', 'ed']) await quotas.charge({ ...grant, user });
  expect(await outcome(quotas, grant)).toBe('pending');
  await quotas.charge({ user: 'bob', agent: 'next' });
  expect(await shown(quotas, { user: 'bob', agent: 'next' })).toMatchObject({ surplus: true });
});
