import { QuotaError } from '../common/errors.ts';
import type { HistoryRow } from '../engine/reports/types.ts';
import type { GrantUsage, Usage } from '../engine/usage.ts';
import { WHOLE } from '../model/limit.ts';
import { HOUR_MS } from '../model/period.ts';
import { enforcedPart } from '../pages/enforced.ts';
import type { User } from '../policy/caller.ts';
import { operatorOf, type Policy } from '../policy/policy.ts';
import { formatPercent, type Percent } from '../policy/values.ts';
import { createNamer, type Naming } from './names.ts';
import type { AccountPageOptions } from './options.ts';
import { activityOf } from './tenantless.ts';

/** All that the page shows, and what the API answers. It has no shadow limits. */
export interface Overview extends Omit<Usage, 'grants'> {
  /** Unix milliseconds. */
  readonly now: number;
  /** The plan's default share. */
  readonly planShare: Percent;
  /** Whether the whole policy is in shadow mode, where of all settings only a pause or a chosen share of 0% holds. */
  readonly shadow: boolean;
  /** The possible values of a new agent's `maxShare`. */
  readonly caps: Caps;
  readonly grants: readonly Agent[];
}

export interface Caps {
  readonly lowest: Percent;
  readonly highest: Percent;
}

export interface Agent extends GrantUsage, Naming {
  readonly status: 'paused' | 'denied' | 'pending' | 'blocked' | 'surplus' | 'limited' | 'active';
  readonly operatorName: string | undefined;
  /** The last 24 hours, without those that had no calls. Undefined while the settings store is failing. */
  readonly history: readonly HistoryRow[] | undefined;
}

/** An agent is highlighted after 10 refusals in this hour and the last, if 80% of an allowance is also in use. */
const MANY_REFUSALS = 10;
const NEARLY_ALL = 0.8;

export function isUnavailable(error: unknown): boolean {
  return error instanceof QuotaError && error.code === 'settings-unavailable';
}

export function createReader(options: AccountPageOptions): (user: User) => Promise<Overview> {
  const { quotas, now: clock = Date.now } = options;
  const nameOf = createNamer(options);

  return async (user) => {
    const [whole, histories] = await activityOf(quotas, user, isUnavailable);
    const usage = enforcedPart(whole);
    const { policy } = quotas;
    const now = clock();
    const grants = usage.grants.map(async (grant): Promise<Agent> => {
      const history = histories && (histories.get(grant.agent) ?? []);
      const recent = history?.filter(({ hour }) => hour > now - 2 * HOUR_MS) ?? [];
      const operatorName = operatorOf(policy, grant.agent, grant.operator ?? null).displayName;
      const status = statusOf(policy, grant, usage, recent);
      return { ...grant, ...(await nameOf(user, grant)), operatorName, status, history };
    });
    const planShare = formatPercent((policy.plans.get(usage.plan ?? '') ?? policy.defaultPlan).agentShare);
    return { ...usage, now, shadow: policy.shadow, planShare, caps: capsOf(policy), grants: await Promise.all(grants) };
  };
}

function capsOf({ operators, unverified }: Policy): Caps {
  const admitted = [...operators.values(), unverified].filter(({ denied }) => !denied);
  const caps = admitted.length > 0 ? admitted.map(({ maxShare }) => maxShare) : [WHOLE];
  return { lowest: formatPercent(Math.min(...caps)), highest: formatPercent(Math.max(...caps)) };
}

function statusOf(policy: Policy, grant: GrantUsage, usage: Usage, recent: readonly HistoryRow[]): Agent['status'] {
  if (grant.barred === 'paused' && !grant.paused) return 'blocked';
  if (grant.barred || policy.shadow) return grant.barred ?? 'active';
  if (grant.surplus) return 'surplus';
  // Refusals alone would also mark an agent that has just been resumed or approved.
  const isFull = usage.limits.some(({ limit, reserve, agents }, index) => {
    const { used = 0, limit: allowance = 0 } = grant.limits[index] ?? {};
    return used > 0 && (used >= allowance * NEARLY_ALL || agents >= (limit - reserve) * NEARLY_ALL);
  });
  return isFull && recent.reduce((sum, { refused }) => sum + refused, 0) >= MANY_REFUSALS ? 'limited' : 'active';
}
