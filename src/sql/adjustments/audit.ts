import { sql } from 'kysely';
import type { AuditEntry } from '../../policy/adjustment.ts';
import {
  AUDIT_MS,
  type AuditQuery,
  ENTRIES_PER_TRAIL,
  type NewEntry,
  trailOf,
} from '../../settings/adjustments/store.ts';
import type { Defer } from '../deferral.ts';
import { keyOf, type Queries } from '../tables.ts';
import { columnsOf, fromColumns, keyOrNull } from './columns.ts';

/** In the order in which they narrow a search most. */
const FIELDS = ['user', 'operator', 'tenant', 'agent'] as const;

/** Adds an entry to the audit log. The transaction must just have appended to the log of changes, which numbers it. */
export function audit(queries: Queries, defer: Defer, entry: NewEntry): void {
  const trail_key = keyOf(...trailOf(entry));
  defer(
    queries.insertInto('audit').values({
      number: sql<number>`(select last_change from ${sql.table('state')})`,
      trail_key,
      ...columnsOf(entry),
      operator_key: keyOrNull(entry.target.operator),
      agent_key: keyOrNull(entry.target.agent),
      expires_at: entry.at + AUDIT_MS,
    }),
  );
  const firstTooMany = sql<number>`(select number from ${sql.table('audit')} where trail_key = ${trail_key}
    order by number desc limit 1 offset ${sql.lit(ENTRIES_PER_TRAIL)})`;
  defer(queries.deleteFrom('audit').where('trail_key', '=', trail_key).where('number', '<=', firstTooMany));
}

export async function readAudit(queries: Queries, query: AuditQuery, now: number): Promise<AuditEntry[]> {
  const { subject, before = Number.MAX_SAFE_INTEGER, limit } = query;
  let select = queries.selectFrom('audit').select(['number', 'author', 'data']).where('number', '<', before);
  // `|| ''` and `+ 0` keep a column's index from being used. SQLite has no statistics, and might pick the worst one.
  for (const [index, field] of FIELDS.filter((name) => subject[name] !== undefined).entries()) {
    const column = sql.ref(`${field}_key`);
    select = select.where(index === 0 ? column : sql`${column} || ''`, '=', keyOf(subject[field]));
  }
  const rows = await select.where(sql`expires_at + 0`, '>', now).orderBy('number', 'desc').limit(limit).execute();
  return rows.map((row) => ({ number: Number(row.number), ...fromColumns<NewEntry>(row) }));
}
