import { AsyncLocalStorage } from 'node:async_hooks';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DefaultQueryCompiler, sql } from 'kysely';
import Libsql from 'libsql';
import pg from 'pg';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { keyOf } from '../../src/sql/tables.ts';
import { migrate } from '../../src/upgrade/migrations.ts';
import { count, databases, open, query } from '../settings/databases.ts';

const { all, sqlite } = databases();

/** The statements that `work` runs, without those of the pruning and polling that go on meanwhile. */
async function statementsOf(work) {
  const context = new AsyncLocalStorage();
  const { compileQuery } = DefaultQueryCompiler.prototype;
  const spy = vi.spyOn(DefaultQueryCompiler.prototype, 'compileQuery').mockImplementation(function (...args) {
    const statement = compileQuery.apply(this, args);
    context.getStore()?.push(statement);
    return statement;
  });
  const statements = [];
  await context.run(statements, work).finally(() => spy.mockRestore());
  return statements;
}

/** The steps of a statement's plan that read a table with no equality to narrow it down. */
async function scansOf(url, { sql, parameters }) {
  if (!url.startsWith('postgres')) {
    const file = new Libsql(url);
    const steps = file.prepare(`explain query plan ${sql}`).all(parameters);
    file.close();
    return steps.map(({ detail }) => detail).filter((step) => /^(SCAN|SEARCH) (grantquota_|[bs]\b)[^=]*$/.test(step));
  }
  const client = new pg.Client({ connectionString: url, options: '-c enable_seqscan=off' });
  await client.connect();
  const { rows } = await client.query(`explain (format json) ${sql}`, parameters).finally(() => client.end());
  const stepsOf = (step) => [step, ...(step.Plans ?? []).flatMap(stepsOf)];
  return stepsOf(rows[0]['QUERY PLAN'][0].Plan)
    .filter((step) => /^(Seq|Index|Index Only|Bitmap Index) Scan$/.test(step['Node Type']))
    .filter((step) => !step['Index Cond']?.includes(' = '))
    .map((step) => `${step['Node Type']} ${step['Relation Name'] ?? step['Index Name']}`);
}

describe.each(all)('on $name', ({ create }) => {
  test.each([
    ['pause', (quotas) => quotas.pause({ user: 'ann', agent: 'a' })],
    ['override', (quotas) => quotas.override({ user: 'ann' }, { limits: [{ limit: 5, per: '1h' }] })],
    ['forget', (quotas) => quotas.forget({ user: 'ann' })],
    ['forget in a tenant', (quotas) => quotas.forget({ user: 'ann', tenant: 'acme' })],
  ])("%s finds its user's rows by an index", async (_, change) => {
    const url = await create();
    const earlier = await open(url);
    await earlier.charge({ user: 'ann', tenant: 'acme', agent: 'a' });
    await earlier.close();
    const quotas = await open(url);
    const statements = await statementsOf(() => change(quotas));
    expect(statements.some(({ sql }) => sql.startsWith('delete from "grantquota_audit"'))).toBe(true);
    const scans = [];
    for (const statement of statements) scans.push(...(await scansOf(url, statement)));
    expect(scans.filter((scan) => !/grantquota_(state|additions|checkpoints)/.test(scan))).toEqual([]);
  });
});

describe('purging a SQLite file', () => {
  const ROWS = 40_000;
  const idsInFiles = (url) =>
    readdirSync(dirname(url))
      .filter((file) => !file.endsWith('shm'))
      .flatMap((file) => readFileSync(join(dirname(url), file), 'latin1').match(/<[\w-]{12}>/g) ?? []);
  const rebuilds = (url) => query(url, 'pragma schema_version');

  /** Adds users in no order, so that pages split, and picks those who are in the file more often than in a row and an index. */
  async function setUp(url) {
    const database = openSqlite(url, 'grantquota_');
    onTestFinished(() => database.close());
    await migrate(database, 'grantquota_');
    const ids = Array.from({ length: ROWS }, (_, i) => `<${keyOf(`${i}`).slice(0, 12)}>`);
    await database.write([], (_, defer) =>
      defer(sql`insert into grantquota_use_series (series_key, level, last_day, user_id)
        select key, 4, 1, value from json_each(${JSON.stringify(ids)})`),
    );
    await query(url, 'pragma wal_checkpoint(truncate)');
    const copied = idsInFiles(url)
      .sort()
      .filter((id, i, all) => id === all[i + 2]);
    const erased = new Set([...copied.slice(0, 100), ids[0]]);
    const deletion = `delete from grantquota_use_series where user_id in ('${[...erased].join("','")}')`;
    const traces = () => idsInFiles(url).filter((id) => erased.has(id));
    async function expectPurged() {
      expect(traces()).toEqual([]);
      expect(await query(url, 'pragma integrity_check')).toEqual([{ integrity_check: 'ok' }]);
      expect(await count(url, 'use_series')).toBe(ROWS - erased.size);
    }
    return { database, deletion, traces, expectPurged };
  }

  test('removes the copies that page splits left behind, without rebuilding the file', async () => {
    const url = await sqlite.create();
    const { database, deletion, traces, expectPurged } = await setUp(url);
    await database.write([], (_, defer) => defer(sql.raw(deletion)));
    await query(url, 'pragma wal_checkpoint(truncate)');
    expect(traces()).not.toEqual([]);
    const before = await rebuilds(url);
    await database.purge();
    await expectPurged();
    expect(await rebuilds(url)).toEqual(before);
  });

  test('rebuilds a file of an earlier release, once', async () => {
    const url = await sqlite.create();
    const { database, deletion, expectPurged } = await setUp(url);
    await query(url, "delete from grantquota_additions where name = 'secure-delete'");
    await query(url, deletion);
    await database.purge();
    await expectPurged();
    const before = await rebuilds(url);
    await database.purge();
    expect(await rebuilds(url)).toEqual(before);
  });

  test('leaves a file with auto_vacuum whole', async () => {
    const url = await sqlite.create();
    new Libsql(url).exec('pragma auto_vacuum = incremental; create table other (id)');
    const { database, deletion, expectPurged } = await setUp(url);
    await database.write([], (_, defer) => defer(sql.raw(deletion)));
    await database.purge();
    await expectPurged();
  });
});
