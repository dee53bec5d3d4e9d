import type pg from 'pg';
import { QuotaError } from '../../common/errors.ts';

/** Calls go in batches, so a few connections are enough, and a fleet stays within the server's limit. */
const MOST_CONNECTIONS = 4;
/** A connection whose query has gone unanswered for so long is closed. The breaker has given up on it long before. */
const LEAST_QUERY_MS = 5000;

/** Errors that waiting will not cure, by their SQLSTATE or their message. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/^28|password/, 'check the user name and password'],
  [/^3D000|no such database/, 'check the name of the database'],
  [/^(42501|3F000)/, 'this user must be able to create tables and functions in its schema, and to use them'],
  [/^25006/, 'this is a read-only standby, so give the URL of its primary'],
  [/^40001/, 'set default_transaction_isolation to read committed for this user'],
  [/certificate|does not support SSL/, 'check sslmode and sslrootcert in the URL'],
];

/** A pool of connections. Each statement is a transaction of its own, so it works through a pooler such as PgBouncer. */
export class Connections {
  /** The latest error that waiting will not cure. */
  fault: QuotaError | undefined;
  readonly #url: string;
  readonly #queryMs: number;
  #current: { readonly pool: Promise<pg.Pool>; readonly clients: Set<pg.PoolClient> } | undefined;
  #isClosed = false;

  constructor(url: string, timeoutMs: number) {
    this.#url = url;
    this.#queryMs = Math.max(LEAST_QUERY_MS, 2 * timeoutMs);
  }

  async query<Row extends object>(text: string, values?: unknown[]): Promise<pg.QueryResult<Row>> {
    if (this.#isClosed) throw new Error('the counters have been closed');
    this.#current ??= this.#open();
    const current = this.#current;
    try {
      return await (await current.pool).query<Row>(text, values);
    } catch (cause) {
      const { code = '', message, severity } = cause as pg.DatabaseError;
      const advice = ADVICE.find(([pattern]) => pattern.test(`${code} ${message}`))?.[1];
      if (advice)
        this.fault = new QuotaError('store-misconfigured', `PostgreSQL cannot be used (${message}); ${advice}`);
      // If one connection has been lost, the idle ones are likely to be dead too. The next query gets a new one.
      if (severity !== 'ERROR' && current === this.#current) void this.#retire();
      throw cause;
    }
  }

  /** Closes every connection at once, also those that wait for an answer. */
  async reset(): Promise<void> {
    const clients = [...(this.#current?.clients ?? [])];
    void this.#retire();
    for (const client of clients) void (client as unknown as pg.Client).end();
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.reset();
  }

  #open(): { pool: Promise<pg.Pool>; clients: Set<pg.PoolClient> } {
    const clients = new Set<pg.PoolClient>();
    // It is loaded only where it is used, since the same module also serves SQLite.
    const pool = import('pg').then(({ default: { Pool } }) => {
      const pool = new Pool({
        connectionString: this.#url,
        fallback_application_name: 'grantquota',
        connectionTimeoutMillis: this.#queryMs,
        query_timeout: this.#queryMs,
        max: MOST_CONNECTIONS,
        allowExitOnIdle: true,
      });
      // A lost connection fails its query, or the next one. With no listener, its event would end the process.
      pool.on('error', () => {});
      pool.on('connect', (client) => clients.add(client.on('error', () => {})));
      pool.on('remove', (client) => clients.delete(client));
      return pool;
    });
    return { pool, clients };
  }

  /** Lets the queries under way finish, and then closes their connections. */
  async #retire(): Promise<void> {
    const current = this.#current;
    this.#current = undefined;
    await (await current?.pool)?.end();
  }
}
