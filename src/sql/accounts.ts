import { sql } from 'kysely';
import type { Account, Origin, StoredAccount, StoredGrant } from '../settings/store.ts';
import {
  accountColumns,
  accountKey,
  escaped,
  fromColumn,
  type GrantRow,
  keyOf,
  pages,
  type Queries,
  RESET,
  toColumn,
  unescaped,
} from './tables.ts';

/** An account's settings with inheritance applied, and in `own` the rows that it did not inherit. */
export interface AccountRows extends StoredAccount {
  /** By agent. */
  readonly own: ReadonlyMap<string, GrantRow>;
}

/**
 * Reads up to `PAGE` accounts, and returns them in the order given. With `agentsOf`, each account is sure to have only
 * the grants of those agents, and the cost does not depend on how many others it has.
 */
export async function readAccounts(
  queries: Queries,
  accounts: readonly Account[],
  agentsOf?: (account: Account) => readonly string[],
): Promise<AccountRows[]> {
  const keysByAccount = accounts.map(({ user, tenant }) =>
    tenant === undefined ? [accountKey({ user })] : [accountKey({ user, tenant }), accountKey({ user })],
  );
  const keys = [...new Set(keysByAccount.flat())];
  const defaults = await queries.selectFrom('defaults').selectAll().where('account_key', 'in', keys).execute();
  const rows = agentsOf
    ? await readGrantRows(
        queries,
        accounts.flatMap((account, i) =>
          agentsOf(account).flatMap((agent) => (keysByAccount[i] ?? []).map((key) => [key, keyOf(agent)] as const)),
        ),
      )
    : await queries.selectFrom('grants').selectAll().where('account_key', 'in', keys).execute();

  const shares = new Map(defaults.map((row) => [row.account_key, row.share]));
  const grants = new Map<string, Map<string, GrantRow>>();
  for (const row of rows) {
    grants.set(row.account_key, (grants.get(row.account_key) ?? new Map()).set(unescaped(row.agent_id), row));
  }
  return keysByAccount.map(([key = '', untenanted = '']) => {
    const own = grants.get(key) ?? new Map<string, GrantRow>();
    const inherited = grants.get(untenanted);
    return {
      own,
      defaultShare: shareOf(shares.get(key) ?? shares.get(untenanted)),
      grants: [...new Map([...(inherited ?? []), ...own])].map(([id, row]) => grantOf(id, row, inherited?.get(id))),
    };
  });
}

async function readGrantRows(
  queries: Queries,
  keys: readonly (readonly [account: string, agent: string])[],
): Promise<GrantRow[]> {
  const found: GrantRow[] = [];
  for (const page of pages(keys)) {
    const wanted = sql.join(page.map(([account, agent]) => sql`(${account}, ${agent})`));
    // A cross join makes SQLite look up each pair by the primary key. Both databases name the columns of `values` so.
    const { rows } = await sql<GrantRow>`select found.* from (values ${wanted}) as wanted
      cross join ${sql.table('grants')} as found
      where found.account_key = wanted.column1 and found.agent_key = wanted.column2`.execute(queries);
    found.push(...rows);
  }
  return found;
}

function grantOf(agent: string, row: GrantRow, inherited: GrantRow | undefined): StoredGrant {
  // Setting or resetting a share also sets `initial_share` and `surplus`, so all three are inherited together.
  const shareSource = row.share === null && typeof inherited?.share === 'number' ? inherited : row;
  return {
    agent,
    firstSeen: row.first_seen,
    initialShare: shareSource.initial_share ?? undefined,
    surplus: shareSource.surplus === 1,
    share: shareOf(shareSource.share),
    paused: Boolean(row.paused ?? inherited?.paused),
    revoked: (row.revoked ?? inherited?.revoked) === 1,
    nickname: fromColumn(row.nickname ?? inherited?.nickname ?? null),
    lastSeen: row.last_seen ?? undefined,
    name: fromColumn(row.name),
    operator: fromColumn(row.operator),
    plan: fromColumn(row.plan),
  };
}

function shareOf(column: number | null | undefined): number | undefined {
  return column === RESET ? undefined : (column ?? undefined);
}

/** A row with no choices. If `origin` is an inherited grant, the row also copies its latest call. */
export function newGrantRow(account: Account, agent: string, origin: Origin & Partial<StoredGrant>): GrantRow {
  const { account_key, user_id, tenant_id } = accountColumns(account);
  return {
    account_key,
    user_id,
    tenant_id,
    agent_key: keyOf(agent),
    agent_id: escaped(agent),
    first_seen: origin.firstSeen,
    initial_share: origin.initialShare ?? null,
    surplus: Number(origin.surplus),
    share: null,
    paused: null,
    revoked: null,
    nickname: null,
    last_seen: origin.lastSeen ?? null,
    name: toColumn(origin.name),
    operator: toColumn(origin.operator),
    plan: toColumn(origin.plan),
  };
}

const MUTABLE = [
  'initial_share',
  'surplus',
  'share',
  'paused',
  'revoked',
  'nickname',
  'last_seen',
  'name',
  'operator',
  'plan',
] as const;

/** Writes whole rows, so the caller must have read them while holding their users' locks. */
export async function writeGrants(queries: Queries, rows: readonly GrantRow[]): Promise<void> {
  // Rows that are being upgraded from format 1 lack the later columns.
  const columns = MUTABLE.filter((column) => rows[0]?.[column] !== undefined);
  for (const page of pages(rows)) {
    await queries
      .insertInto('grants')
      .values(page)
      .onConflict((conflict) =>
        conflict
          .columns(['account_key', 'agent_key'])
          .doUpdateSet(({ ref }) => Object.fromEntries(columns.map((column) => [column, ref(`excluded.${column}`)]))),
      )
      .execute();
  }
}

/** One lock covers a user in every tenant, since all of those accounts inherit from the same rows. */
export const lockOf = ({ user }: Account): string => `user:${user}`;
