// The tables `grants` and `defaults`.

import { type RawBuilder, sql } from 'kysely';
import { memoize } from '../common/memoize.ts';
import {
  type Account,
  type DefaultRow,
  type GrantRow,
  hasExpired,
  RETENTION_MS,
  type RefusedCall,
  type RowQuery,
  type UserRows,
} from '../settings/rows.ts';
import { choicesOf, columnsOfChoices, UNORDERED } from './choices.ts';
import { type Dialect, tableOf } from './database.ts';
import type { Defer } from './deferral.ts';
import { indexedPart } from './reports/schema.ts';
import {
  accountColumns,
  accountKey,
  accountOf,
  escaped,
  fromColumn,
  type GrantColumns,
  keyOf,
  type Queries,
  RESET,
  toColumn,
  unescaped,
} from './tables.ts';

const GRANTS = sql.table('grants');
/** Many users have the same few agents. */
const agentKey = memoize(keyOf);

/** One lock covers a user's choices in every tenant. */
export const lockOf = ({ user }: Account): string => `user:${user}`;

/** Picks a user's rows by the index on their id. */
export function isOfUser(id: RawBuilder<unknown>): RawBuilder<boolean> {
  return sql`${indexedPart(sql`user_id`)} = ${indexedPart(id)} and user_id = ${id}`;
}

/** Picks the grants for which `hasExpired` is true. */
export function isExpired(now: number): RawBuilder<boolean> {
  return sql`share is null and paused is null and nickname is null and coalesce(revoked, 0) = 0
    and coalesce(last_seen, first_seen) <= ${now - RETENTION_MS}`;
}

/** In the result of `readUsers`, a default is a row with no agent, whose `first_seen` is its order. */
type Found = Omit<GrantColumns, 'agent_id'> & { asked: number; agent_id: string | null };
const OF_GRANT = sql.raw(`cast(value->>0 as integer) as asked, user_id, tenant_id, agent_id, first_seen, share,
  initial_share, surplus, paused, nickname, revoked, choices, last_seen, name, operator, plan, refused_call, last_refusal`);
const OF_DEFAULT = sql.raw(`cast(value->>0 as integer), user_id, tenant_id, null,
  case when ordered_share = share then choice_order else ${UNORDERED} end, share,
  null, null, null, null, null, null, null, null, null, null, null, null`);
const IS_ASKED = isOfUser(sql`(value->>1)`);

/** Runs one statement, however many users are asked for. */
export async function readUsers(queries: Queries, dialect: Dialect, asked: readonly RowQuery[]): Promise<UserRows[]> {
  const users = asked.map(({ user }, i) => [i, escaped(user)] as const);
  const whole = users.filter(([i]) => asked[i]?.agents === undefined);
  const byAgent = users.flatMap(([i, user]) => asked[i]?.agents?.map((agent) => [i, user, agentKey(agent)]) ?? []);
  // A cross join makes SQLite look up each row that is asked for. PostgreSQL might scan the table, but for `offset 0`.
  const lookUp = (wanted: readonly (readonly unknown[])[], table: RawBuilder<unknown>, match: RawBuilder<unknown>) =>
    dialect === 'sqlite'
      ? sql`${tableOf(wanted, dialect)} cross join ${table} where ${match}`
      : sql`${tableOf(wanted, dialect)} cross join lateral (select * from ${table} where ${match} offset 0) as found`;
  const { rows } = await sql<Found>`
    select ${OF_GRANT} from ${lookUp(whole, GRANTS, IS_ASKED)} union all
    select ${OF_GRANT} from ${lookUp(byAgent, GRANTS, sql`${IS_ASKED} and agent_key = value->>2`)} union all
    select ${OF_DEFAULT} from ${lookUp(users, sql.table('defaults'), IS_ASKED)}`.execute(queries);

  const found = asked.map(() => ({ defaults: [] as DefaultRow[], grants: [] as GrantRow[] }));
  for (const row of rows) {
    const { agent_id, share, first_seen } = row;
    if (agent_id !== null) found[row.asked]?.grants.push(grantOf({ ...row, agent_id }));
    else
      found[row.asked]?.defaults.push({
        ...accountOf(row),
        share: share === RESET ? undefined : (share ?? undefined),
        order: first_seen,
      });
  }
  return found;
}

/** Deletes those of these rows that have expired, so that new ones can take their place. */
export function dropExpired(defer: Defer, rows: readonly GrantRow[], now: number): void {
  for (const row of rows.filter((row) => hasExpired(row, now))) {
    defer(sql`delete from ${GRANTS}
      where account_key = ${accountKey(row)} and agent_key = ${agentKey(row.agent)} and ${isExpired(now)}`);
  }
}

/** Stores a row's choices. It leaves a stored grant's latest call alone, since `writeCalls` does not take the user's lock. */
export function writeChoices(queries: Queries, defer: Defer, row: GrantRow | DefaultRow): void {
  if (!('agent' in row)) {
    const share = row.share ?? RESET;
    const chosen = { share, ordered_share: share, choice_order: row.order };
    const insert = queries.insertInto('defaults').values({ ...accountColumns(row), ...chosen });
    defer(insert.onConflict((conflict) => conflict.column('account_key').doUpdateSet(chosen)));
    return;
  }
  const chosen = {
    initial_share: row.initialShare ?? null,
    surplus: Number(row.surplus),
    ...columnsOfChoices(row.choices),
  };
  const insert = queries.insertInto('grants').values({
    ...accountColumns(row),
    ...chosen,
    agent_key: agentKey(row.agent),
    agent_id: escaped(row.agent),
    first_seen: row.firstSeen,
    last_seen: row.lastSeen ?? null,
    name: toColumn(row.name),
    operator: toColumn(row.operator),
    plan: toColumn(row.plan),
  });
  defer(insert.onConflict((conflict) => conflict.columns(['account_key', 'agent_key']).doUpdateSet(chosen)));
}

/** Stores grants with no choices. A stored grant takes only the latest call, as in `withLastCall`. */
export function writeCalls(defer: Defer, dialect: Dialect, grants: readonly GrantRow[]): void {
  if (grants.length === 0) return;
  const rows = grants.map((row) => {
    const { agent, firstSeen, initialShare, surplus, lastSeen } = row;
    const texts = [row.user, row.tenant, agent, row.name, row.operator, row.plan].map(toColumn);
    return [
      accountKey(row),
      agentKey(agent),
      ...texts,
      firstSeen,
      lastSeen,
      initialShare,
      Number(surplus),
      refusedColumn(row),
      row.lastRefusal && JSON.stringify(row.lastRefusal),
    ];
  });
  defer(sql`insert into ${GRANTS} as g (account_key, agent_key, user_id, tenant_id, agent_id, name, operator, plan,
      first_seen, last_seen, initial_share, surplus, refused_call, last_refusal)
    select value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, value->>6, value->>7,
      cast(value->>8 as double precision), cast(value->>9 as double precision),
      cast(value->>10 as integer), cast(value->>11 as integer), value->>12, value->>13
    from ${tableOf(rows, dialect)} where true
    on conflict (account_key, agent_key) do update set last_seen = excluded.last_seen,
      name = coalesce(excluded.name, g.name), operator = excluded.operator, plan = excluded.plan,
      refused_call = excluded.refused_call, last_refusal = coalesce(excluded.last_refusal, g.last_refusal)
    where excluded.last_seen >= coalesce(g.last_seen, 0)`);
}

function grantOf(row: GrantColumns): GrantRow {
  return {
    ...accountOf(row),
    agent: unescaped(row.agent_id),
    firstSeen: row.first_seen,
    initialShare: row.initial_share ?? undefined,
    surplus: row.surplus === 1,
    lastSeen: row.last_seen ?? undefined,
    name: fromColumn(row.name),
    operator: fromColumn(row.operator),
    plan: fromColumn(row.plan),
    choices: choicesOf(row),
    refusedCall: refusedOf(row),
    lastRefusal: row.last_refusal === null ? undefined : JSON.parse(row.last_refusal),
  };
}

/** Version 0.2 moves `last_seen` but not this column. So the column has its own time, and counts if the two agree. */
function refusedColumn({ refusedCall, lastSeen }: GrantRow): string | null {
  return refusedCall === undefined ? null : JSON.stringify({ ...refusedCall, lastSeen });
}

function refusedOf({ refused_call, last_seen }: GrantColumns): RefusedCall | undefined {
  if (refused_call === null) return undefined;
  const { lastSeen, ...call } = JSON.parse(refused_call) as RefusedCall & { lastSeen: number };
  return lastSeen === last_seen ? call : undefined;
}
