import { createHash } from 'node:crypto';
import { PostgresDialect, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import { CheckpointLock } from './checkpoint-lock.ts';
import { type Database, queriesOn, TIMEOUT_MS } from './database.ts';

/** No lock or setting outlasts its transaction, so this works through a transaction pooler such as PgBouncer. */
export function openPostgres(url: string, prefix: string): Database {
  const pool = new pg.Pool({
    connectionString: url,
    fallback_application_name: 'grantquota',
    connectionTimeoutMillis: TIMEOUT_MS,
    query_timeout: TIMEOUT_MS,
    allowExitOnIdle: true,
  });
  // A lost connection fails its running or next query. With no listener, its 'error' event would end the process.
  pool.on('error', () => {});
  pool.on('connect', (client) => client.on('error', () => {}));

  const connect = async (): Promise<PostgresPoolClient> => discardedWhenBroken(await pool.connect());
  const queries = queriesOn(new PostgresDialect({ pool: { connect, end: () => pool.end() } }), prefix);
  const checkpointLock = new CheckpointLock(queries);

  return {
    read: queries,
    write: (locks, work) =>
      queries
        .transaction()
        .setIsolationLevel('read committed')
        .execute(async (transaction) => {
          await TRANSACTION_SETTINGS.execute(transaction);
          // Every process takes locks in the same order, so transactions cannot deadlock.
          const ids = [...new Set(locks.map((name) => lockId(prefix + name)))].sort();
          await sql`select pg_advisory_xact_lock(id) from unnest(${ids}::bigint[]) as id`.execute(transaction);
          return work(transaction);
        }),
    async hasTable(queries, name) {
      const found = sql`select 1 from pg_class where relname = ${prefix + name} and pg_table_is_visible(oid)`;
      return (await found.execute(queries)).rows.length > 0;
    },
    prepare: async () => {},
    lockCheckpoints: () => checkpointLock.acquire(),
    checkCheckpointLock: (queries) => checkpointLock.check(queries),
    async close() {
      await checkpointLock.release();
      await queries.destroy();
    },
  };
}

/** A process that freezes or vanishes must not keep its locks, and a commit must be on disk whatever the default. */
const TRANSACTION_SETTINGS = sql`select
  set_config('statement_timeout', ${String(TIMEOUT_MS)}, true),
  set_config('idle_in_transaction_session_timeout', ${String(TIMEOUT_MS)}, true),
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`;

function lockId(name: string): string {
  return createHash('sha256').update(name).digest().readBigInt64BE().toString();
}

/**
 * Wraps a connection so that it is discarded after a timeout or a fatal error. By itself, pg would queue further
 * queries behind the unanswered query, and return the connection to the pool.
 */
function discardedWhenBroken(client: pg.PoolClient): PostgresPoolClient {
  let broken: Error | undefined;
  async function query(text: string, parameters: unknown[]): Promise<pg.QueryResult> {
    if (broken) throw broken;
    return client.query(text, parameters).catch((error) => {
      if (!(error instanceof pg.DatabaseError && error.severity === 'ERROR')) broken = error;
      throw error;
    });
  }
  return { query, release: () => client.release(broken) } as unknown as PostgresPoolClient;
}
