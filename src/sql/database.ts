import {
  type CompiledQuery,
  Kysely,
  type Dialect as KyselyDialect,
  OperationNodeTransformer,
  type RawBuilder,
  sql,
  TableNode,
} from 'kysely';
import { QuotaError } from '../common/errors.ts';
import type { Defer } from './deferral.ts';
import type { Queries } from './tables.ts';

/** The longest wait for a connection, a lock or an answer. */
export const TIMEOUT_MS = 5000;

/** The body of a transaction. Each statement sees all that was committed before the locks were granted. */
export type Work<T> = (queries: Queries, defer: Defer) => T | Promise<T>;

export type Dialect = 'sqlite' | 'postgres';

/** All that differs between SQLite and PostgreSQL. */
export interface Database {
  readonly dialect: Dialect;
  /** For reading, outside any transaction. */
  readonly read: Queries;
  /** Like `read`, for a select that may take long. It does not hold up the event loop. */
  scan<Row>(select: RawBuilder<Row>): Promise<Row[]>;
  /**
   * Runs a transaction, and resolves once it is durable. Transactions that share any of `locks` run one at a time.
   * On PostgreSQL, `timeoutMs` replaces `TIMEOUT_MS` as the longest wait for a lock or an answer.
   */
  write<T>(locks: readonly string[], work: Work<T>, timeoutMs?: number): Promise<T>;
  /**
   * Like `write`, but on SQLite the commit does not wait for the disk. It survives a crash of the process, but maybe not
   * a power cut.
   */
  writeUnsynced: Database['write'];
  hasTable(queries: Queries, name: string): Promise<boolean>;
  /** Comes before any table is made or changed, once this version is known to support the format. */
  prepare(): Promise<void>;
  /** See `Checkpoints.claim`. */
  lockCheckpoints(): Promise<void>;
  unlockCheckpoints(): Promise<void>;
  /** Rejects if another process has taken over the lock on the checkpoints. */
  checkCheckpointLock(queries: Queries): Promise<void>;
  /** Runs a statement before it returns, and abandons any transaction under way. For a process that is exiting. */
  writeAtExit?(query: CompiledQuery): void;
  /** Removes what deleted rows have left in the database's files, where a client can. */
  purge?(): Promise<void>;
  close(): Promise<void>;
}

export function lockedElsewhere(): QuotaError {
  return new QuotaError(
    'store-misconfigured',
    'another process keeps its embedded counters in this database, and each would hand out the whole quota; ' +
      'if grantquota is already running, stop it; to run several, give each `counters` in Redis or PostgreSQL (redisCounters or postgresCounters)',
  );
}

class Prefixer extends OperationNodeTransformer {
  readonly #prefix: string;

  constructor(prefix: string) {
    super();
    this.#prefix = prefix;
  }

  protected override transformTable(node: TableNode): TableNode {
    const { name } = node.table.identifier;
    return name === 'excluded' ? node : TableNode.create(this.#prefix + name);
  }
}

/** Queries on `dialect`, with `prefix` put before each table's name. */
export function queriesOn(dialect: KyselyDialect, prefix: string): Queries {
  const prefixer = new Prefixer(prefix);
  return new Kysely({
    dialect,
    plugins: [{ transformQuery: ({ node }) => prefixer.transformNode(node), transformResult: async (r) => r.result }],
  });
}

/** A table whose column `value` has each row as a JSON array. One parameter lets a statement be prepared only once. */
export function tableOf(rows: readonly (readonly unknown[])[], dialect: Dialect): RawBuilder<unknown> {
  const json = JSON.stringify(rows);
  return dialect === 'sqlite' ? sql`json_each(${json})` : sql`jsonb_array_elements(cast(${json} as jsonb))`;
}
