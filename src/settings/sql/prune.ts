import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import { HOUR_MS } from '../../model/period.ts';
import { RETENTION_MS } from '../newcomers.ts';
import { lockOf } from './accounts.ts';
import type { Database } from './database.ts';
import { append } from './log.ts';
import { accountOf, PAGE } from './tables.ts';

const EVERY_MS = 60_000;
/** Each needs a lock, and PostgreSQL by default has room for 64 a transaction. */
const GRANTS_A_SLICE = 50;
/** A checkpoint may be a thousand times the size of another row. */
const CHECKPOINTS_A_SLICE = 50;

/** Deletes what has expired, now and each minute, a slice at a time. Returns how to stop. */
export function keepPruned(database: Database, now: () => number): () => Promise<void> {
  const slices = [
    () => pruneRows(database, 'checkpoints', 'owner_key', 'expires_at', now()),
    () => pruneRows(database, 'changes', 'number', 'expires_at', now()),
    () => pruneRows(database, 'calls', 'account_key, agent_key, hour', 'hour', now() - RETENTION_MS - HOUR_MS),
    () => pruneGrants(database, now()),
  ];
  let stopped = false;
  let timer: NodeJS.Timeout | undefined;

  async function run(): Promise<void> {
    for (const slice of slices) {
      // What fails is tried again next time. The poll for changes is what reports a failing database.
      while (!stopped && (await slice().catch(() => false))) await nextTurn();
    }
    if (stopped) return;
    timer = setTimeout(() => {
      running = run();
    }, EVERY_MS).unref();
  }

  let running = run();
  return () => {
    stopped = true;
    clearTimeout(timer);
    return running;
  };
}

/** Returns whether it found any. */
async function pruneRows(
  database: Database,
  table: 'checkpoints' | 'changes' | 'calls',
  key: string,
  time: 'expires_at' | 'hour',
  until: number,
): Promise<boolean> {
  const expired = sql<boolean>`${sql.ref(time)} <= ${until}`;
  const slice = sql`select ${sql.raw(key)} from ${sql.table(table)} where ${expired} order by ${sql.ref(time)}`;
  if ((await sql`${slice} limit 1`.execute(database.read)).rows.length === 0) return false;
  // The time is checked again, since a row may be renewed while the statement waits for it.
  const most = table === 'checkpoints' ? CHECKPOINTS_A_SLICE : PAGE;
  const deletion = sql`delete from ${sql.table(table)}
    where (${sql.raw(key)}) in (${slice} limit ${sql.lit(most)}) and ${expired}`;
  await database.write([table], (queries) => deletion.execute(queries));
  return true;
}

/** Only grants that the user has never touched. Even a resume or a reset is kept: in a tenant it hides a choice. */
async function pruneGrants(database: Database, now: number): Promise<boolean> {
  const forgotten = sql<boolean>`share is null and paused is null and nickname is null
    and coalesce(last_seen, first_seen) <= ${now - RETENTION_MS}`;
  const found = await database.read
    .selectFrom('grants')
    .select(['account_key', 'user_id', 'tenant_id'])
    .where(forgotten)
    .limit(GRANTS_A_SLICE)
    .execute();
  if (found.length === 0) return false;
  const byKey = new Map(found.map((row) => [row.account_key, accountOf(row)]));
  const accounts = [...byKey.values()];
  await database.write(accounts.map(lockOf), async (queries) => {
    await queries
      .deleteFrom('grants')
      .where('account_key', 'in', [...byKey.keys()])
      .where(forgotten)
      .execute();
    await append(queries, accounts, now);
  });
  return true;
}
