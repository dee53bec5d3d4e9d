import type { SharedClaim } from '../counters/counters.ts';
import { amountOf, type Cost } from '../policy/cost.ts';
import type { Operator, Plan } from '../policy/policy.ts';
import { allowanceOf, type BasisPoints, type Limit } from '../quota/limit.ts';
import type { Claim } from '../quota/rules.ts';

/** How much of each limit a caller may hold: a share, or everything for the person. */
export type Standing = BasisPoints | 'person';

/** What a call asks of its user's limits. */
export function userClaims(plan: Plan, standing: Standing, cost: Cost): readonly Claim[] {
  if (cost !== 1) return claimsOn(plan.limits, standing, cost);
  let byStanding = usualUserClaims.get(plan);
  if (byStanding === undefined) {
    byStanding = new Map();
    usualUserClaims.set(plan, byStanding);
  }
  let claims = byStanding.get(standing);
  if (claims === undefined) {
    claims = claimsOn(plan.limits, standing, cost);
    byStanding.set(standing, claims);
  }
  return claims;
}

/** What an agent's call asks of its operator's limits. */
export function operatorClaims(operator: Operator | undefined, cost: Cost): readonly SharedClaim[] {
  if (operator === undefined || cost === 0) return NO_CLAIMS;
  let claims = cost === 1 ? usualOperatorClaims.get(operator) : undefined;
  if (claims === undefined) {
    const owner = `operator:${operator.name}`;
    claims = claimsOn(operator.limits, 'person', cost).map((claim) => ({ ...claim, scope: 'operator', owner }));
    if (cost === 1) usualOperatorClaims.set(operator, claims);
  }
  return claims;
}

export const NO_CLAIMS: readonly SharedClaim[] = [];

// Most calls cost 1. Their claims are made once, which also lets a batch send them to Redis once.
const usualUserClaims = new WeakMap<Plan, Map<Standing, readonly Claim[]>>();
const usualOperatorClaims = new WeakMap<Operator, readonly SharedClaim[]>();

function claimsOn(limits: readonly Limit[], standing: Standing, cost: Cost): Claim[] {
  const claims: Claim[] = [];
  for (const limit of limits) {
    const units = amountOf(cost, limit.unit);
    if (units === undefined) continue;
    claims.push({ limit, units, allowance: standing === 'person' ? limit.size : allowanceOf(limit, standing) });
  }
  return claims;
}
