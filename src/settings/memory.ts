import { SweptMap } from '../common/swept-map.ts';
import { compareText, firstPassing, sortedIndex } from '../model/bisect.ts';
import { erasureOf } from '../policy/erasure.ts';
import { MemoryAdjustmentStore } from './adjustments/memory.ts';
import { MemoryDemand } from './demand/memory.ts';
import { MemoryEventStore } from './events/memory.ts';
import { MemoryKeys } from './keys/memory.ts';
import { MemoryUse } from './reports/memory.ts';
import { DEFAULT_REPORT_DAYS } from './reports/store.ts';
import {
  type DefaultRow,
  type GrantRow,
  groupByUser,
  hasExpired,
  type PlanRow,
  RETENTION_MS,
  type RowQuery,
  type UserRows,
  withLastCall,
  withRow,
} from './rows.ts';
import { MemorySignOuts } from './sign-outs/memory.ts';
import type { SettingsStore } from './store.ts';

/** A settings store in this process's memory. */
export function memoryStore(now: () => number, reportDays = DEFAULT_REPORT_DAYS): SettingsStore {
  const adjustments = new MemoryAdjustmentStore(now);
  const use = new MemoryUse(now, reportDays);
  const demand = new MemoryDemand(now);
  const events = new MemoryEventStore(now);
  const signOuts = new MemorySignOuts(now);
  const keys = new MemoryKeys((entry) => adjustments.log(entry));
  const defaults = new Map<string, readonly DefaultRow[]>();
  /** Each user's rows, sorted by `compare`, since a user may have thousands of agents. */
  const grants = new SweptMap<GrantRow[]>((rows) => {
    const time = now();
    for (let i = rows.length - 1; i >= 0; i--) if (hasExpired(rows[i] as GrantRow, time)) rows.splice(i, 1);
    return rows.length === 0;
  });

  const plans = new SweptMap<PlanRow[]>((rows) => rows.every(({ lastSeen }) => lastSeen <= now() - RETENTION_MS));

  function read({ user, agents }: RowQuery): UserRows {
    const all = grants.get(user) ?? [];
    const rowsOf = (agent: string): GrantRow[] => {
      const start = firstPassing(-1, all.length, (i) => (all[i] as GrantRow).agent >= agent);
      return all.slice(
        start,
        firstPassing(start - 1, all.length, (i) => (all[i] as GrantRow).agent > agent),
      );
    };
    return { defaults: defaults.get(user) ?? [], grants: agents?.flatMap(rowsOf) ?? [...all] };
  }

  /** `merge` gives what to keep in place of a row that is there. */
  function put(row: GrantRow, merge = (_stored: GrantRow): GrantRow => row): void {
    const rows = grants.get(row.user);
    if (rows === undefined) return void grants.set(row.user, [row]);
    const index = sortedIndex(rows, row, compare);
    const stored = rows[index];
    if (stored !== undefined && compare(stored, row) === 0) rows[index] = merge(stored);
    else rows.splice(index, 0, row);
  }

  return {
    durable: false,
    batchSize: 500,
    adjustments,
    use,
    demand,
    events,
    signOuts,
    keys,
    read: async (queries) => queries.map(read),
    async plansOf(user) {
      const ofAgents = read({ user }).grants.map(({ tenant, plan, lastSeen = 0 }) => ({
        user,
        tenant,
        plan,
        lastSeen,
      }));
      return [...(plans.get(user) ?? []), ...ofAgents];
    },
    async change(query, decide, entry) {
      const rows = read(query);
      const row = decide(rows);
      if (row === undefined) return undefined;
      if ('agent' in row) put(row);
      else defaults.set(row.user, withRow(rows, row).defaults);
      if (entry) adjustments.log(entry);
      return withRow(rows, row);
    },
    async write(batch, admit) {
      for (const [user, rows] of groupByUser(batch.newGrants)) for (const row of admit(rows, read({ user }))) put(row);
      for (const row of batch.calls) put(row, (stored) => withLastCall(stored, row));
      for (const row of batch.plans)
        plans.set(row.user, [row, ...(plans.get(row.user) ?? []).filter(({ tenant }) => tenant !== row.tenant)]);
      use.add(batch.use);
      demand.add(batch.peaks);
      events.saveRetries(batch.retries, now());
      return events.add(batch.events, now());
    },
    async forget(account) {
      const { user } = account;
      const isErased = erasureOf(account);
      const left = read({ user });
      defaults.delete(user);
      grants.delete(user);
      const keptDefaults = left.defaults.filter((row) => !isErased(row));
      if (keptDefaults.length > 0) defaults.set(user, keptDefaults);
      for (const row of left.grants) if (!isErased(row)) put(row);
      const keptPlans = plans.get(user)?.filter((row) => !isErased(row)) ?? [];
      if (keptPlans.length > 0) plans.set(user, keptPlans);
      else plans.delete(user);
      use.erase(account);
      keys.erase(user, isErased);
      for (const part of [demand, events, adjustments]) part.erase(isErased);
    },
    async close() {
      for (const part of [grants, plans, demand, events, signOuts]) part.clear();
      use.close();
    },
  };
}

function compare(a: GrantRow, b: GrantRow): number {
  return compareText(a.agent, b.agent) || compareText(a.tenant, b.tenant);
}
