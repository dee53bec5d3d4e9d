import { canonicalUserId } from '../policy/letter-case.ts';
import type { Account } from '../settings/rows.ts';
import { accountColumns, accountOf, type GrantColumns, pages, type Queries, RESET } from '../sql/tables.ts';
import { lowerCaseSavedUse } from './lower-case-saved-use.ts';

/**
 * Format 1 has an account for each spelling of an email address. This moves each to the lower-case account. Where both
 * have made a choice, the stricter wins, so that no agent gains by the move.
 */
export async function lowerCaseEmails(queries: Queries): Promise<void> {
  for (const table of ['grants', 'defaults'] as const) {
    const accounts = queries.selectFrom(table).select(['account_key', 'user_id', 'tenant_id']).distinct();
    for (const row of await accounts.where('user_id', 'like', '%@%').execute()) {
      const { user, tenant } = accountOf(row);
      const lower = canonicalUserId(user);
      if (lower !== user) await moveAccount(queries, row.account_key, { user: lower, tenant });
    }
  }
  await lowerCaseSavedUse(queries);
}

async function moveAccount(queries: Queries, from: string, account: Account): Promise<void> {
  const to = accountColumns(account);
  const both = [from, to.account_key];

  const defaults = await queries.selectFrom('defaults').select('share').where('account_key', 'in', both).execute();
  const grants = new Map<string, GrantColumns>();
  for (const row of await queries.selectFrom('grants').selectAll().where('account_key', 'in', both).execute()) {
    grants.set(row.agent_key, { ...merged(row, grants.get(row.agent_key) ?? row), ...to });
  }
  const calls = await queries.selectFrom('calls').selectAll().where('account_key', '=', from).execute();

  await queries.deleteFrom('defaults').where('account_key', 'in', both).execute();
  for (const table of ['grants', 'calls', 'changes'] as const) {
    await queries.deleteFrom(table).where('account_key', '=', from).execute();
  }

  const share = smallest(defaults.map((row) => row.share));
  if (share !== null)
    await queries
      .insertInto('defaults')
      .values({ ...to, share })
      .execute();
  await queries.deleteFrom('grants').where('account_key', '=', to.account_key).execute();
  for (const page of pages([...grants.values()])) await queries.insertInto('grants').values(page).execute();
  for (const row of calls) {
    await queries
      .insertInto('calls')
      .values({ ...row, account_key: to.account_key })
      .onConflict((conflict) =>
        conflict.columns(['account_key', 'agent_key', 'hour']).doUpdateSet((column) => ({
          allowed: column('calls.allowed', '+', row.allowed),
          refused: column('calls.refused', '+', row.refused),
        })),
      )
      .execute();
  }
}

function merged(a: GrantColumns, b: GrantColumns): GrantColumns {
  return {
    ...((a.last_seen ?? 0) >= (b.last_seen ?? 0) ? a : b),
    share: smallest([a.share, b.share]),
    initial_share: smallest([a.initial_share, b.initial_share]),
    paused: a.paused === 1 ? 1 : (b.paused ?? a.paused),
    nickname: a.nickname || b.nickname,
  };
}

function smallest(shares: readonly (number | null)[]): number | null {
  const chosen = shares.filter((share): share is number => share !== null && share !== RESET);
  if (chosen.length > 0) return Math.min(...chosen);
  return shares.includes(RESET) ? RESET : null;
}
