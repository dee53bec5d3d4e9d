import { sql } from 'kysely';
import { HOUR_MS } from '../model/period.ts';
import { ALLOWED, REFUSED } from '../settings/reports/use.ts';
import type { Dialect } from '../sql/database.ts';
import type { Defer } from '../sql/deferral.ts';
import { UseAdditions } from '../sql/reports/write.ts';
import { accountOf, fromColumn, type Queries, unescaped } from '../sql/tables.ts';

const CALLS_PER_PAGE = 20_000;

/**
 * Format 1 counted each grant's calls by the hour, with no units, in the table `calls`. This moves them to the tables
 * of use, where each allowed call counts as one request, under the operator that its grant last had.
 */
export async function moveCalls(queries: Queries, defer: Defer, dialect: Dialect): Promise<void> {
  const key = ['calls.account_key', 'calls.agent_key', 'hour'] as const;
  for (let after: unknown[] | undefined = ['', '', 0]; after !== undefined; ) {
    const rows = await queries
      .selectFrom('calls')
      .innerJoin('grants', (join) =>
        join.onRef('grants.account_key', '=', 'calls.account_key').onRef('grants.agent_key', '=', 'calls.agent_key'),
      )
      .select([...key, 'user_id', 'tenant_id', 'agent_id', 'operator', 'allowed', 'refused'])
      .where(sql<boolean>`(${sql.join(key.map(sql.ref))}) > (${sql.join(after)})`)
      .orderBy(sql.join(key.map(sql.ref)))
      .limit(CALLS_PER_PAGE)
      .execute();
    const additions = new UseAdditions();
    for (const row of rows) {
      const ids = { ...accountOf(row), agent: unescaped(row.agent_id), operator: fromColumn(row.operator) };
      const amounts = Object.entries({ [ALLOWED]: row.allowed, [REFUSED]: row.refused }).filter(([, n]) => n > 0);
      additions.addHour(ids, Math.floor(row.hour / HOUR_MS), amounts);
    }
    additions.write(defer, dialect);
    const last = rows.at(-1);
    after = last && [last.account_key, last.agent_key, last.hour];
  }
  await sql`drop table ${sql.table('calls')}`.execute(queries);
}
