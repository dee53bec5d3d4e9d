import type { SharedClaim } from '../counters/counters.ts';
import { allowanceOf, type BasisPoints, type Limit, MAX_UNITS } from '../model/limit.ts';
import { ALL_AGENTS, type Holder } from '../model/pool.ts';
import type { Claim } from '../model/rules.ts';
import { amountOf, type Cost } from '../policy/cost.ts';
import type { Operator, Plan, Policy } from '../policy/policy.ts';
import type { Census } from './census.ts';
import { Memo } from './memo.ts';

/** What a call asks for, whoever makes it. */
export interface Ask {
  readonly cost: Cost;
  /** Whether the cost is an estimate, and the call takes a slot until it is settled. */
  readonly hold: boolean;
  /** How many messages it has that spend no quota. */
  readonly overhead: number;
  /** How many calls it runs side by side, if it is a hold. */
  readonly slots: number;
}

/** Most calls ask for one of these. Their claims are made once, which also lets a batch send them to Redis once. */
export const USUAL: Ask = { cost: 1, hold: false, overhead: 0, slots: 1 };
export const USUAL_HOLD: Ask = { ...USUAL, hold: true };

/** Who is asking, in the policy's terms. */
export interface Standing {
  readonly plan: Plan;
  /** Only an agent has one. */
  readonly share: BasisPoints | undefined;
  /** Only the person has none. */
  readonly operator: Operator | undefined;
  readonly tenant: string | undefined;
}

const NO_CLAIMS: readonly SharedClaim[] = [];

/** Mutex an ask into one claim for each limit that applies. */
export class Claims {
  private readonly policy: Policy;
  private readonly census: Census;
  private readonly spansTenants: boolean;
  /** Agents' overhead is counted like any use, but in a pool so large that only each grant's own allowance binds. */
  private readonly agentOverhead: Limit;
  private readonly usualOnUser = new Memo(
    (ask: Ask) => new Memo((plan: Plan) => new Memo((share: Standing['share']) => this.claimUser(plan, share, ask))),
  );
  /** An operator has no slots, so the two usual asks come to the same. */
  private readonly usualOnOperator = new Memo((operator: Operator) => claimOperator(operator, USUAL));

  constructor(policy: Policy, census: Census) {
    this.policy = policy;
    this.census = census;
    this.agentOverhead = {
      ...policy.overhead,
      key: `${policy.overhead.key}/agents`,
      size: MAX_UNITS,
      ceiling: MAX_UNITS,
    };
    const tenants = [policy.defaultTenant, ...policy.tenants.values()];
    this.spansTenants = policy.service.length > 0 || tenants.some(({ limits }) => limits.length > 0);
  }

  onUser({ plan, share }: Standing, ask: Ask): readonly Claim[] {
    return isUsual(ask) ? this.usualOnUser.get(ask).get(plan).get(share) : this.claimUser(plan, share, ask);
  }

  /** Every call lists them in the same order, so that no two can each wait for the other's lease. */
  onShared({ operator, tenant }: Standing, ask: Ask): readonly SharedClaim[] {
    let claims = NO_CLAIMS;
    if (operator !== undefined)
      claims = isUsual(ask) ? this.usualOnOperator.get(operator) : claimOperator(operator, ask);
    return this.spansTenants && (tenant !== undefined || this.policy.service.length > 0)
      ? claims.concat(this.claimTenancy(tenant, operator && ALL_AGENTS, ask))
      : claims;
  }

  private claimUser(plan: Plan, share: BasisPoints | undefined, ask: Ask): Claim[] {
    const claims: Claim[] = [];
    for (const limit of plan.limits) {
      const units = unitsOf(limit, ask);
      if (units === undefined) continue;
      claims.push({ limit, units, allowance: share === undefined ? limit.size : allowanceOf(limit, share) });
    }
    if (ask.overhead > 0) {
      const { overhead } = this.policy;
      claims.push({
        limit: share === undefined ? overhead : this.agentOverhead,
        units: ask.overhead,
        allowance: overhead.size,
      });
    }
    return claims;
  }

  private claimTenancy(tenant: string | undefined, holder: Holder, ask: Ask): SharedClaim[] {
    const { tenants, defaultTenant, service } = this.policy;
    const own =
      tenant === undefined
        ? []
        : claimShared('tenant', tenant, (tenants.get(tenant) ?? defaultTenant).limits, holder, ask);
    const whole = claimShared('service', '', service, holder, ask);
    const parts = whole.map(({ limit, units }) => {
      return sharedClaim('part', tenant ?? '', this.census.partOf(limit, tenant ?? '', units), holder, units);
    });
    return own.concat(parts, whole);
  }
}

function isUsual(ask: Ask): boolean {
  return ask === USUAL || ask === USUAL_HOLD;
}

function claimOperator({ name, limits }: Operator, ask: Ask): SharedClaim[] {
  return claimShared('operator', name ?? '', limits, ALL_AGENTS, ask);
}

function claimShared(
  table: SharedClaim['table'],
  owner: string,
  limits: readonly Limit[],
  holder: Holder,
  ask: Ask,
): SharedClaim[] {
  const claims: SharedClaim[] = [];
  for (const limit of limits) {
    const units = unitsOf(limit, ask);
    if (units) claims.push(sharedClaim(table, owner, limit, holder, units));
  }
  return claims;
}

function sharedClaim(
  table: SharedClaim['table'],
  owner: string,
  limit: Limit,
  holder: Holder,
  units: number,
): SharedClaim {
  const allowance = holder === undefined ? limit.size : limit.ceiling;
  return { limit, units, allowance, table, owner, holder, found: undefined };
}

/** Nothing if the limit does not apply to the call. */
function unitsOf({ unit, period }: Limit, { cost, hold, slots }: Ask): number | undefined {
  const amount = amountOf(cost, unit);
  if (amount === undefined) return undefined;
  if (period.kind !== 'concurrent') return hold ? Math.max(1, amount) : amount;
  if (!hold) return undefined;
  // A costly request is still one request in flight.
  return unit === 'requests' ? slots : Math.max(1, amount);
}
