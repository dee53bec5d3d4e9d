import type { CompiledQuery } from 'kysely';
import AsyncLibsql from 'libsql/promise';
import { Mutex } from '../common/mutex.ts';
import { nextTurn } from '../common/time.ts';
import { TIMEOUT_MS } from './database.ts';

const ROWS_PER_TURN = 1000;

/**
 * Runs long selects on another thread, one at a time. In `libsql/promise` only `exec` does all of its work there, and it
 * takes no parameters and gives no rows. So the rows go into a temporary table, which is then read a page at a time.
 */
export class Scanner {
  readonly #path: string;
  readonly #running = new Mutex();
  #file: AsyncLibsql | undefined;
  #isClosed = false;

  constructor(path: string) {
    this.#path = path;
  }

  run<Row>(query: CompiledQuery<Row>): Promise<Row[]> {
    return this.#running.run(async () => {
      // Using a closed connection makes libsql abort the process.
      if (this.#isClosed) throw new Error('the database has been closed');
      const file = this.#file ?? (await this.#open());
      await file.exec(`drop table if exists temp.result; create temp table result as ${withLiterals(query)}`);
      const page = await file.prepare(
        `select * from temp.result where rowid > ? order by rowid limit ${ROWS_PER_TURN}`,
      );
      const rows: Row[] = [];
      for (;;) {
        const next: Row[] = await page.all([rows.length]);
        rows.push(...next);
        if (next.length < ROWS_PER_TURN) return rows;
        await nextTurn();
      }
    });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#running.idle();
    this.#file?.close();
    this.#file = undefined;
  }

  async #open(): Promise<AsyncLibsql> {
    this.#file = new AsyncLibsql(this.#path, {});
    // Users' ids must not be left in temporary files.
    await this.#file.exec(
      `pragma temp_store = memory; pragma busy_timeout = ${TIMEOUT_MS}; pragma cache_size = -32000`,
    );
    return this.#file;
  }
}

/** The query's own text must have no `?` but its placeholders. In SQLite's strings, only a quote is special. */
function withLiterals({ sql, parameters }: CompiledQuery): string {
  let next = 0;
  return sql.replaceAll('?', () => {
    const value = parameters[next++];
    if (typeof value === 'string' && !value.includes('\0')) return `'${value.replaceAll("'", "''")}'`;
    throw new TypeError(`parameters must be strings with no NUL, in: ${sql}`);
  });
}
