import type { GrantUsage, Usage } from '../core/usage.ts';
import { QuotaError } from '../errors.ts';
import type { User } from '../policy/caller.ts';
import { formatPercent, type Percent } from '../policy/values.ts';
import { HOUR_MS } from '../settings/newcomers.ts';
import type { Calls } from '../settings/store.ts';
import { createNamer, type Naming } from './names.ts';
import type { AccountPageOptions } from './options.ts';

/** All that the page shows, and what the API answers. */
export interface Overview extends Omit<Usage, 'grants'> {
  /** Unix milliseconds. */
  readonly now: number;
  /** The plan's default share. */
  readonly planShare: Percent;
  readonly grants: readonly Agent[];
}

export interface Agent extends GrantUsage, Naming {
  readonly status: 'paused' | 'pending' | 'blocked' | 'surplus' | 'limited' | 'active';
  readonly operatorName: string | undefined;
  /** The last 24 hours, less those with no calls. Missing while the settings store is away. */
  readonly history: readonly Calls[] | undefined;
}

/** So many refusals in this hour and the last, with this much of an allowance in use, make an agent stand out. */
const MANY_REFUSALS = 10;
const NEARLY_ALL = 0.8;

export function isUnavailable(error: unknown): boolean {
  return error instanceof QuotaError && error.code === 'settings-unavailable';
}

export function createReader(options: AccountPageOptions): (user: User) => Promise<Overview> {
  const { quotas, now: clock = Date.now } = options;
  const nameOf = createNamer(options);

  function operatorName(name: string | undefined): string | undefined {
    const operator: { name: string; displayName?: string | undefined } | undefined =
      name === undefined ? undefined : quotas.policy.operators.get(name);
    return operator?.displayName ?? name;
  }

  return async (user) => {
    const [usage, histories] = await Promise.all([
      quotas.usage(user),
      quotas.history(user).catch((error) => (isUnavailable(error) ? undefined : Promise.reject(error))),
    ]);
    const now = clock();
    const grants = usage.grants.map(async (grant): Promise<Agent> => {
      const history = histories && (histories.get(grant.agent) ?? []);
      const status = statusOf(grant, usage, history?.filter(({ hour }) => hour > now - 2 * HOUR_MS) ?? []);
      return { ...grant, ...(await nameOf(user, grant)), operatorName: operatorName(grant.operator), status, history };
    });
    const plan = quotas.policy.plans.get(usage.plan ?? '') ?? quotas.policy.defaultPlan;
    return { ...usage, now, planShare: formatPercent(plan.agentShare), grants: await Promise.all(grants) };
  };
}

function statusOf(grant: GrantUsage, usage: Usage, recent: readonly Calls[]): Agent['status'] {
  if (grant.paused) return 'paused';
  if (grant.pending) return 'pending';
  if (grant.share === '0%') return 'blocked';
  if (grant.surplus) return 'surplus';
  // Refusals alone would also mark an agent that has just been resumed or approved.
  const isFull = usage.limits.some(({ limit, reserve, agents }, index) => {
    const { used = 0, limit: allowance = 0 } = grant.limits[index] ?? {};
    return used > 0 && (used >= allowance * NEARLY_ALL || agents >= (limit - reserve) * NEARLY_ALL);
  });
  return isFull && recent.reduce((sum, { refused }) => sum + refused, 0) >= MANY_REFUSALS ? 'limited' : 'active';
}
