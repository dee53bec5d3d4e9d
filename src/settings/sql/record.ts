import { DAY_MS } from '../../model/period.ts';
import { userKey } from '../../policy/caller.ts';
import { placeNewcomer } from '../newcomers.ts';
import type { Report } from '../store.ts';
import { type AccountRows, newGrantRow, readAccounts, writeGrants } from './accounts.ts';
import { append } from './log.ts';
import { type GrantRow, pages, type Queries, type Tables, toColumn } from './tables.ts';

/** See `SettingsStore.record`. It needs the locks of the reports' users. */
export async function record(queries: Queries, reports: readonly Report[], now: number): Promise<void> {
  const accounts = [...new Map(reports.map(({ account }) => [userKey(account), account])).values()];
  const stored = await readAccounts(queries, accounts);
  const rosters = new Map(accounts.map((account, i) => [userKey(account), new Roster(stored[i] as AccountRows)]));

  const grants: GrantRow[] = [];
  const calls: Tables['calls'][] = [];
  for (const report of reports) {
    const row = rosters.get(userKey(report.account))?.rowFor(report, now);
    if (row === undefined) continue;
    grants.push(withSighting(row, report));
    const { account_key, agent_key } = row;
    for (const { hour, allowed, refused } of report.calls)
      calls.push({ account_key, agent_key, hour, allowed, refused });
  }
  await writeGrants(queries, grants);
  await addCalls(queries, calls);
  await append(
    queries,
    accounts.filter((account) => rosters.get(userKey(account))?.differs),
    now,
  );
}

/** An account's stored grants, against which a process's reports are judged. */
class Roster {
  /** Whether the reporting process has some grant's standing wrong. */
  differs = false;
  readonly #stored: AccountRows;
  readonly #known: Parameters<typeof placeNewcomer>[0][number][];

  constructor(stored: AccountRows) {
    this.#stored = stored;
    this.#known = [...stored.grants];
  }

  /** None if the grant is not to be listed. */
  rowFor(report: Report, now: number): GrantRow | undefined {
    const { account, agent } = report;
    const grant = this.#stored.grants.find((grant) => grant.agent === agent);
    if (grant) {
      this.differs ||= grant.initialShare !== report.initialShare || grant.surplus !== report.surplus;
      return this.#stored.own.get(agent) ?? newGrantRow(account, agent, grant);
    }
    // An old grant that was pruned just as it came back is no newcomer.
    if (report.firstSeen <= now - DAY_MS) return newGrantRow(account, agent, report);

    const standing = placeNewcomer(this.#known, now);
    this.differs ||= standing !== (report.surplus ? 'surplus' : 'grant');
    if (standing === 'unlisted') return undefined;
    const { firstSeen, initialShare } = report;
    const admitted = { firstSeen, initialShare, surplus: standing === 'surplus', share: undefined };
    this.#known.push(admitted);
    return newGrantRow(account, agent, admitted);
  }
}

function withSighting(row: GrantRow, { lastSeen, name, operator, plan }: Report): GrantRow {
  if (lastSeen === undefined || lastSeen < (row.last_seen ?? 0)) return row;
  return {
    ...row,
    last_seen: lastSeen,
    name: toColumn(name) ?? row.name,
    operator: toColumn(operator),
    plan: toColumn(plan),
  };
}

async function addCalls(queries: Queries, rows: readonly Tables['calls'][]): Promise<void> {
  for (const page of pages(rows)) {
    await queries
      .insertInto('calls')
      .values(page)
      .onConflict((conflict) =>
        conflict.columns(['account_key', 'agent_key', 'hour']).doUpdateSet((column) => ({
          allowed: column('calls.allowed', '+', column.ref('excluded.allowed')),
          refused: column('calls.refused', '+', column.ref('excluded.refused')),
        })),
      )
      .execute();
  }
}
