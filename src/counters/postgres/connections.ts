import type pg from 'pg';
import { QuotaError } from '../../common/errors.ts';
import { adviceFor } from '../../common/postgres/errors.ts';
import type { PostgresPool } from '../../common/postgres/pool.ts';
import { checkSearchPath, type SearchPath, searchPathTo } from '../../common/postgres/search-path.ts';

/** Calls go in batches, so a few connections are enough, and a fleet stays within the server's limit. */
const MAX_CONNECTIONS = 4;
/** A connection whose query has gone unanswered for so long is closed. The breaker has given up on it long before. */
const LEAST_QUERY_MS = 5000;

/** A pool of connections. Each statement is a transaction of its own, so it works through a pooler such as PgBouncer. */
export class Connections {
  /** The latest error that waiting will not cure. */
  fault: QuotaError | undefined;
  readonly #url: string;
  readonly #queryMs: number;
  #current: { readonly pool: Promise<PostgresPool>; readonly clients: Set<pg.PoolClient> } | undefined;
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
      const { message, severity } = cause as pg.DatabaseError;
      const advice = adviceFor(cause);
      if (cause instanceof QuotaError) this.fault = cause;
      else if (advice)
        this.fault = new QuotaError('store-misconfigured', `PostgreSQL cannot be used (${message}); ${advice}`);
      // If one connection has been lost, the idle ones are likely to be dead too. The next query gets a new one.
      if (severity !== 'ERROR' && current === this.#current) void this.#retire();
      throw cause;
    }
  }

  async checkSearchPath(table: string): Promise<void> {
    const { rows } = await this.query<SearchPath>(searchPathTo(table));
    try {
      checkSearchPath(table, rows[0] as SearchPath);
    } catch (error) {
      this.fault = error as QuotaError;
      throw error;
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

  #open(): { pool: Promise<PostgresPool>; clients: Set<pg.PoolClient> } {
    const clients = new Set<pg.PoolClient>();
    // It is loaded only where it is used, since the same module also serves SQLite.
    const pool = import('../../common/postgres/pool.ts').then(({ PostgresPool }) => {
      const pool = new PostgresPool(this.#url, { size: MAX_CONNECTIONS, timeoutMs: this.#queryMs });
      pool.events.on('connect', (client) => clients.add(client));
      pool.events.on('remove', (client) => clients.delete(client));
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
