import { sql } from 'kysely';
import type { AuditEntry } from '../../../policy/adjustment.ts';
import { AUDIT_MS, type AuditQuery, ENTRIES_PER_TRAIL, type NewEntry, trailOf } from '../../adjustments/store.ts';
import type { Account } from '../../store.ts';
import { keyOf, type Queries, toColumn, unescaped } from '../tables.ts';

/** In the order in which they narrow a search most. */
const FIELDS = ['user', 'operator', 'tenant', 'agent'] as const;

const keyOrNull = (id: string | undefined): string | null => (id === undefined ? null : keyOf(id));

/** Adds an entry to the audit log. The transaction must just have appended to the log of changes, which numbers it. */
export async function audit(queries: Queries, entry: NewEntry): Promise<void> {
  const { by, ...data } = entry;
  const { user, tenant, operator, agent } = entry.target;
  const trail_key = keyOf(...trailOf(entry));
  await queries
    .insertInto('audit')
    .values({
      number: sql<number>`(select last_change from ${sql.table('state')})`,
      trail_key,
      user_key: keyOrNull(user),
      tenant_key: keyOrNull(tenant),
      operator_key: keyOrNull(operator),
      agent_key: keyOrNull(agent),
      author_key: keyOrNull(by),
      author: toColumn(by),
      expires_at: entry.at + AUDIT_MS,
      data: JSON.stringify(data),
    })
    .execute();
  const firstTooMany = queries
    .selectFrom('audit')
    .select('number')
    .where('trail_key', '=', trail_key)
    .orderBy('number', 'desc')
    .limit(1)
    .offset(ENTRIES_PER_TRAIL);
  await queries.deleteFrom('audit').where('trail_key', '=', trail_key).where('number', '<=', firstTooMany).execute();
}

export async function readAudit(queries: Queries, query: AuditQuery, now: number): Promise<AuditEntry[]> {
  const { subject, before = Number.MAX_SAFE_INTEGER, limit } = query;
  let select = queries.selectFrom('audit').select(['number', 'author', 'data']).where('number', '<', before);
  // Only the first field is left open to an index. SQLite has no statistics, and might walk a whole tenant's entries.
  for (const [index, field] of FIELDS.filter((name) => subject[name] !== undefined).entries()) {
    const column = sql.ref(`${field}_key`);
    select = select.where(index === 0 ? column : sql`${column} || ''`, '=', keyOf(subject[field]));
  }
  const rows = await select.where(sql`expires_at + 0`, '>', now).orderBy('number', 'desc').limit(limit).execute();
  return rows.map(({ number, author, data }) => ({
    number: Number(number),
    ...JSON.parse(data),
    ...(author !== null && { by: unescaped(author) }),
  }));
}

/** Drops the entries about a user, and takes their name off what they did to others. */
export async function forgetInAudit(queries: Queries, { user, tenant }: Account): Promise<void> {
  const inTenant = tenant === undefined ? sql<boolean>`true` : sql<boolean>`tenant_key || '' = ${keyOf(tenant)}`;
  await queries.deleteFrom('audit').where('user_key', '=', keyOf(user)).where(inTenant).execute();
  await queries
    .updateTable('audit')
    .set({ author: null, author_key: null })
    .where('author_key', '=', keyOf(user))
    .where(inTenant)
    .execute();
}
