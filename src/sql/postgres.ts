import { createHash } from 'node:crypto';
import { PostgresDialect, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import { PostgresPool } from '../common/postgres/pool.ts';
import { CheckpointLock } from './checkpoint-lock.ts';
import { type Database, queriesOn, TIMEOUT_MS } from './database.ts';
import type { Queries } from './tables.ts';

const MOST_CONNECTIONS = 10;

/** No lock or setting outlasts its transaction, so this works through a transaction pooler such as PgBouncer. */
export function openPostgres(url: string, prefix: string): Database {
  const pool = new PostgresPool(url, { size: MOST_CONNECTIONS, timeoutMs: TIMEOUT_MS });
  const queriesThrough = (connect: () => Promise<PostgresPoolClient>): Queries =>
    queriesOn(new PostgresDialect({ pool: { connect, end: async () => {} } }), prefix);
  const queries = queriesThrough(async () => discardedWhenBroken(await pool.connect()));
  const reader = retryingReader(pool);
  const read = queriesThrough(async () => reader);
  const checkpointLock = new CheckpointLock(queries);

  const write: Database['write'] = (locks, work) =>
    queries
      .transaction()
      .setIsolationLevel('read committed')
      .execute(async (transaction) => {
        await TRANSACTION_SETTINGS.execute(transaction);
        // Every process takes locks in the same order, so transactions cannot deadlock.
        const ids = [...new Set(locks.map((name) => lockId(prefix + name)))].sort();
        await sql`select pg_advisory_xact_lock(id) from unnest(${ids}::bigint[]) as id`.execute(transaction);
        return work(transaction);
      });

  return {
    dialect: 'postgres',
    read,
    scan: async (select) => (await select.execute(read)).rows,
    write,
    writeUnsynced: write,
    async hasTable(queries, name) {
      const found = sql`select 1 from pg_class where relname = ${prefix + name} and pg_table_is_visible(oid)`;
      return (await found.execute(queries)).rows.length > 0;
    },
    prepare: async () => {},
    lockCheckpoints: () => checkpointLock.acquire(),
    unlockCheckpoints: () => checkpointLock.release(),
    checkCheckpointLock: (queries) => checkpointLock.check(queries),
    async close() {
      await checkpointLock.release();
      await pool.end();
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
      if (breaksConnection(error)) broken = error;
      throw error;
    });
  }
  return { query, release: () => client.release(broken) } as unknown as PostgresPoolClient;
}

/**
 * Runs each read on a connection from the pool, and again on the next if that connection turns out to be closed. A
 * process that was frozen has not yet heard that the server closed its idle connections, and must not take that for
 * an outage. Each retry discards a connection, and a failure on a new connection is final.
 */
function retryingReader(pool: PostgresPool): PostgresPoolClient {
  const used = new WeakSet<pg.PoolClient>();
  pool.events.on('release', (_error, client) => used.add(client));

  async function query(text: string, parameters: unknown[]): Promise<unknown> {
    // A closed connection fails at once. A query that has timed out is not tried again.
    const retryUntil = performance.now() + TIMEOUT_MS / 2;
    for (;;) {
      const client = await pool.connect();
      const connection = discardedWhenBroken(client);
      try {
        return await connection.query(text, parameters);
      } catch (error) {
        if (!breaksConnection(error) || !used.has(client) || performance.now() > retryUntil) throw error;
      } finally {
        connection.release();
      }
    }
  }
  return { query, release() {} } as unknown as PostgresPoolClient;
}

/** Only an ordinary error from the server leaves the connection fit for another query. */
function breaksConnection(error: unknown): boolean {
  return !(error instanceof pg.DatabaseError && error.severity === 'ERROR');
}
