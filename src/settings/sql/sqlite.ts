import { closeSync, existsSync, openSync, realpathSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type CompiledQuery,
  type DatabaseConnection,
  DummyDriver,
  type QueryResult,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
  sql,
} from 'kysely';
import Libsql from 'libsql';
import AsyncLibsql from 'libsql/promise';
import { LRUCache } from 'lru-cache';
import { Mutex } from '../../common/mutex.ts';
import { claimedElsewhere, type Database, queriesOn, TIMEOUT_MS } from './database.ts';
import type { Queries } from './tables.ts';

/** Reads have a connection of their own, so that they go on while a write waits for another process. */
export function openSqlite(path: string, prefix: string): Database {
  // Only its owner may read a new file. Node also says why one cannot be made, which libsql does not.
  if (!existsSync(path)) closeSync(openSync(path, 'a', 0o600));
  const reader = new Connection(path);
  const writer = new Connection(path);
  const writes = queriesThrough(writer, prefix);
  const writing = new Mutex();
  let lock: Libsql.Database | undefined;

  async function transact<T>(work: (queries: Queries) => Promise<T>, deadline: number): Promise<T> {
    await patiently(() => writer.exec('begin immediate'), deadline);
    try {
      const result = await work(writes);
      await patiently(() => writer.commit());
      return result;
    } finally {
      writer.rollBack();
    }
  }

  function inTurn<T>(work: (queries: Queries) => Promise<T>, synchronous: 'full' | 'normal'): Promise<T> {
    const deadline = performance.now() + TIMEOUT_MS;
    return writing.run(async () => {
      await patiently(() => writer.exec(`pragma synchronous = ${synchronous}`), deadline);
      return transact(work, deadline);
    });
  }

  return {
    read: queriesThrough(reader, prefix),
    write: (_locks, work) => inTurn(work, 'full'),
    writeLightly: (_locks, work) => inTurn(work, 'normal'),
    async hasTable(queries, name) {
      const { rows } = await sql`select 1 from sqlite_master where name = ${prefix + name}`.execute(queries);
      return rows.length > 0;
    },
    prepare: () =>
      patiently(() =>
        writer.exec('pragma journal_mode = wal; pragma cache_size = -32000; pragma wal_autocheckpoint = 4000'),
      ),
    async claim() {
      lock ??= lockFile(`${realpathSync(path)}-${prefix}lock`);
    },
    checkClaim: async () => {},
    async close() {
      await writing.idle();
      for (const connection of [reader, writer, lock]) connection?.close();
    },
  };
}

/** A transaction that never ends. The operating system drops its lock with the process, however that ends. */
function lockFile(path: string): Libsql.Database {
  const file = new Libsql(path);
  try {
    file.exec('pragma journal_mode = memory; begin immediate');
    return file;
  } catch (error) {
    file.close();
    throw isBusy(error) ? claimedElsewhere() : error;
  }
}

class Connection implements DatabaseConnection {
  readonly #file: Libsql.Database;
  /** libsql frees a statement only when it is collected, so making one for each query piles up native memory. */
  readonly #statements = new LRUCache<string, Libsql.Statement>({ max: 100 });

  constructor(path: string) {
    this.#file = new Libsql(path);
  }

  exec(statements: string): void {
    this.#checkOpen();
    this.#file.exec(statements);
  }

  /**
   * On another thread, since this is where SQLite waits for the disk. libsql's two classes wrap the same native handle.
   * All else stays on this thread, so that a busy event loop never keeps the file locked.
   */
  commit(): Promise<void> {
    this.#checkOpen();
    return AsyncLibsql.prototype.exec.call(this.#file, 'commit');
  }

  rollBack(): void {
    if (this.#file.open && this.#file.inTransaction) this.exec('rollback');
  }

  executeQuery<Row>({ sql, parameters }: CompiledQuery): Promise<QueryResult<Row>> {
    return patiently(() => {
      this.#checkOpen();
      // Given anything else, libsql aborts the process.
      if (!parameters.every((value) => value === null || typeof value === 'string' || typeof value === 'number')) {
        throw new TypeError(`parameters must be strings, numbers or null, in: ${sql}`);
      }
      const statement = this.#statements.get(sql) ?? this.#file.prepare(sql);
      // One that has failed is not used again.
      this.#statements.delete(sql);
      const result = statement.reader
        ? { rows: statement.all(parameters) as Row[] }
        : { rows: [], numAffectedRows: BigInt(statement.run(parameters).changes) };
      this.#statements.set(sql, statement);
      return result;
    });
  }

  streamQuery(): never {
    throw new Error('SQLite results are read in pages, not streamed');
  }

  close(): void {
    this.#statements.clear();
    this.#file.close();
  }

  #checkOpen(): void {
    if (!this.#file.open) throw new Error('the database has been closed');
  }
}

function queriesThrough(connection: Connection, prefix: string): Queries {
  const driver = Object.assign(new DummyDriver(), { acquireConnection: async () => connection });
  return queriesOn(
    {
      createDriver: () => driver,
      createAdapter: () => new SqliteAdapter(),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (queries) => new SqliteIntrospector(queries),
    },
    prefix,
  );
}

/** SQLite's own wait for a lock would block the event loop, so it is off, and this waits between tries instead. */
async function patiently<T>(attempt: () => T | Promise<T>, deadline = performance.now() + TIMEOUT_MS): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isBusy(error) || performance.now() > deadline) throw error;
      await sleep(1 + Math.random() * 10);
    }
  }
}

function isBusy(error: unknown): boolean {
  return error instanceof Error && 'code' in error && String(error.code).startsWith('SQLITE_BUSY');
}
