import { describe, expect, test, vi } from 'vitest';
import { memorySettings } from '../../src/index.ts';
import { DAY_MS } from '../../src/model/period.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { openStore } from '../../src/sql/store.ts';
import { migrate } from '../../src/upgrade/migrations.ts';
import { UserRecord } from '../../src/users/record.ts';
import { Settings } from '../../src/users/settings.ts';
import { databases, open, outcome, quotasOn, shown } from './databases.ts';

const { all, sqlite } = databases();
const as = (agent) => ({ user: 'ann', agent });

async function giveShares(quotas, count) {
  for (let i = 0; i < count; i++) await quotas.setShare(as(`a${i}`), '1%');
}

async function onSqlite() {
  const database = openSqlite(await sqlite.create(), 'grantquota_');
  await migrate(database, 'grantquota_');
  const store = await openStore(database, Date.now);
  const quotas = quotasOn(new Settings(store));
  await giveShares(quotas, 40);
  await quotas.charge(as('a0'));
  return { database, store, quotas };
}

test('among 10,000 agents, neither calls, made-up ids nor changes list the grants', async ({ onTestFinished }) => {
  const quotas = quotasOn(memorySettings());
  await giveShares(quotas, 10_000);
  await quotas.charge(as('first'));
  for (let i = 0; i < 99; i++) await quotas.charge(as(`new-${i}`), { cost: 0 });
  await quotas.settings.flush();
  const listings = vi.spyOn(UserRecord.prototype, 'grants', 'get');
  onTestFinished(() => listings.mockRestore());
  await quotas.setShare(as('added'), '0%');
  await quotas.pause(as('a9999'));
  for (let i = 0; i < 200; i++) await quotas.charge(as(`made-up-${i}`), { cost: 0 });
  const outcomes = await Promise.all(['added', 'a9999', 'a9998'].map((agent) => outcome(quotas, as(agent))));
  expect(outcomes).toEqual(['paused', 'paused', 'allowed']);
  // The first made-up id after a change is weighed against the day's new agents, and the others are not.
  expect(listings).toHaveBeenCalledOnce();
  expect((await quotas.usage(as('first'))).grants).toHaveLength(10_000 + 1 + 100);
});

test('among many agents, a reset grant counts as new again, and idle grants expire', async () => {
  const clock = { ms: Date.UTC(2030, 0, 1) };
  const now = () => clock.ms;
  const quotas = quotasOn(memorySettings({ now }), now);
  await giveShares(quotas, 40);
  await quotas.charge(as('early'));
  for (let i = 0; i < 9; i++) await quotas.resetShare(as(`a${i}`));
  await quotas.charge(as('late'));
  expect(await shown(quotas, as('late'))).toMatchObject({ surplus: true });
  await quotas.settings.flush();
  clock.ms += 31 * DAY_MS;
  await quotas.charge(as('next'));
  expect(await shown(quotas, as('next'))).toMatchObject({ surplus: false });
  expect((await quotas.usage(as('next'))).grants).toHaveLength(40 + 1);
});

test('changing one of many agents, and writing its calls, reads only its row', async () => {
  const { database, store, quotas } = await onSqlite();
  await quotas.usage(as('a0'));
  await quotas.settings.flush();
  await quotas.charge(as('a0'));
  const read = vi.spyOn(store, 'read');
  const rowsRead = [];
  const counting = {
    transformQuery: ({ node }) => node,
    async transformResult({ result }) {
      rowsRead.push(result.rows.length);
      return result;
    },
  };
  for (const method of ['write', 'writeUnsynced']) {
    const write = database[method];
    database[method] = (locks, work) => write(locks, (queries, defer) => work(queries.withPlugin(counting), defer));
  }
  await quotas.setShare(as('a1'), '5%');
  await vi.waitFor(() => expect(read).toHaveBeenCalled(), 5000);
  await quotas.close();
  expect(read.mock.calls.flat(2).filter(({ agents }) => agents === undefined)).toEqual([]);
  expect(Math.max(...rowsRead)).toBe(1);
});

test('a grant that was read just before a pause does not undo the pause', async () => {
  const { store, quotas } = await onSqlite();
  const read = store.read;
  let answer;
  const isAsked = (queries) => queries.some(({ agents }) => agents?.includes('a0'));
  vi.spyOn(store, 'read').mockImplementation(async (queries) => {
    const past = await read(queries);
    return answer || !isAsked(queries) ? past : new Promise((resolve) => (answer = () => resolve(past)));
  });
  await quotas.setNickname(as('a0'), 'Bot');
  await vi.waitFor(() => expect(answer).toBeDefined(), 5000);
  await quotas.pause(as('a0'));
  answer();
  await new Promise(setImmediate);
  expect(await outcome(quotas, as('a0'))).toBe('paused');
});

describe.each(all)('many agents on $name', ({ create }) => {
  test('changes and an erasure reach another process, in a tenant too', async () => {
    const url = await create();
    const one = await open(url);
    await giveShares(one, 40);
    const other = await open(url);
    const callers = [as('a7'), as('added')].flatMap((caller) => [caller, { ...caller, tenant: 'acme' }]);
    const paused = () => Promise.all(callers.map(async (caller) => (await outcome(other, caller)) === 'paused'));
    await Promise.all([other.charge(as('a0')), other.charge({ ...as('a0'), tenant: 'acme' })]);
    await one.pause(as('a7'));
    await one.pause(as('added'));
    await vi.waitFor(async () => expect(await paused()).toEqual([true, true, true, true]), 5000);
    await one.forget(as('a7'));
    await vi.waitFor(async () => expect(await paused()).toEqual([false, false, false, false]), 5000);
  });
});
