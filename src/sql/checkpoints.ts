import { type RawBuilder, sql } from 'kysely';
import type { Checkpoint, CheckpointName, Checkpoints } from '../common/checkpoints.ts';
import { nextTurn } from '../common/time.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { type User, userKey } from '../policy/caller.ts';
import { userOfKey } from '../policy/erasure.ts';
import { type Database, type Dialect, tableOf, type Work } from './database.ts';
import { type CheckpointTables, escaped, keyOf, PAGE, pages, type SnapshotRow, unescaped } from './tables.ts';

/** A row's key is a digest of its user, a digest of its owner, and its store. So a user's rows lie together. */
const DIGEST_LENGTH = 16;

export function createCheckpointTables(p: string, dialect: Dialect): string[] {
  const key = dialect === 'sqlite' ? 'text' : 'text collate "C"';
  return [
    `create table ${p}snapshots (
      key ${key} primary key, store text not null, owner text not null, version double precision not null,
      first_version double precision not null, data text not null, expires_at double precision not null)`,
    `create index ${p}snapshots_expiry on ${p}snapshots (expires_at)`,
    `create table ${p}tombstones (
      key ${key} not null, store text not null, version double precision not null,
      expires_at double precision not null, primary key (key, store))`,
  ];
}

export function checkpointsIn(database: Database, now: () => number): Checkpoints {
  const snapshots = database.read.selectFrom('snapshots');

  function write(work: Work<void>): Promise<void> {
    return database.writeUnsynced(['checkpoints'], async (queries, defer) => {
      await database.checkCheckpointLock(queries);
      await work(queries, defer);
    });
  }

  return {
    claim: () => database.lockCheckpoints(),
    release: () => database.unlockCheckpoints(),
    async get(store, names) {
      const keys = names.map((name) => rowKey(store, name));
      const found = new Map<string, Checkpoint>();
      for (const page of pages(keys)) {
        // On SQLite a read blocks the event loop, so calls get to run between pages.
        await nextTurn();
        const rows = page.map((key) => [key]);
        const wanted = sql<boolean>`key in (select ${field(0)} from ${tableOf(rows, database.dialect)})`;
        for (const row of await snapshots.selectAll().where(wanted).execute()) found.set(row.key, checkpointOf(row));
      }
      return keys.map((key) => found.get(key));
    },
    async *all(store) {
      const page = snapshots.selectAll().where('store', '=', escaped(store)).orderBy('key').limit(PAGE);
      for (let after: string | undefined = ''; after !== undefined; await nextTurn()) {
        const rows: CheckpointTables['snapshots'][] = await page.where('key', '>', after).execute();
        yield rows.map(checkpointOf);
        after = rows[PAGE - 1]?.key;
      }
    },
    save: (store, checkpoints) => write((_, defer) => defer(upsert(database, store, checkpoints))),
    ...(database.writeAtExit && {
      saveAtExit: (store, checkpoints) =>
        database.writeAtExit?.(upsert(database, store, checkpoints).compile(database.read)),
    }),
    erase: (user, before) =>
      write((queries, defer) => {
        defer(queries.deleteFrom('snapshots').where(ofUser(user)));
        if (before === undefined) return;
        const life = { version: before.version, expires_at: now() + DAY_MS };
        defer(
          queries
            .insertInto('tombstones')
            .values({ key: startOfKeys(user), store: escaped(before.store), ...life })
            .onConflict((conflict) => conflict.columns(['key', 'store']).doUpdateSet(life)),
        );
      }),
    async watchErasure(store, user, isForgotten) {
      const query = snapshots.selectAll().where(ofUser(user)).where('store', '=', escaped(store));
      const atFirst = await query.execute();
      for (const { key, version } of atFirst.filter((row) => isForgotten(checkpointOf(row)))) {
        await write((queries, defer) =>
          defer(queries.deleteFrom('snapshots').where('key', '=', key).where('version', '=', version)),
        );
      }
      const watched = new Set(atFirst.map((row) => row.key + row.first_version));
      return async () => !(await query.execute()).some((row) => watched.has(row.key + row.first_version));
    },
  };
}

/**
 * Expiries are rounded up to the hour, so that most saves leave their index as it is. The rows go as one parameter, since
 * building a statement with a parameter for each value costs more than running it.
 */
function upsert(database: Database, store: string, checkpoints: readonly Checkpoint[]): RawBuilder<unknown> {
  const rows = checkpoints.map((checkpoint) => {
    const { table, owner, version, data, expiresAt } = checkpoint;
    const expiry = Math.ceil(expiresAt / HOUR_MS) * HOUR_MS;
    return [rowKey(store, checkpoint), escaped(`${table} ${owner}`), version, data, expiry];
  });
  const [key, owner, data] = [0, 1, 3].map((index) => field(index));
  const [version, expiry] = [2, 4].map((index) => sql`cast(${field(index)} as double precision)`);
  const starts = [1, 2].map((digests) => sql`substr(${key}, 1, ${sql.lit(digests * DIGEST_LENGTH)})`);
  return sql`insert into ${sql.table('snapshots')} as saved (key, store, owner, version, first_version, data, expires_at)
    select ${key}, ${escaped(store)}, ${owner}, ${version}, ${version}, ${data}, ${expiry} from ${tableOf(rows, database.dialect)}
    where not exists (select 1 from ${sql.table('tombstones')} as erased
      where erased.key in (${sql.join(starts)}) and erased.store = ${escaped(store)} and erased.version > ${version})
    on conflict (key) do update set version = excluded.version, data = excluded.data, expires_at = excluded.expires_at
    where excluded.version >= saved.version`;
}

/** Reads a row of `tableOf`. */
function field(index: number): RawBuilder<unknown> {
  return sql.raw(`(value ->> ${index})`);
}

function rowKey(store: string, { table, owner }: CheckpointName): string {
  const user = table === 'user' ? userOfKey(owner)?.user : undefined;
  return `${(user === undefined ? digest(table, owner) : digest(user)) + digest(table, owner)}:${escaped(store)}`;
}

function startOfKeys(account: User): string {
  return digest(account.user) + (account.tenant === undefined ? '' : digest('user', userKey(account)));
}

/** `~` comes after every character of a digest, and after the colon that follows. */
export function ofUser(account: User): RawBuilder<boolean> {
  const start = startOfKeys(account);
  return sql`key > ${start} and key < ${`${start}~`}`;
}

function digest(...ids: string[]): string {
  return keyOf(...ids).slice(0, DIGEST_LENGTH);
}

function checkpointOf({ owner, version, data, expires_at }: SnapshotRow): Checkpoint {
  const name = unescaped(owner);
  const space = name.indexOf(' ');
  return { table: name.slice(0, space), owner: name.slice(space + 1), version, data, expiresAt: expires_at };
}
