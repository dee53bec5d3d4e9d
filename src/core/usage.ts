import type { PoolUse } from '../counters/counters.ts';
import type { Plan } from '../policy/policy.ts';
import { formatPercent, type Percent } from '../policy/values.ts';
import { allowanceOf, type Period } from '../quota/limit.ts';
import type { UserSettings } from '../settings/settings.ts';

/** Who holds how much of a user's quota now. */
export interface Usage {
  readonly limits: readonly LimitUsage[];
  /** Every agent that holds units or has a setting, in order of id. */
  readonly grants: readonly GrantUsage[];
}

export interface LimitUsage {
  readonly name: string;
  readonly unit: string;
  readonly period: Period;
  readonly limit: number;
  readonly reserve: number;
  /** `person` plus `agents`. */
  readonly used: number;
  readonly person: number;
  readonly agents: number;
}

export interface GrantUsage {
  readonly agent: string;
  readonly share: Percent;
  readonly paused: boolean;
  /** In the order of `Usage.limits`. */
  readonly limits: readonly { readonly name: string; readonly limit: number; readonly used: number }[];
}

/** `pools` are those of the plan's limits, in order. */
export function usageOf(plan: Plan, pools: readonly PoolUse[], settings: UserSettings): Usage {
  const limits = plan.limits.map(({ name, unit, period, size, ceiling }, index): LimitUsage => {
    const { person, grants } = pools[index] as PoolUse;
    const agents = [...grants.values()].reduce((sum, units) => sum + units, 0);
    return { name, unit, period, limit: size, reserve: size - ceiling, used: person + agents, person, agents };
  });
  const agents = new Set([...settings.keys(), ...pools.flatMap((pool) => [...pool.grants.keys()])]);
  const grants = [...agents].sort().map((agent): GrantUsage => {
    const { share = plan.agentShare, paused = false } = settings.get(agent) ?? {};
    const limits = plan.limits.map((limit, index) => ({
      name: limit.name,
      limit: allowanceOf(limit, share),
      used: pools[index]?.grants.get(agent) ?? 0,
    }));
    return { agent, share: formatPercent(share), paused, limits };
  });
  return { limits, grants };
}
