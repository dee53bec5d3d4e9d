import { sql } from 'kysely';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { CheckFailed } from '../../src/sql/deferral.ts';
import { openPostgres } from '../../src/sql/postgres.ts';
import { openSqlite } from '../../src/sql/sqlite.ts';
import { databases, query } from '../settings/databases.ts';
import { hasPgBouncer, hasPostgres, startPgBouncer } from '../support/postgres.ts';
import { startRelay } from '../support/relay.ts';

const { all, postgres } = databases();
const withPort = (url, port) => Object.assign(new URL(url), { port }).href;
const pgBouncer = {
  name: 'PgBouncer',
  async create() {
    const url = await postgres.create();
    const { port, stop } = await startPgBouncer(url);
    onTestFinished(stop);
    return withPort(url, port);
  },
};

const NOTES = sql.table('notes');
const add = (note) => sql`insert into ${NOTES} select count(*), ${note} from ${NOTES}`;
const notesIn = async (queries) =>
  (await sql`select note from ${NOTES} order by place`.execute(queries)).rows.map(({ note }) => note);

async function setUp(url) {
  const database = (url.startsWith('postgres') ? openPostgres : openSqlite)(url, 'test_');
  onTestFinished(() => database.close());
  await database.prepare();
  await database.write([], (_, defer) => defer(sql`create table ${NOTES} (place integer primary key, note text)`));
  return database;
}

describe.each(hasPgBouncer ? [...all, pgBouncer] : all)('on $name', ({ create }) => {
  test('deferred statements run in order before the next query, and text stays text', async () => {
    const database = await setUp(await create());
    const odd = `'); drop table test_notes; -- \\' $1 ? $$ 語`;
    const seen = await database.write([], async (queries, defer) => {
      defer(add('first'));
      defer(queries.insertInto('notes').values({ place: 1, note: odd }));
      const notes = await notesIn(queries);
      defer(add('last'));
      return notes;
    });
    expect(seen).toEqual(['first', odd]);
    expect(await notesIn(database.read)).toEqual(['first', odd, 'last']);
  });

  test('each sees what the last holder of the lock committed', async () => {
    const database = await setUp(await create());
    const notes = Array.from({ length: 40 }, (_, i) => `note ${i}`);
    await Promise.all(notes.map((note) => database.write(['notes'], (_, defer) => defer(add(note)))));
    expect((await notesIn(database.read)).sort()).toEqual(notes.sort());
  });

  test('a failed check or statement undoes the transaction, even if the work catches its error', async () => {
    const database = await setUp(await create());
    const writeWith = (middle) =>
      database
        .write([], async (queries, defer) => {
          defer(add('before'));
          defer.check('has a note', sql`exists (select 1 from ${NOTES})`);
          await middle(queries, defer);
          defer(add('after'));
        })
        .catch((error) => error);

    for (const condition of [sql`(select count(*) from ${NOTES}) = ${0}`, sql`null`]) {
      const error = await writeWith((_, defer) => defer.check('is empty', condition));
      expect(error).toBeInstanceOf(CheckFailed);
      expect(error.check).toBe('is empty');
    }
    const duplicate = await writeWith((queries, defer) => {
      defer(sql`insert into ${NOTES} values (0, 'again')`);
      return notesIn(queries).catch(() => {});
    });
    expect(duplicate.message).toMatch(/unique/i);
    expect(await writeWith(() => Promise.reject('given up'))).toBe('given up');
    expect(await notesIn(database.read)).toEqual([]);
    expect(await writeWith(() => {})).toBeUndefined();
    expect(await notesIn(database.read)).toEqual(['before', 'after']);
  });
});

test.skipIf(!hasPostgres)('a transaction that awaits no query commits without any reply from PostgreSQL', async () => {
  const url = await postgres.create();
  const relay = await startRelay(Number(new URL(url).port));
  onTestFinished(relay.stop);
  const database = await setUp(withPort(url, relay.port));
  relay.dropReplies = true;
  const writing = database.write(['notes'], (_, defer) => {
    defer.check('is empty', sql`not exists (select 1 from ${NOTES})`);
    defer(add('one'));
    defer(add('two'));
  });
  await vi.waitFor(async () => expect(await query(url, 'select * from test_notes')).toHaveLength(2), 4000);
  relay.cut();
  await expect(writing).rejects.toThrow();
});
