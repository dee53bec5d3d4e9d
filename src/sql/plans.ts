// The table `plans`: the plan of each person's or machine's latest call. No call reads it.

import { sql } from 'kysely';
import type { PlanRow } from '../settings/rows.ts';
import { type Dialect, tableOf } from './database.ts';
import type { Defer } from './deferral.ts';
import { indexedPart } from './reports/schema.ts';
import { accountKey, accountOf, escaped, fromColumn, type GrantColumns, type Queries, toColumn } from './tables.ts';
import { isOfUser } from './users.ts';

const PLANS = sql.table('plans');

export async function addPlanTable(queries: Queries, p: string): Promise<void> {
  await sql`create table ${PLANS} (account_key text primary key, user_id text not null, tenant_id text, plan text,
    last_seen double precision not null)`.execute(queries);
  await sql`create index ${sql.id(`${p}plans_user`)} on ${PLANS} (${indexedPart(sql`user_id`)})`.execute(queries);
  await sql`create index ${sql.id(`${p}plans_last_seen`)} on ${PLANS} (last_seen)`.execute(queries);
}

export function writePlans(defer: Defer, dialect: Dialect, plans: readonly PlanRow[]): void {
  if (plans.length === 0) return;
  // PostgreSQL refuses a statement that has one key twice.
  const byKey = new Map(plans.map((row) => [accountKey(row), row]));
  const rows = [...byKey].map(([key, row]) => [key, ...[row.user, row.tenant, row.plan].map(toColumn), row.lastSeen]);
  defer(sql`insert into ${PLANS} as p (account_key, user_id, tenant_id, plan, last_seen)
    select value->>0, value->>1, value->>2, value->>3, cast(value->>4 as double precision)
    from ${tableOf(rows, dialect)} where true
    on conflict (account_key) do update set plan = excluded.plan, last_seen = excluded.last_seen
    where excluded.last_seen >= p.last_seen`);
}

export async function readPlans(queries: Queries, user: string): Promise<PlanRow[]> {
  const from = (table: string) =>
    sql`select user_id, tenant_id, plan, last_seen from ${sql.table(table)} where ${isOfUser(sql`${escaped(user)}`)}`;
  const { rows } = await sql<GrantColumns>`${from('plans')} union all ${from('grants')}`.execute(queries);
  return rows.map((row) => ({ ...accountOf(row), plan: fromColumn(row.plan), lastSeen: row.last_seen ?? 0 }));
}
