import { DAY_MS } from '../model/period.ts';
import { userKey } from '../policy/caller.ts';
import type { Account, GrantUpdate, StoredGrant } from '../settings/store.ts';
import { classifyNewGrant, type KnownGrant } from '../users/new-grants.ts';
import { type AccountRows, newGrantRow, readAccounts, writeGrants } from './accounts.ts';
import { append } from './change-log.ts';
import type { Defer } from './deferral.ts';
import { type GrantRow, type Queries, toColumn } from './tables.ts';

/** See `SettingsStore.record`. The caller must hold the locks of the updates' users. */
export async function record(
  queries: Queries,
  defer: Defer,
  updates: readonly GrantUpdate[],
  now: number,
): Promise<void> {
  const accounts = [...new Map(updates.map(({ account }) => [userKey(account), account])).values()];
  const grantsByAccount = await readStoredGrants(queries, accounts, updates);

  const grants: GrantRow[] = [];
  for (const update of updates) {
    const row = (grantsByAccount.get(userKey(update.account)) as StoredGrants).rowFor(update, now);
    grants.push(withLastCall(row, update));
  }
  await writeGrants(queries, grants);
  append(
    defer,
    accounts.filter((account) => grantsByAccount.get(userKey(account))?.differs),
    now,
  );
}

/**
 * Reads only the updated grants of an account, unless one of them is new: a new grant is classified against all the
 * others. The result is by `userKey`.
 */
async function readStoredGrants(
  queries: Queries,
  accounts: readonly Account[],
  updates: readonly GrantUpdate[],
): Promise<Map<string, StoredGrants>> {
  const byAccount = new Map(accounts.map((account) => [userKey(account), [] as GrantUpdate[]]));
  for (const update of updates) byAccount.get(userKey(update.account))?.push(update);
  const updatesOf = (account: Account): GrantUpdate[] => byAccount.get(userKey(account)) ?? [];
  const found = new Map<string, StoredGrants>();

  async function read(some: readonly Account[], agentsOf?: (account: Account) => string[]): Promise<void> {
    if (some.length === 0) return;
    const rows = await readAccounts(queries, some, agentsOf);
    for (const [i, account] of some.entries()) found.set(userKey(account), new StoredGrants(rows[i] as AccountRows));
  }

  const withoutNew = accounts.filter((account) => updatesOf(account).every(({ stored }) => stored));
  await read(withoutNew, (account) => updatesOf(account).map(({ agent }) => agent));
  // This includes accounts with a grant that was stored once, but has since been pruned or erased.
  await read(
    accounts.filter((account) => !updatesOf(account).every(({ agent }) => found.get(userKey(account))?.has(agent))),
  );
  return found;
}

/** An account's stored grants, against which a process's updates are judged. */
class StoredGrants {
  /** Whether the writing process has classified a grant wrongly or has its `initialShare` wrong, and must load the account again. */
  differs = false;
  readonly #stored: AccountRows;
  readonly #known: KnownGrant[];
  readonly #byAgent: Map<string, StoredGrant>;

  constructor(stored: AccountRows) {
    this.#stored = stored;
    this.#known = [...stored.grants];
    this.#byAgent = new Map(stored.grants.map((grant) => [grant.agent, grant]));
  }

  has(agent: string): boolean {
    return this.#byAgent.has(agent);
  }

  /** The row to write for an update. */
  rowFor(update: GrantUpdate, now: number): GrantRow {
    const { account, agent } = update;
    const grant = this.#byAgent.get(agent);
    if (grant) {
      this.differs ||= grant.initialShare !== update.initialShare || grant.surplus !== update.surplus;
      return this.#stored.own.get(agent) ?? newGrantRow(account, agent, grant);
    }
    // An old grant that was pruned just as its agent came back does not count as new.
    if (update.firstSeen <= now - DAY_MS) return newGrantRow(account, agent, update);

    const kind = classifyNewGrant(this.#known, now);
    this.differs ||= kind !== (update.surplus ? 'surplus' : 'grant');
    const { firstSeen, initialShare } = update;
    // An agent past the day's limit is stored too: it has been admitted, so the user must be able to see and pause it.
    // Its process now loads the account again, and admits no more.
    const admitted = { firstSeen, initialShare, surplus: kind !== 'grant', share: undefined };
    this.#known.push(admitted);
    return newGrantRow(account, agent, admitted);
  }
}

function withLastCall(row: GrantRow, { lastSeen, name, operator, plan }: GrantUpdate): GrantRow {
  if (lastSeen === undefined || lastSeen < (row.last_seen ?? 0)) return row;
  return {
    ...row,
    last_seen: lastSeen,
    name: toColumn(name) ?? row.name,
    operator: toColumn(operator),
    plan: toColumn(plan),
  };
}
