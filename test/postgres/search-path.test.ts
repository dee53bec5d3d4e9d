import { randomUUID } from 'node:crypto';
import pg from 'pg';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { openPostgres } from '../../src/sql/postgres.ts';
import { postgresCounters, sqlSettings } from '../../src/sql.ts';
import { databases, outcome, query, quotasOn } from '../settings/databases.ts';
import { hasPostgres } from '../support/postgres.ts';

const [ANN, BOB] = ['ann', 'bob'].map((user) => ({ user, agent: 'a' }));
const withPath = (url, path) => `${url}?options=-csearch_path=${path}`;
const countersAt = (url) => postgresCounters({ url, timeoutMs: 20_000 });
const start = async (url) => quotasOn(await sqlSettings({ url }), undefined, countersAt(url));
const usedBy = async (quotas, user) => (await quotas.usage(user)).limits[0].used;

async function expectRefusal(url, message) {
  await expect(sqlSettings({ url })).rejects.toThrow(message);
  const counters = countersAt(url);
  await expect(counters.ready().finally(() => counters.close())).rejects.toThrow(message);
}

describe.skipIf(!hasPostgres)('with our tables in public', () => {
  let url;
  let live;
  beforeEach(async () => {
    url = await databases().postgres.create();
    live = await start(url);
    await Promise.all([live.charge(ANN, { cost: 7 }), live.pause(BOB)]);
  });

  test('a schema that comes first gets tables and a function of its own, and a warning says so', async () => {
    const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
    onTestFinished(() => warn.mockRestore());
    await query(url, 'create schema staging');
    const staging = await start(withPath(url, 'staging,public'));
    expect([await outcome(staging, BOB), await outcome(staging, ANN)]).toEqual(['allowed', 'allowed']);
    expect([await usedBy(staging, ANN), await usedBy(live, ANN), await outcome(live, BOB)]).toEqual([1, 7, 'paused']);
    const namesIn = (schema) =>
      query(
        url,
        `select relname from pg_class where relnamespace = '${schema}'::regnamespace
        union select proname from pg_proc where pronamespace = '${schema}'::regnamespace order by 1`,
      );
    expect(await namesIn('staging')).toEqual(await namesIn('public'));
    expect(warn).toHaveBeenCalledWith(expect.stringMatching(/new tables in the schema staging.*search_path=public/));
  });

  test('a lock keeps out its own schema and version 0.2.0, and no other schema', async () => {
    await query(url, 'create schema staging');
    const [one, two] = ['public', 'staging,public'].map((path) => openPostgres(withPath(url, path), 't_'));
    const client = new pg.Client(url);
    onTestFinished(() => Promise.all([one.close(), two.close(), client.end()]).then(() => {}));
    await client.connect();
    await one.write(['use'], async (queries) => {
      await one.hasTable(queries, 'state');
      await two.write(['use'], () => {});
      await expect(one.write(['use'], () => {}, 50)).rejects.toThrow(/timeout/);
      const plainId = "('x' || left(encode(sha256('t_use'), 'hex'), 16))::bit(64)::bigint";
      expect((await client.query(`select pg_try_advisory_xact_lock(${plainId}) as got`)).rows).toEqual([
        { got: false },
      ]);
    });
  });

  test('a first schema that is missing, or a search_path that the driver would ignore, is refused', async () => {
    await expectRefusal(withPath(url, 'staging,public'), /starts with staging; create that schema/);
    await expectRefusal(`${url}?search_path=staging`, /options=-csearch_path/);
  });

  test('a later schema with the name of the user hides nothing, and the error says how to go on', async () => {
    const name = `u${randomUUID().slice(0, 8)}`;
    await query(url, `create user ${name} superuser; create schema ${name}`);
    const own = Object.assign(new URL(url), { username: name }).href;
    await expectRefusal(own, /is in the schema public.*options=-csearch_path=public/);
    expect(await usedBy(await start(withPath(own, 'public')), ANN)).toBe(7);
  });
});
