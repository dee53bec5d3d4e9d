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
import { Mutex } from '../common/mutex.ts';
import { type Database, lockedElsewhere, queriesOn, TIMEOUT_MS, type Work } from './database.ts';
import { CheckFailed, type Deferred, deferTo, type Statement } from './deferral.ts';
import { PAGES_PER_SCRUB, PAGES_TO_SCRUB, SECURELY_DELETED, scrubFrom } from './sqlite-purge.ts';
import { Scanner } from './sqlite-scanner.ts';
import type { Queries } from './tables.ts';

/**
 * Reads and writes have a connection each, so that reads go on while a write waits for the disk or for another process.
 * SQLite has one write lock for the whole file, so the names of locks are ignored.
 */
export function openSqlite(path: string, prefix: string): Database {
  // Only its owner may read a new file. Node also says why a file cannot be made, which libsql does not.
  if (!existsSync(path)) closeSync(openSync(path, 'a', 0o600));
  const reader = new Reader(path);
  const writer = new Writer(path, reader);
  const read = queriesThrough(reader, prefix);
  const writes = queriesThrough(writer, prefix);
  const scanner = new Scanner(path);
  const writing = new Mutex();
  let lock: Libsql.Database | undefined;

  function transact<T>(work: Work<T>, synchronous: Synchronous): Promise<T> {
    const deadline = performance.now() + TIMEOUT_MS;
    return writing.run(async () => {
      await retryWhileLocked(() => writer.begin(synchronous), deadline);
      try {
        const result = await work(writes, deferTo(writer.deferred, writes, 'sqlite'));
        await writer.runDeferred();
        await retryWhileLocked(() => writer.exec('commit'));
        return result;
      } finally {
        await writer.rollBackIfOpen();
      }
    });
  }

  const betweenWrites = (step: () => Promise<void>): Promise<void> => writing.run(() => retryWhileLocked(step));

  return {
    dialect: 'sqlite',
    read,
    scan: (select) => scanner.run(select.compile(writes)),
    write: (_locks, work) => transact(work, 'full'),
    writeUnsynced: (_locks, work) => transact(work, 'normal'),
    async hasTable(queries, name) {
      const { rows } = await sql`select 1 from sqlite_master where name = ${prefix + name}`.execute(queries);
      return rows.length > 0;
    },
    prepare: () =>
      retryWhileLocked(() =>
        writer.exec(
          'pragma journal_mode = wal; pragma secure_delete = on; pragma cache_size = -32000; pragma wal_autocheckpoint = 4000',
        ),
      ),
    async lockCheckpoints() {
      lock ??= lockFile(`${realpathSync(path)}-${prefix}lock`);
    },
    async unlockCheckpoints() {
      // libsql may keep a closed connection until it is garbage-collected, so the transaction is ended first.
      lock?.exec('rollback');
      lock?.close();
      lock = undefined;
    },
    checkCheckpointLock: async () => {},
    writeAtExit({ sql, parameters }) {
      writer.abandon();
      const file = new Libsql(path, { timeout: TIMEOUT_MS });
      file.exec('pragma secure_delete = on');
      file.prepare(sql).run(parameters);
      file.close();
    },
    // A file that may have been written without `secure_delete` is rebuilt once. After that its gaps are blanked.
    async purge() {
      const isMarked = read.selectFrom('additions').select('name').where('name', '=', SECURELY_DELETED);
      const [file] = (await sql.raw<{ page_count: number }>(PAGES_TO_SCRUB).execute(read)).rows;
      if (file && (await isMarked.executeTakeFirst())) {
        for (let page = 1; page <= file.page_count; page += PAGES_PER_SCRUB) {
          if (page > 1) await sleep(LONGEST_RETRY_MS);
          await betweenWrites(() => writer.exec(scrubFrom(page)));
        }
      } else {
        await betweenWrites(() => writer.exec('vacuum'));
        const mark = writes.insertInto('additions').values({ name: SECURELY_DELETED }).orIgnore();
        await transact((_, defer) => defer(mark), 'full');
      }
      await betweenWrites(() => writer.emptyWal());
    },
    async close() {
      await Promise.all([writing.idle(), scanner.close()]);
      for (const connection of [reader, writer, lock]) connection?.close();
    },
  };
}

/**
 * Locks a file with a transaction that never ends. The operating system frees the lock when the process ends, even by
 * SIGKILL.
 */
function lockFile(path: string): Libsql.Database {
  const file = new Libsql(path);
  try {
    file.exec('pragma journal_mode = memory; begin immediate');
    return file;
  } catch (error) {
    file.close();
    throw isBusy(error) ? lockedElsewhere() : error;
  }
}

/** libsql frees a statement only when it is garbage-collected, so preparing each query anew piles up native memory. */
const CACHED_STATEMENTS = 100;

/** Runs selects on this thread. */
class Reader {
  readonly #file: Libsql.Database;
  readonly #statements = new LRUCache<string, Libsql.Statement>({ max: CACHED_STATEMENTS });

  constructor(path: string) {
    this.#file = new Libsql(path);
  }

  executeQuery<Row>(query: Statement): Promise<QueryResult<Row>> {
    const { sql, parameters } = query;
    return retryWhileLocked(() => {
      checkOpen(this.#file.open);
      checkParameters(query);
      const statement = this.#statements.get(sql) ?? this.#file.prepare(sql);
      // A statement that fails stays out of the cache.
      this.#statements.delete(sql);
      const rows = statement.all(parameters) as Row[];
      this.#statements.set(sql, statement);
      return { rows };
    });
  }

  close(): void {
    this.#statements.clear();
    this.#file.close();
  }
}

/** SQLite's setting. With `full` a commit waits until it is on the disk; with `normal` only a WAL checkpoint does. */
type Synchronous = 'full' | 'normal';

/** `libsql/promise` has no types for its statements. */
interface AsyncStatement {
  run(parameters: readonly unknown[]): Libsql.RunResult | Promise<Libsql.RunResult>;
  all(parameters: readonly unknown[]): Promise<unknown[]>;
}

/**
 * Runs one transaction at a time. In `libsql/promise`, `exec`, `prepare` and `all` work on another thread, and `run` on
 * this thread. Commits use `exec`, since they wait for the disk. Between `begin` and the commit the file is locked, and
 * each trip to another thread would keep it locked until a busy event loop came round. So that part uses `run` and
 * the reader, and makes a trip only to prepare a new statement or to select after a write.
 */
class Writer {
  deferred: Deferred[] = [];
  readonly #file: AsyncLibsql;
  readonly #reader: Reader;
  readonly #statements = new LRUCache<string, AsyncStatement>({ max: CACHED_STATEMENTS });
  #begin: AsyncStatement | undefined;
  #rollback: AsyncStatement | undefined;
  #synchronous: Synchronous | undefined;
  #hasWritten = false;
  /** Once a deferred statement has failed, this stays rejected, so the transaction cannot commit. */
  #deferredHaveRun = Promise.resolve();
  #open = true;

  constructor(path: string, reader: Reader) {
    this.#file = new AsyncLibsql(path, {});
    this.#reader = reader;
  }

  async exec(statements: string): Promise<void> {
    checkOpen(this.#open);
    await this.#file.exec(statements);
  }

  async begin(synchronous: Synchronous): Promise<void> {
    checkOpen(this.#open);
    if (synchronous !== this.#synchronous) await this.exec(`pragma synchronous = ${synchronous}`);
    this.#synchronous = synchronous;
    // Always the same statement: one that found the file locked counts as running, and bars commits, until run again.
    this.#begin ??= await this.#prepare('begin immediate');
    this.#rollback ??= await this.#prepare('rollback');
    await this.#begin.run([]);
    this.#hasWritten = false;
    this.deferred = [];
    this.#deferredHaveRun = Promise.resolve();
  }

  runDeferred(): Promise<void> {
    for (const { query, check } of this.deferred.splice(0)) {
      this.#deferredHaveRun = this.#deferredHaveRun.then(async () => {
        const { rows } = await this.#execute(query);
        if (check !== undefined && rows.length > 0) throw new CheckFailed(check);
      });
    }
    return this.#deferredHaveRun;
  }

  async emptyWal(): Promise<void> {
    const statement = await this.#prepare('pragma wal_checkpoint(truncate)');
    const [result] = (await statement.all([])) as { busy: number }[];
    if (result?.busy) throw Object.assign(new Error('another connection is reading the WAL'), { code: 'SQLITE_BUSY' });
  }

  /** Frees the write lock at once. A commit that is under way on the other thread may still win. */
  abandon(): void {
    checkOpen(this.#open);
    try {
      Promise.resolve(this.#rollback?.run([])).catch(() => {});
    } catch {
      // No transaction was open.
    }
  }

  async rollBackIfOpen(): Promise<void> {
    if (this.#open && 'inTransaction' in this.#file && this.#file.inTransaction) await this.exec('rollback');
  }

  async executeQuery<Row>(query: CompiledQuery): Promise<QueryResult<Row>> {
    await this.runDeferred();
    return this.#execute(query);
  }

  async #execute<Row>(query: Statement): Promise<QueryResult<Row>> {
    const { sql, parameters } = query;
    const isSelect = /^\s*select\b/i.test(sql);
    // Nobody else can write while this transaction has the lock, so until it writes, both connections see the same.
    if (isSelect && !this.#hasWritten) return this.#reader.executeQuery(query);
    this.#hasWritten = true;
    checkParameters(query);
    const statement = this.#statements.get(sql) ?? (await this.#prepare(sql));
    // A statement that fails stays out of the cache.
    this.#statements.delete(sql);
    const result = isSelect
      ? { rows: (await statement.all(parameters)) as Row[] }
      : { rows: [], numAffectedRows: BigInt((await statement.run(parameters)).changes) };
    this.#statements.set(sql, statement);
    return result;
  }

  close(): void {
    if (!this.#open) return;
    this.#open = false;
    this.#begin = undefined;
    this.#rollback = undefined;
    this.#statements.clear();
    this.#file.close();
  }

  #prepare(sql: string): Promise<AsyncStatement> {
    checkOpen(this.#open);
    return this.#file.prepare(sql);
  }
}

/** Using a closed connection makes libsql abort the process. */
function checkOpen(open: boolean): void {
  if (!open) throw new Error('the database has been closed');
}

/** A parameter of any other type makes libsql abort the process. */
function checkParameters({ sql, parameters }: Statement): void {
  if (!parameters.every((value) => value === null || typeof value === 'string' || typeof value === 'number')) {
    throw new TypeError(`parameters must be strings, numbers or null, in: ${sql}`);
  }
}

function queriesThrough(through: Reader | Writer, prefix: string): Queries {
  const connection: DatabaseConnection = {
    executeQuery: (query) => through.executeQuery(query),
    streamQuery() {
      throw new Error('SQLite results are read in pages, not streamed');
    },
  };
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

/** A writer that leaves the file unlocked for this long gives every waiting process its turn. */
const LONGEST_RETRY_MS = 11;

/** Retries while another process has the file locked. SQLite's own busy timeout is off, since it blocks the thread. */
async function retryWhileLocked<T>(
  attempt: () => T | Promise<T>,
  deadline = performance.now() + TIMEOUT_MS,
): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isBusy(error) || performance.now() > deadline) throw error;
      await sleep(1 + Math.random() * (LONGEST_RETRY_MS - 1));
    }
  }
}

function isBusy(error: unknown): boolean {
  return error instanceof Error && 'code' in error && String(error.code).startsWith('SQLITE_BUSY');
}
