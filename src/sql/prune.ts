import { sql } from 'kysely';
import { nextTurn, Timer } from '../common/time.ts';
import { KEEP_DELIVERY_MS } from '../settings/events/store.ts';
import { RETENTION_MS } from '../settings/rows.ts';
import type { Database } from './database.ts';
import { pruneUse } from './reports/prune.ts';
import { USE_LOCK } from './reports/schema.ts';
import { PAGE, type Tables } from './tables.ts';
import { isExpired } from './users.ts';

const EVERY_MS = 60_000;
/** A row of `checkpoints` may be a page of a journal, a thousand times the size of another row. */
const CHECKPOINTS_PER_BATCH = 50;

/** Deletes expired rows in small batches, now and every minute. Returns a function that stops the pruning. */
export function keepPruned(database: Database, now: () => number): () => Promise<void> {
  const steps = [
    () => pruneRows(database, 'checkpoints', 'owner_key', 'expires_at', now()),
    () => pruneRows(database, 'snapshots', 'key', 'expires_at', now()),
    () => pruneRows(database, 'tombstones', 'key, store', 'expires_at', now()),
    () => pruneRows(database, 'changes', 'number', 'expires_at', now()),
    () => pruneRows(database, 'demand', 'limit_key, account_key', 'expires_at', now()),
    () => pruneRows(database, 'events', 'event_key', 'expires_at', now()),
    () => pruneRows(database, 'retries', 'event_key, process', 'expires_at', now()),
    () => pruneRows(database, 'deliveries', 'url_key, id', 'created_at', now() - KEEP_DELIVERY_MS),
    () => pruneUse(database, now()),
    () => pruneRows(database, 'adjustments', 'adjustment_key', 'expires_at', now()),
    () => pruneRows(database, 'top_up_receipts', 'adjustment_key', 'expires_at', now()),
    () => pruneRows(database, 'audit', 'number', 'expires_at', now()),
    () => pruneRows(database, 'sign_outs', 'session_id', 'expires_at', now()),
    () => pruneRows(database, 'keys', 'key_id', 'expires_at', now()),
    // A batch of calls writes many of these rows too, in another order.
    () => pruneRows(database, 'plans', 'account_key', 'last_seen', now() - RETENTION_MS, USE_LOCK),
    () => pruneGrants(database, now()),
  ];
  let stopped = false;
  const timer = new Timer();

  async function run(): Promise<void> {
    for (const step of steps) {
      // What fails is tried again next time. The poll for changes is what reports a failing database.
      while (!stopped && (await step().catch(() => false))) await nextTurn();
    }
    if (stopped) return;
    timer.set(EVERY_MS, () => {
      running = run();
    });
  }

  let running = run();
  return () => {
    stopped = true;
    timer.clear();
    return running;
  };
}

/** Deletes one batch of the rows whose `time` is at most `until`. Returns whether there were any. */
async function pruneRows(
  database: Database,
  table: keyof Tables,
  key: string,
  time: 'expires_at' | 'created_at' | 'last_seen',
  until: number,
  lock: string = table,
): Promise<boolean> {
  const expired = sql<boolean>`${sql.ref(time)} <= ${until}`;
  const oldest = sql`select ${sql.raw(key)} from ${sql.table(table)} where ${expired} order by ${sql.ref(time)}`;
  if ((await sql`${oldest} limit 1`.execute(database.read)).rows.length === 0) return false;
  // The time is checked again, since a row may be renewed while the statement waits for it.
  const batchSize = table === 'checkpoints' ? CHECKPOINTS_PER_BATCH : PAGE;
  const deletion = sql`delete from ${sql.table(table)}
    where (${sql.raw(key)}) in (${oldest} limit ${sql.lit(batchSize)}) and ${expired}`;
  await database.write([lock], (_, defer) => defer(deletion));
  return true;
}

/** Deletes one batch of expired grants. Every process takes those as gone already, so none needs to be told. */
async function pruneGrants(database: Database, now: number): Promise<boolean> {
  const [grants, expired] = [sql.table('grants'), isExpired(now)];
  const found = sql`select account_key, agent_key from ${grants} where ${expired} limit ${sql.lit(PAGE)}`;
  if ((await found.execute(database.read)).rows.length === 0) return false;
  // A batch of calls writes many of these rows too, in another order.
  const deletion = sql`delete from ${grants} where (account_key, agent_key) in (${found}) and ${expired}`;
  await database.write([USE_LOCK], (_, defer) => defer(deletion));
  return true;
}
