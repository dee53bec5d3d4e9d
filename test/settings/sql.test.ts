import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import Libsql from 'libsql';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { DAY_MS } from '../../src/model/period.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { sqlSettings } from '../../src/sql.ts';
import { migrate } from '../../src/upgrade/migrations.ts';
import { scratchFolder } from '../support/files.ts';
import { freePort } from '../support/server.ts';
import { count, databases, open, outcome, passing, query } from './databases.ts';

const { all, sqlite } = databases();
const grant = { user: 'ann', agent: 'a' };
const as = (agent) => ({ ...grant, agent });

describe.each(all)('$name', ({ create }) => {
  test('a restart keeps each share and pending agent, and every count', async () => {
    const url = await create();
    const before = await open(url);
    await passing(before, as('old'), 52);
    await before.setDefaultShare(grant, '0%');
    await before.charge(as('waiting'));
    await before.charge(as('approved'));
    await before.setDefaultShare(grant, '5%');
    await before.resetShare(as('approved'));
    await before.setDefaultShare(grant, '1%');
    await before.close();

    const after = await open(url);
    for (const account of [grant, { ...grant, tenant: 'acme' }]) {
      const shares = (await after.usage(account)).grants.map(({ agent, share, pending }) => [agent, share, pending]);
      expect(shares).toEqual([
        ['approved', '5%', false],
        ['old', '50%', false],
        ['waiting', '0%', true],
      ]);
    }
    const hours = (await after.history(grant)).get('old');
    expect(['allowed', 'refused'].map((kind) => hours.reduce((sum, hour) => sum + hour[kind], 0))).toEqual([50, 2]);
  });

  test('a newer format is refused, and another prefix beside it is its own', async () => {
    const url = await create();
    const quotas = await open(url);
    await quotas.pause(grant);
    await quotas.close();
    await query(url, 'update grantquota_state set format = 99');
    await expect(sqlSettings({ url })).rejects.toThrow(/format 99, from a newer grantquota/);
    expect(await query(url, 'select format from grantquota_state')).toEqual([{ format: 99 }]);
    expect(await outcome(await open(url, { prefix: 'other_' }), grant)).toBe('allowed');
  });

  test('after 30 days, all goes but use and what users set', async () => {
    const url = await create();
    const start = Date.UTC(2030, 0, 1);
    const before = await open(url, { now: () => start });
    await Promise.all(Array.from({ length: 600 }, (_, i) => before.charge({ user: `u${i}`, agent: 'a' })));
    await before.pause(as('paused'));
    await before.setShare(as('shared'), '5%');
    await before.setNickname(as('named'), 'Bot');
    await before.resume({ ...as('paused'), tenant: 'acme' });
    await before.setDefaultShare(grant, '1%');
    await before.settings.checkpoints.save('s', [
      { table: 'user', owner: 'o', version: 1, data: '1', expiresAt: start + DAY_MS },
    ]);
    await before.close();
    const sizes = () =>
      Promise.all(
        ['grants', 'snapshots', 'defaults', 'changes where change is not null'].map((table) => count(url, table)),
      );

    const early = await open(url, { now: () => start + 29 * DAY_MS });
    await vi.waitFor(async () => expect(await sizes()).toEqual([604, 0, 1, 5]), 10_000);
    await early.close();
    const late = await open(url, { now: () => start + 31 * DAY_MS });
    await vi.waitFor(async () => expect(await sizes()).toEqual([4, 0, 1, 0]), 10_000);
    expect(await outcome(late, { ...as('paused'), tenant: 'other' })).toBe('paused');
    expect(await outcome(late, { ...as('paused'), tenant: 'acme' })).toBe('allowed');
  });

  test('a process that missed part of the log reads everything again', async () => {
    const url = await create();
    const quotas = await open(url);
    await quotas.charge(grant);
    await vi.waitFor(async () => expect(await count(url, 'grants')).toBe(1), 10_000);
    await query(url, 'update grantquota_grants set paused = 1');
    expect(await outcome(quotas, grant)).toBe('allowed');
    await query(url, 'update grantquota_state set last_change = last_change + 1');
    await vi.waitFor(async () => expect(await outcome(quotas, grant)).toBe('paused'), 5000);
  });
});

test('while another process holds the SQLite lock, agents are served and a change waits', async () => {
  const url = await sqlite.create();
  const quotas = await open(url);
  const other = new Libsql(url);
  other.exec('begin immediate');
  const pausing = quotas.pause(grant);
  expect(await outcome(quotas, { user: 'bob', agent: 'b' })).toBe('allowed');
  other.exec('commit');
  other.close();
  await pausing;
  expect(await outcome(quotas, grant)).toBe('paused');
});

describe('a SQLite transaction', () => {
  async function setUp() {
    const url = await sqlite.create();
    const database = openSqlite(url, 'grantquota_');
    onTestFinished(() => database.close());
    await migrate(database, 'grantquota_');
    const read = async (queries) => (await queries.selectFrom('state').selectAll().executeTakeFirst()).last_change;
    const write = (queries, last_change) => queries.updateTable('state').set({ last_change }).execute();
    return { database, read, write };
  }

  test('sees its own writes, and leaves none behind if it fails', async () => {
    const { database, read, write } = await setUp();
    const failing = database.write([], async (queries) => {
      await write(queries, 7);
      throw new Error(`saw ${await read(queries)}, while others saw ${await read(database.read)}`);
    });
    await expect(failing).rejects.toThrow('saw 7, while others saw 0');
    expect(await database.write([], read)).toBe(0);
  });

  test('does not wait for the event loop while it has the file locked, once its statements are prepared', async () => {
    const { database, read, write } = await setUp();
    async function increment(queries) {
      const order = [];
      // Ticks run only once no promise is left to go on with, so before any reply from another thread.
      process.nextTick(() => order.push('waited'));
      await write(queries, (await read(queries)) + 1);
      return [...order, 'written'];
    }
    await database.write([], increment);
    expect(await database.write([], increment)).toEqual(['written']);
    expect(await read(database.read)).toBe(2);
  });
});

test('a newer SQLite file keeps every byte', async () => {
  const url = await sqlite.create();
  await query(url, 'create table grantquota_state as select 99 as format');
  const bytes = readFileSync(url);
  await expect(sqlSettings({ url })).rejects.toMatchObject({ code: 'store-misconfigured' });
  expect(readFileSync(url).equals(bytes)).toBe(true);
});

test('a bad url or prefix gets an error that says why, without the password', async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const cases = [
    [{ url: `postgres://ann:hunter2@${address}/db` }, /could not be opened.*ECONNREFUSED/],
    [{ url: `postgres://127.0.0.1:1/hunter2@${address}/db` }, /percent-encoded/],
    [{ url: `postgres://ann:hun#hunter2@${address}/db` }, /percent-encoded/],
    [{ url: `mysql://ann:hunter2@${address}/db` }, /path of a SQLite file/],
    [{ url: 'host=127.0.0.1 password=hunter2' }, /path of a SQLite file/],
    [{ url: ':memory:' }, /path of a SQLite file/],
    [{ url: join(scratchFolder(), 'missing', 'settings.db') }, /no such file or directory/],
    [{ url: await sqlite.create(), prefix: 'a; --' }, /prefix must be/],
  ];
  for (const [options, message] of cases) {
    const error = await sqlSettings(options).catch((error) => error);
    expect(error.message).toMatch(message);
    expect(inspect(error)).not.toContain('hunter2');
  }
});
