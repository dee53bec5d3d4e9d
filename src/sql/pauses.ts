// A grant's `paused` column is 1 for a pause, 0 for a resume, and null to inherit. A pause by a tenant's administrator has
// values of its own, which tell what the column held before.

import type { Account, Pause } from '../settings/store.ts';
import { readAccounts } from './accounts.ts';
import type { Queries } from './tables.ts';

const PAUSED_OVER_NULL = 2;
const PAUSED_OVER_RESUME = 3;

function withoutAdministratorsPause(column: number | null): number | null {
  if (column === PAUSED_OVER_NULL) return null;
  return column === PAUSED_OVER_RESUME ? 0 : column;
}

export function pausedColumn({ paused, byAdministrator }: Pause, before: number | null): number | null {
  if (!byAdministrator) return Number(paused);
  const covered = withoutAdministratorsPause(before);
  if (!paused) return covered;
  return covered === null ? PAUSED_OVER_NULL : PAUSED_OVER_RESUME;
}

/** See `Settings.isPausedByOthers`. */
export async function isPausedByOthers(queries: Queries, account: Account, agent: string): Promise<boolean> {
  const accounts = await readAccounts(queries, [account, { user: account.user }], () => [agent]);
  const [own = null, inherited] = accounts.map((rows) => rows.own.get(agent)?.paused);
  return (withoutAdministratorsPause(own) ?? inherited) === 1;
}
