import { type Compilable, type CompiledQuery, type RawBuilder, sql } from 'kysely';
import type { Queries } from './tables.ts';

/**
 * Puts off a statement whose result is not needed. Deferred statements run in order, before the transaction's next
 * query or its commit. On PostgreSQL they share that trip, so a transaction that awaits no query takes one trip.
 * If that trip times out, the server may yet get it and commit it, even after transactions that began later.
 */
export interface Defer {
  (statement: Compilable | RawBuilder<unknown>): void;
  /**
   * Defers a condition. Unless it is true, the transaction is rolled back and rejects with a `CheckFailed` that has this
   * `name`. Put checks before writes: on SQLite, a select after a write keeps the file locked for longer.
   */
  check(name: string, condition: RawBuilder<unknown>): void;
}

/** See `Defer.check`. */
export class CheckFailed extends Error {
  readonly check: string;

  constructor(check: string) {
    super(`a transaction was rolled back, since its check failed: ${check}`);
    this.check = check;
  }
}

export type Statement = Pick<CompiledQuery, 'sql' | 'parameters'>;

export interface Deferred {
  readonly query: Statement;
  /** The name of a check. Its query gives a row on SQLite, and an error on PostgreSQL, if the check fails. */
  readonly check?: string;
}

/** PostgreSQL's code for text that cannot be cast. Plain SQL has no other way to raise an error with a message. */
export const FAILED_CAST = '22P02';

/** A `Defer` that adds to `list`. */
export function deferTo(list: Deferred[], queries: Queries, dialect: 'sqlite' | 'postgres'): Defer {
  const defer = (statement: Compilable | RawBuilder<unknown>): void =>
    void list.push({ query: statement.compile(queries) });
  function check(name: string, condition: RawBuilder<unknown>): void {
    const select =
      dialect === 'sqlite'
        ? sql`select 1 where (${condition}) is not true`
        : sql`select cast(case when ${condition} then null else ${`check failed: ${name}`} end as integer)`;
    list.push({ query: select.compile(queries), check: name });
  }
  return Object.assign(defer, { check });
}
