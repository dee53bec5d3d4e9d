import { sql } from 'kysely';
import { nextTurn } from '../../common/time.ts';
import {
  type AdjustmentStore,
  AUDIT_MS,
  expiryOf,
  type NewEntry,
  type Receipt,
  type StoredAdjustment,
} from '../../settings/adjustments/store.ts';
import { READ_MS, within } from '../../settings/deadline.ts';
import type { Account } from '../../settings/rows.ts';
import { appendAdjusted } from '../change-log.ts';
import type { Database } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { keyOf, pages, type Queries, type Tables } from '../tables.ts';
import { lockOf } from '../users.ts';
import { audit, readAudit } from './audit.ts';
import { columnsOf, fromColumns } from './columns.ts';

type Row = Pick<Tables['adjustments'], 'adjustment_key' | 'author' | 'data'>;

/** How many are read at once when all are. On SQLite that blocks for a few milliseconds. */
const ROWS_PER_READ = 2000;

export function adjustmentsIn(database: Database, now: () => number): AdjustmentStore {
  /** The user's lock puts a write wholly before or after a `forget`. */
  const locksOf = (key: string, { target: { user } }: NewEntry): string[] =>
    user === undefined ? [key] : [key, lockOf({ user })];

  return {
    write: (key, adjustment, entry, mayReplace) =>
      database.write(locksOf(key, entry), async (queries, defer) => {
        // Read even with no `mayReplace`, so that a write which has timed out cannot overtake a later one. See `Defer`.
        const stored = await readAdjustment(queries, key);
        if (stored && mayReplace?.(stored) === false) return false;
        write(queries, defer, key, adjustment, entry);
        return true;
      }),
    writeOnce: (key, topUp, { digest, at, until }, entry) =>
      database.write(locksOf(key, entry), async (queries, defer) => {
        const earlier = await readReceipt(queries, key);
        if (earlier) return earlier;
        const receipt = { adjustment_key: key, digest, made_at: at, ends_at: until, expires_at: at + AUDIT_MS };
        defer(queries.insertInto('top_up_receipts').values(receipt));
        write(queries, defer, key, topUp, entry);
        return undefined;
      }),
    receipt: (key) => readReceipt(database.read, key),
    auditLog: (query) => readAudit(database.read, query, now()),
    async read(keys) {
      const found = new Map<string, StoredAdjustment>();
      for await (const rows of readPages(database.read, keys)) {
        for (const row of rows) found.set(row.adjustment_key, fromColumns(row));
      }
      return found;
    },
  };
}

/** Does `afterErasure` to the rows of both tables. Gives the keys of the adjustments that it may have changed. */
export async function forgetAdjustments(queries: Queries, defer: Defer, { user, tenant }: Account): Promise<string[]> {
  // With `||`, SQLite uses the user's index and not the tenant's.
  const inTenant = tenant === undefined ? sql`true` : sql`tenant_key || '' = ${keyOf(tenant)}`;
  const isAbout = sql<boolean>`user_key = ${keyOf(user)} and ${inTenant}`;
  const isBy = sql<boolean>`author_key = ${keyOf(user)} and ${inTenant}`;
  const changed = await queries
    .selectFrom('adjustments')
    .select('adjustment_key')
    .where(sql<boolean>`(${isAbout}) or (${isBy})`)
    .execute();
  const isBlock = sql<boolean>`data like '%"kind":"block"%'`;
  defer(queries.deleteFrom('adjustments').where(isAbout).where(sql<boolean>`not ${isBlock}`));
  defer(queries.deleteFrom('audit').where(isAbout));
  for (const table of ['adjustments', 'audit'] as const)
    defer(queries.updateTable(table).set({ author: null, author_key: null }).where(isBy));
  return changed.map(({ adjustment_key }) => adjustment_key);
}

function write(
  queries: Queries,
  defer: Defer,
  key: string,
  adjustment: StoredAdjustment | undefined,
  entry: NewEntry,
): void {
  defer(queries.deleteFrom('adjustments').where('adjustment_key', '=', key));
  if (adjustment !== undefined) {
    const row = { adjustment_key: key, expires_at: expiryOf(adjustment), ...columnsOf(adjustment) };
    defer(queries.insertInto('adjustments').values(row));
  }
  appendAdjusted(defer, [key], entry.at);
  audit(queries, defer, entry);
}

async function readAdjustment(queries: Queries, key: string): Promise<StoredAdjustment | undefined> {
  const row = await queries
    .selectFrom('adjustments')
    .select(['author', 'data'])
    .where('adjustment_key', '=', key)
    .executeTakeFirst();
  return row && fromColumns<StoredAdjustment>(row);
}

function readReceipt(queries: Queries, key: string): Promise<Receipt | undefined> {
  return queries
    .selectFrom('top_up_receipts')
    .select(['digest', 'made_at as at', 'ends_at as until'])
    .where('adjustment_key', '=', key)
    .executeTakeFirst();
}

/** Each page has its own deadline, so that having many adjustments is not taken for a failing database. */
async function* readPages(queries: Queries, keys: readonly string[] | 'all'): AsyncGenerator<Row[]> {
  const select = queries.selectFrom('adjustments').select(['adjustment_key', 'author', 'data']);
  if (keys !== 'all') {
    for (const page of pages(keys))
      yield await within(READ_MS, 'read', select.where('adjustment_key', 'in', page).execute());
    return;
  }
  for (let after = ''; ; await nextTurn()) {
    const page = select.where('adjustment_key', '>', after).orderBy('adjustment_key').limit(ROWS_PER_READ);
    const rows: Row[] = await within(READ_MS, 'read', page.execute());
    yield rows;
    const last = rows[ROWS_PER_READ - 1];
    if (last === undefined) return;
    after = last.adjustment_key;
  }
}
