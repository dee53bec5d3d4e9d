import type { Table } from '../../counters/counters.ts';
import type { Limit } from '../../model/limit.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Policy } from '../../policy/policy.ts';
import type { AdjustedPolicy } from '../adjustments/adjusted-policy.ts';
import type { Ledger } from '../ledger.ts';
import { type Budget, isEnforcedBudget } from './thresholds.ts';

/** The policy in force, without and with its overrides. */
export interface Policies {
  readonly policy: Policy;
  readonly adjusted: AdjustedPolicy;
}

/** A saved hold has only its limits' keys and sizes, so their names are looked up. One that is gone is left out. */
export function budgetsOf({ lines }: Ledger, policies: Policies): Budget[] {
  return lines.flatMap(({ table, owner, holder, limit: applied }) => {
    if (!isEnforcedBudget(table, applied)) return [];
    const { key, size, ceiling } = applied;
    const alike = [...ownLimits(table, owner, policies), ...policies.policy.limits].filter(
      (limit) => limit.key === key,
    );
    const named = alike.find((limit) => limit.size === size) ?? alike[0];
    return named ? [{ table, owner, holder, applied, limit: { ...named, size, ceiling } }] : [];
  });
}

/** An override may have a limit that the policy lacks. */
function ownLimits(table: Table, owner: string, { policy, adjusted }: Policies): readonly Limit[] {
  if (table === 'tenant') return adjusted.tenantOf(owner).limits;
  if (table === 'operator') return adjusted.operatorOf(policy.operators.get(owner) ?? policy.unverified).limits;
  const user = table === 'user' ? userOfKey(owner) : undefined;
  return user ? adjusted.planOf(user, policy.defaultPlan).limits : policy.service;
}
