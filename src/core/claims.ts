import type { SharedClaim } from '../counters/counters.ts';
import { amountOf, type Cost } from '../policy/cost.ts';
import type { Operator, Plan } from '../policy/policy.ts';
import { allowanceOf, type BasisPoints, type Limit } from '../quota/limit.ts';
import type { Claim } from '../quota/rules.ts';

export const NO_CLAIMS: readonly SharedClaim[] = [];

/** What a call asks of its user's limits. With no share, the caller is the person. */
export function userClaims(plan: Plan, share: BasisPoints | undefined, cost: Cost): readonly Claim[] {
  return cost === 1 ? usualUserClaims.get(plan).get(share) : claimsOn(plan.limits, share, cost);
}

/** What an agent's call asks of its operator's limits. */
export function operatorClaims(operator: Operator | undefined, cost: Cost): readonly SharedClaim[] {
  if (operator === undefined || cost === 0) return NO_CLAIMS;
  return cost === 1 ? usualOperatorClaims.get(operator) : claimsOnOperator(operator, cost);
}

function claimsOnOperator({ name, limits }: Operator, cost: Cost): SharedClaim[] {
  const owner = `operator:${name}`;
  return claimsOn(limits, undefined, cost).map(({ limit, units, allowance }) => ({
    limit,
    units,
    allowance,
    scope: 'operator',
    owner,
    mark: undefined,
  }));
}

function claimsOn(limits: readonly Limit[], share: BasisPoints | undefined, cost: Cost): Claim[] {
  const claims: Claim[] = [];
  for (const limit of limits) {
    const units = amountOf(cost, limit.unit);
    if (units === undefined) continue;
    claims.push({ limit, units, allowance: share === undefined ? limit.size : allowanceOf(limit, share) });
  }
  return claims;
}

/** Makes each key's value once. Asking for the same key twice running costs one comparison. */
class Memo<Key, Value> {
  private readonly known = new Map<Key, Value>();
  private readonly make: (key: Key) => Value;
  private lastKey: Key | null = null;
  private last: Value | undefined;

  constructor(make: (key: Key) => Value) {
    this.make = make;
  }

  get(key: Key): Value {
    if (key !== this.lastKey) this.load(key);
    return this.last as Value;
  }

  private load(key: Key): void {
    this.lastKey = key;
    this.last = this.known.get(key);
    if (this.last !== undefined) return;
    // Keys of policies that are no longer in use must not pile up.
    if (this.known.size >= 10_000) this.known.clear();
    this.last = this.make(key);
    this.known.set(key, this.last);
  }
}

// Most calls cost 1. Their claims are made once, which also lets a batch send them to Redis once.
const usualUserClaims = new Memo(
  (plan: Plan) => new Memo((share: BasisPoints | undefined) => claimsOn(plan.limits, share, 1)),
);
const usualOperatorClaims = new Memo((operator: Operator) => claimsOnOperator(operator, 1));
