import { DAY_MS } from '../../model/period.ts';
import { userKey } from '../../policy/caller.ts';
import { classifyNewGrant, type KnownGrant } from '../new-grants.ts';
import type { Account, Report, StoredGrant } from '../store.ts';
import { type AccountRows, newGrantRow, readAccounts, writeGrants } from './accounts.ts';
import { append } from './change-log.ts';
import { type GrantRow, type Queries, toColumn } from './tables.ts';

/** See `SettingsStore.record`. The caller must hold the locks of the reports' users. */
export async function record(queries: Queries, reports: readonly Report[], now: number): Promise<void> {
  const accounts = [...new Map(reports.map(({ account }) => [userKey(account), account])).values()];
  const grantsByAccount = await readStoredGrants(queries, accounts, reports);

  const grants: GrantRow[] = [];
  for (const report of reports) {
    const row = (grantsByAccount.get(userKey(report.account)) as StoredGrants).rowFor(report, now);
    grants.push(withLastCall(row, report));
  }
  await writeGrants(queries, grants);
  await append(
    queries,
    accounts.filter((account) => grantsByAccount.get(userKey(account))?.differs),
    now,
  );
}

/**
 * Reads only the reported grants of an account, unless one of them is new: a new grant is classified against all the
 * others. The result is by `userKey`.
 */
async function readStoredGrants(
  queries: Queries,
  accounts: readonly Account[],
  reports: readonly Report[],
): Promise<Map<string, StoredGrants>> {
  const reported = new Map(accounts.map((account) => [userKey(account), [] as Report[]]));
  for (const report of reports) reported.get(userKey(report.account))?.push(report);
  const reportsOf = (account: Account): Report[] => reported.get(userKey(account)) ?? [];
  const found = new Map<string, StoredGrants>();

  async function read(some: readonly Account[], agentsOf?: (account: Account) => string[]): Promise<void> {
    if (some.length === 0) return;
    const rows = await readAccounts(queries, some, agentsOf);
    for (const [i, account] of some.entries()) found.set(userKey(account), new StoredGrants(rows[i] as AccountRows));
  }

  const withoutNew = accounts.filter((account) => reportsOf(account).every(({ stored }) => stored));
  await read(withoutNew, (account) => reportsOf(account).map(({ agent }) => agent));
  // This includes accounts with a grant that was stored once, but has since been pruned or erased.
  await read(
    accounts.filter((account) => !reportsOf(account).every(({ agent }) => found.get(userKey(account))?.has(agent))),
  );
  return found;
}

/** An account's stored grants, against which a process's reports are judged. */
class StoredGrants {
  /** Whether the reporting process has classified a grant wrongly or has its `initialShare` wrong, and must load the account again. */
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

  /** The row to write for a report. */
  rowFor(report: Report, now: number): GrantRow {
    const { account, agent } = report;
    const grant = this.#byAgent.get(agent);
    if (grant) {
      this.differs ||= grant.initialShare !== report.initialShare || grant.surplus !== report.surplus;
      return this.#stored.own.get(agent) ?? newGrantRow(account, agent, grant);
    }
    // An old grant that was pruned just as its agent came back does not count as new.
    if (report.firstSeen <= now - DAY_MS) return newGrantRow(account, agent, report);

    const kind = classifyNewGrant(this.#known, now);
    this.differs ||= kind !== (report.surplus ? 'surplus' : 'grant');
    const { firstSeen, initialShare } = report;
    // An agent past the day's limit is stored too: it has been admitted, so the user must be able to see and pause it.
    // Its process now loads the account again, and admits no more.
    const admitted = { firstSeen, initialShare, surplus: kind !== 'grant', share: undefined };
    this.#known.push(admitted);
    return newGrantRow(account, agent, admitted);
  }
}

function withLastCall(row: GrantRow, { lastSeen, name, operator, plan }: Report): GrantRow {
  if (lastSeen === undefined || lastSeen < (row.last_seen ?? 0)) return row;
  return {
    ...row,
    last_seen: lastSeen,
    name: toColumn(name) ?? row.name,
    operator: toColumn(operator),
    plan: toColumn(plan),
  };
}
