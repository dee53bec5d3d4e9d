import { sql } from 'kysely';
import type { Database } from '../sql/database.ts';
import { indexedPart } from '../sql/reports/schema.ts';
import type { Queries } from '../sql/tables.ts';

/** Adds the indexes with which a change or an erasure reads only its own user's rows. */
export async function addIndexes(queries: Queries, prefix: string, dialect: Database['dialect']): Promise<void> {
  // In the order in which other transactions write to these tables, so that none deadlocks with this one.
  for (const table of ['defaults', 'grants', 'demand', 'retries', 'events', 'deliveries', 'changes']) {
    const name = sql.id(`${prefix}${table}_user`);
    const columns = sql`${indexedPart(sql`user_id`)}${sql.raw(table === 'grants' ? ', agent_key' : '')}`;
    await sql`create index ${name} on ${sql.table(table)} (${columns})`.execute(queries);
  }
  if (dialect === 'postgres') return;
  // Format 3 made this a partial index, `where trail_key is not null`. SQLite never uses that on a `not null` column.
  const name = sql.id(`${prefix}audit_trail`);
  await sql`drop index ${name}`.execute(queries);
  await sql`create index ${name} on ${sql.table('audit')} (trail_key, number)`.execute(queries);
}
