import { hash } from 'node:crypto';
import { PostgresDialect, type PostgresPoolClient, sql } from 'kysely';
import pg from 'pg';
import { PostgresPool } from '../common/postgres/pool.ts';
import { checkSearchPath, OWN_SCHEMA, type SearchPath, searchPathTo } from '../common/postgres/search-path.ts';
import { CheckpointLock } from './checkpoint-lock.ts';
import { type Database, queriesOn, TIMEOUT_MS } from './database.ts';
import { CheckFailed, type Deferred, deferTo, FAILED_CAST } from './deferral.ts';
import type { Queries } from './tables.ts';

const MAX_CONNECTIONS = 10;

/** No lock or setting outlasts its transaction, so this works through a transaction pooler such as PgBouncer. */
export function openPostgres(url: string, prefix: string): Database {
  const pool = new PostgresPool(url, { size: MAX_CONNECTIONS, timeoutMs: TIMEOUT_MS, pipeline: true });
  const queriesThrough = (connect: () => Promise<PostgresPoolClient>): Queries =>
    queriesOn(new PostgresDialect({ pool: { connect, end: async () => {} } }), prefix);
  const reader = retryingReader(pool);
  const read = queriesThrough(async () => reader);
  const checkpointLock = new CheckpointLock(queriesThrough(async () => discardedWhenBroken(await pool.connect())));

  const write: Database['write'] = async (locks, work, timeoutMs = TIMEOUT_MS) => {
    // Every process takes locks in the same order, so transactions cannot deadlock.
    const ids = [...new Set(locks.map((name) => lockId(prefix + name)))].sort();
    const transaction = new Transaction(await pool.connect(), ids, timeoutMs);
    const connection = {
      query: (sql: string, parameters: unknown[]) => transaction.send(sql, parameters),
      release() {},
    };
    const queries = queriesThrough(async () => connection as unknown as PostgresPoolClient);
    try {
      const result = await work(queries, deferTo(transaction.deferred, queries, 'postgres'));
      await transaction.send('commit');
      return result;
    } finally {
      await transaction.end();
    }
  };

  return {
    dialect: 'postgres',
    read,
    scan: async (select) => (await select.execute(read)).rows,
    write,
    writeUnsynced: write,
    async hasTable(queries, name) {
      const found = sql`select 1 from pg_class where relname = ${prefix + name} and relnamespace = ${sql.raw(OWN_SCHEMA)}`;
      return (await found.execute(queries)).rows.length > 0;
    },
    async prepare() {
      const { rows } = await sql.raw<SearchPath>(searchPathTo(`${prefix}state`)).execute(read);
      checkSearchPath(`${prefix}state`, rows[0] as SearchPath);
    },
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
const begin = (timeoutMs: number): string => `begin isolation level read committed; select
  set_config('statement_timeout', '${timeoutMs}', true),
  set_config('idle_in_transaction_session_timeout', '${TIMEOUT_MS}', true),
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`;
/** Each schema has locks of its own. The shared lock keeps out version 0.2.0, which takes the plain id in any schema. */
const LOCK = `select count(pg_advisory_xact_lock_shared(id)), count(pg_advisory_xact_lock(id # hashtext(current_schema())))
  from unnest($1::bigint[]) as id`;

/**
 * Sends the deferred statements and the next query in one trip. Each is still a statement of its own, with its own
 * parameters and snapshot. Once one fails, the server refuses the rest and takes a commit for a rollback.
 */
class Transaction {
  readonly deferred: Deferred[];
  readonly #client: pg.PoolClient;
  readonly #timeoutMs: number;
  #isOpen = false;
  #failure: Error | undefined;
  #isBroken = false;

  constructor(client: pg.PoolClient, lockIds: readonly string[], timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
    this.#client = client;
    this.deferred = [
      { query: { sql: begin(timeoutMs), parameters: [] } },
      { query: { sql: LOCK, parameters: [lockIds] } },
    ];
  }

  async send(sql: string, parameters: readonly unknown[] = []): Promise<pg.QueryResult | undefined> {
    if (this.#failure) throw this.#failure;
    const statements = [...this.deferred.splice(0), { query: { sql, parameters } }];
    this.#isOpen = sql !== 'commit';
    const { stream } = this.#client.connection;
    stream.cork();
    const answers = statements.map((statement) => this.#run(statement));
    stream.uncork();
    const last = (await Promise.all(answers)).at(-1);
    if (this.#failure) throw this.#failure;
    return last;
  }

  /** Rolls back unless the commit was sent, and gives the connection back. */
  async end(): Promise<void> {
    if (this.#isOpen && !this.#isBroken) await this.#run({ query: { sql: 'rollback', parameters: [] } });
    this.#client.release(this.#isBroken);
  }

  async #run({ query, check }: Deferred): Promise<pg.QueryResult | undefined> {
    try {
      const config = { text: query.sql, values: [...query.parameters], query_timeout: this.#timeoutMs };
      return await this.#client.query(config);
    } catch (error) {
      const hasFailedCheck = check !== undefined && (error as pg.DatabaseError).code === FAILED_CAST;
      this.#failure ??= hasFailedCheck ? new CheckFailed(check) : (error as Error);
      this.#isBroken ||= breaksConnection(error);
      return undefined;
    }
  }
}

function lockId(name: string): string {
  return hash('sha256', name, 'buffer').readBigInt64BE().toString();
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
