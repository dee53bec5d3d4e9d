import { randomUUID } from 'node:crypto';
import { type Expression, type RawBuilder, sql } from 'kysely';
import { IS_READ_ONLY, readOnlyError } from '../common/postgres/errors.ts';
import { fingerprintOf } from '../model/contention.ts';
import { HOUR_MS } from '../model/period.ts';
import type { Erasure } from '../policy/erasure.ts';
import { type Account, RETENTION_MS } from '../settings/rows.ts';
import type { ErasureNotice, News } from '../settings/store.ts';
import type { Database } from './database.ts';
import type { Defer } from './deferral.ts';
import { type AccountColumns, accountColumns, accountKey, accountOf, pages } from './tables.ts';

/** How long an entry is kept if it only tells processes to read an account again. Others last `RETENTION_MS`. */
const NOTICE_MS = HOUR_MS;
const MAX_ENTRIES_PER_POLL = 10_000;

/**
 * Adds an entry to the log of changes for an account. Do this last in a transaction: the numbers come from a row that
 * stays locked until the commit, so that entries appear in order and without gaps. With a sequence, a reader could skip
 * an entry that commits late.
 */
export function append(defer: Defer, account: Account, now: number, changed?: Changed): void {
  appendEntries(defer, [accountColumns(account)], now, changed);
}

/** Like `append`, for the adjustments under these keys. */
export function appendAdjusted(defer: Defer, keys: readonly string[], now: number): void {
  const entries = keys.map((account_key) => ({ ...NO_IDS, account_key }));
  appendEntries(defer, entries, now, undefined);
}

function appendEntries(
  defer: Defer,
  accounts: readonly AccountColumns[],
  now: number,
  change: Changed | Erased | undefined,
): void {
  const state = sql.table('state');
  const expiresAt = now + (change ? RETENTION_MS : NOTICE_MS);
  const json = change ? JSON.stringify(change) : null;
  for (const page of pages(accounts)) {
    const entries = page.map(
      (
        { account_key, user_id, tenant_id },
        index,
      ) => sql`((select last_change from ${state}) - ${page.length - 1 - index},
        ${account_key}, ${user_id}, ${tenant_id}, ${now}, ${expiresAt}, ${json})`,
    );
    defer(sql`update ${state} set last_change = last_change + ${page.length}`);
    defer(sql`insert into ${sql.table('changes')} (number, account_key, user_id, tenant_id, made_at, expires_at, change)
      values ${sql.join(entries)}`);
  }
}

/** Whether the log has no erasure after the entry `seen`. */
export function isNobodyErasedAfter(seen: number): RawBuilder<boolean> {
  return sql`not exists (select 1 from ${sql.table('changes')} where number > ${seen} and user_id || '' = '' and change is not null)`;
}

/** What the log says of a choice. With no `agent`, all of the user's rows must be read again. */
interface Changed {
  readonly agent: string | undefined;
  /** The id of one of that agent's keys. */
  readonly deletedKey?: string;
}

/** What the log says of an erasure. Its entry has no id, only the digest in `account_key`. */
interface Erased {
  readonly kind: 'forget';
  /** The `ChangeLog` that wrote it. */
  readonly by: string;
  /** 16 bits of a quick hash of the user's id, which spare a reader from making a digest of every id that it knows. */
  readonly hint: number;
}

const NO_IDS = { user_id: '', tenant_id: null };

/** One process's place in the log of changes. */
export class ChangeLog {
  readonly #id = randomUUID();
  readonly #database: Database;
  #seen: number;

  private constructor(database: Database, seen: number) {
    this.#database = database;
    this.#seen = seen;
  }

  /** Starts from the log's present end. */
  static async follow(database: Database): Promise<ChangeLog> {
    return new ChangeLog(database, await lastChange(database));
  }

  /** The number of the last entry that `read` has given. */
  get seen(): number {
    return this.#seen;
  }

  /** See `SettingsStore.news`. */
  async read(): Promise<News> {
    const after = this.#seen;
    const last = await lastChange(this.#database);
    if (last === after) return { changed: [], adjusted: [], deletedKeys: [], erasures: [] };
    const changes = await this.#changesBetween(after, last);
    const erasures = await this.#erasuresBetween(after, last);
    this.#seen = last;
    return { ...changes, erasures };
  }

  /** Matches the accounts that other processes have erased after entry `after`, up to the present end, `last`. */
  async erasedAfter(after: number): Promise<{ erasure: Erasure; last: number }> {
    const last = await lastChange(this.#database);
    const erasures = await this.#erasuresBetween(after, last);
    return { erasure: (account) => erasures.some(({ covers }) => covers(account)), last };
  }

  /** The erasures by other processes after entry `after`, up to entry `last`. */
  async #erasuresBetween(after: number, last: number): Promise<ErasureNotice[]> {
    const entries = await this.#database.read
      .selectFrom('changes')
      .select(['account_key', 'change'])
      .where('number', '>', after)
      .where('number', '<=', last)
      .where('user_id', '=', NO_IDS.user_id)
      .where('change', 'is not', null)
      .execute();
    return entries.flatMap(({ account_key, change }) => {
      const { by, hint }: Erased = JSON.parse(change as string);
      const mayBeOf = (user: string): boolean => fingerprintOf(user) === hint;
      const covers: Erasure = ({ user, tenant }) =>
        mayBeOf(user) && [accountKey({ user }), accountKey({ user, tenant })].includes(account_key);
      return by === this.#id ? [] : [{ covers, mayBeOf }];
    });
  }

  /** Blanks the entries that match `ofErased`, and announces the erasure. Do this last in a transaction. */
  erase(defer: Defer, account: Account, ofErased: Expression<boolean>, now: number): void {
    // The entries stay for a while, since a reader takes a gap in the numbers for changes that it has missed.
    const blank = { ...NO_IDS, account_key: '', change: null, expires_at: now + NOTICE_MS };
    defer(this.#database.read.updateTable('changes').set(blank).where(ofErased));
    const erased: Erased = { kind: 'forget', by: this.#id, hint: fingerprintOf(account.user) };
    appendEntries(defer, [{ ...NO_IDS, account_key: accountKey(account) }], now, erased);
  }

  async #changesBetween(after: number, last: number): Promise<Omit<News, 'erasures'>> {
    const all = { changed: 'all', adjusted: [], deletedKeys: [] } as const;
    // Numbers go back when a backup is restored.
    if (last < after || last - after > MAX_ENTRIES_PER_POLL) return all;
    const entries = await this.#database.read
      .selectFrom('changes')
      .select(['account_key', 'user_id', 'tenant_id', 'change'])
      .where('number', '>', after)
      .where('number', '<=', last)
      .execute();
    if (entries.length !== last - after) return all;
    const choices = entries
      .filter(({ user_id }) => user_id !== NO_IDS.user_id)
      .map((entry) => ({ ...accountOf(entry), ...(JSON.parse(entry.change ?? '{}') as Changed) }));
    const changed = choices.map(({ user, agent }) => ({ user, agents: agent ? [agent] : undefined }));
    const deletedKeys = choices.flatMap(({ deletedKey }) => deletedKey ?? []);
    const adjusted = entries
      .filter(({ account_key, user_id, change }) => user_id === NO_IDS.user_id && change === null && account_key !== '')
      .map(({ account_key }) => account_key);
    return { changed, adjusted, deletedKeys };
  }
}

/**
 * Rejects on a standby, whose log may lack a pause that has been confirmed. Each poll asks, since a pooler can move to
 * another server and keep its clients' connections open.
 */
async function lastChange({ read, dialect }: Database): Promise<number> {
  const isReadOnly = sql.raw(dialect === 'postgres' ? IS_READ_ONLY : 'false').as('read_only');
  const state = await read.selectFrom('state').select(['last_change', isReadOnly]).executeTakeFirstOrThrow();
  if (state.read_only) throw readOnlyError();
  return Number(state.last_change);
}
