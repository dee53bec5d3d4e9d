import type { Call, Counters, SharedLimit } from '../counters/counters.ts';
import { allowanceOf, type BasisPoints, type Limit, MAX_UNITS, OVERHEAD_UNIT } from '../model/limit.ts';
import { LimitSet } from '../model/limit-set.ts';
import { ALL_AGENTS, type Holder } from '../model/owner-state.ts';
import { NO_ESTIMATE, NOT_COUNTED } from '../model/transaction.ts';
import { type Amounts, amountOf, type Cost } from '../policy/cost.ts';
import { type Operator, type Plan, type Policy, type Tenant, tenantOf } from '../policy/policy.ts';
import { Memo } from './memo.ts';
import { reservationsFor, reservedIn } from './reserving.ts';
import { sharedLimit, tallyOf } from './shared-limit.ts';
import type { TenantShares } from './tenant-shares.ts';
import type { UnservedCallers } from './unserved.ts';

/** What a call asks for, whoever makes it. */
export interface Request {
  readonly cost: Cost;
  /** The most that a hold may come to cost. */
  readonly upTo?: Amounts | undefined;
  /** Whether the cost is an estimate, and the call takes a slot until it is settled. */
  readonly isHold: boolean;
  /** How many messages it has that spend no quota. */
  readonly overhead: number;
  /** How many calls it runs side by side, if it is a hold. */
  readonly slots: number;
  /** The units in which a hold may report a true cost. By default, all. */
  readonly reports?: readonly string[] | undefined;
  /** Whether it continues a call that has been paid for, and so needs only its slots. */
  readonly isPaid?: boolean;
  /** Whether it only comes ahead of a call, which is then the one to count in history. */
  readonly isProbe?: true;
}

/** Who is calling, in the policy's terms. */
export interface ResolvedCaller {
  /** As `userKey` spells it. */
  readonly user: string;
  readonly holder: Holder;
  readonly plan: Plan;
  /** Only an agent has a share. */
  readonly share: BasisPoints | undefined;
  /** Only the person has no operator. */
  readonly operator: Operator | undefined;
  readonly tenant: string | undefined;
  /** The tenant's limits, if an override or a top-up has changed the policy's. */
  readonly adjustedTenant: Tenant | undefined;
  readonly renewsOn: number | undefined;
}

const NONE: readonly never[] = [];

/** The counters that a caller has in its user's state for the limits that span users. */
type Tallies = readonly Limit[];

/** Turns a caller and a request into a call for the counter store. Each kind of caller has its limits compiled once. */
export class Calls {
  private readonly policy: Policy;
  private readonly counters: Counters;
  private readonly tenantShares: TenantShares;
  private readonly unserved: UnservedCallers;
  private readonly hasTenantLimits: boolean;
  /** Agents' overhead is counted like any use, but under a limit so large that only each grant's own allowance binds. */
  private readonly agentOverhead: Limit;
  private readonly userLimits = this.memoOfUserLimits(false);
  private readonly userLimitsWithOverhead = this.memoOfUserLimits(true);
  /** By the units that a hold reserves, with commas between. */
  private readonly reserving = new Memo(
    (set: LimitSet) => new Memo((units: string) => set.with(reservationsFor(set.limits, units.split(',')))),
  );
  private readonly tallies = new Memo(
    (operator: Operator) => new Memo((tenant: Tenant | undefined) => this.compileTallies(operator, tenant)),
  );
  private readonly operatorLimits = new Memo(({ name, limits }: Operator) =>
    limits.map((limit) => sharedLimit('operator', name ?? '', ALL_AGENTS, limit)),
  );
  private readonly tenantLimits = new Memo(
    (holder: Holder) =>
      new Memo(
        (adjusted: Tenant | undefined) => new Memo((tenant: string) => this.compileTenant(tenant, adjusted, holder)),
      ),
  );
  private readonly serviceLimits = new Memo((holder: Holder) =>
    this.policy.service.map((limit) => sharedLimit('service', '', holder, limit)),
  );

  constructor(policy: Policy, counters: Counters, tenantShares: TenantShares, unserved: UnservedCallers) {
    const { overhead, defaultTenant, tenants } = policy;
    this.policy = policy;
    this.counters = counters;
    this.tenantShares = tenantShares;
    this.unserved = unserved;
    this.hasTenantLimits = [defaultTenant, ...tenants.values()].some(({ limits }) => limits.length > 0);
    this.agentOverhead = { ...overhead, key: `${overhead.key}/agents`, size: MAX_UNITS, ceiling: MAX_UNITS };
  }

  callOf(caller: ResolvedCaller, request: Request): Call {
    const { user, holder, plan, share, operator, tenant, adjustedTenant, renewsOn } = caller;
    const tallies = operator
      ? this.tallies
          .get(operator)
          .get(tenant === undefined ? tenant : (adjustedTenant ?? tenantOf(this.policy, tenant)))
      : NONE;
    const meetsFloodLimit = request.overhead > 0 || (request.isHold && this.unserved.has(caller));
    const userLimits = meetsFloodLimit ? this.userLimitsWithOverhead : this.userLimits;
    const own = userLimits.get(plan).get(tallies).get(share);
    const limits = request.upTo === undefined ? own : this.reserving.get(own).get(Object.keys(request.upTo).join());
    const units = new Array<number>(limits.limits.length);
    for (let i = 0; i < own.limits.length; i++) units[i] = unitsOf(own.limits[i] as Limit, request);
    for (let i = own.limits.length; i < units.length; i++) units[i] = reservedOf(limits.limits[i] as Limit, request);

    const shared = this.sharedLimitsOf(caller, request);
    const sharedUnits = new Array<number>(shared.length);
    for (let i = 0; i < shared.length; i++) sharedUnits[i] = unitsOf((shared[i] as SharedLimit).limit, request);
    return { user, handle: this.counters.open(user), holder, limits, units, shared, sharedUnits, tenant, renewsOn };
  }

  private sharedLimitsOf(
    { operator, tenant, adjustedTenant }: ResolvedCaller,
    request: Request,
  ): readonly SharedLimit[] {
    let shared: readonly SharedLimit[] = operator === undefined ? NONE : this.operatorLimits.get(operator);
    const holder = operator === undefined ? undefined : ALL_AGENTS;
    if (tenant !== undefined && (this.hasTenantLimits || adjustedTenant !== undefined)) {
      shared = shared.concat(this.tenantLimits.get(holder).get(adjustedTenant).get(tenant));
    }
    const { service } = this.policy;
    if (service.length === 0) return shared;
    const shares = service.map((limit) =>
      this.tenantShares.limitFor(limit, tenant ?? '', holder, unitsOf(limit, request)),
    );
    return shared.concat(shares, this.serviceLimits.get(holder));
  }

  private memoOfUserLimits(withOverhead: boolean): Memo<Plan, Memo<Tallies, Memo<BasisPoints | undefined, LimitSet>>> {
    return new Memo(
      (plan) => new Memo((tallies) => new Memo((share) => this.compileUser(plan, tallies, share, withOverhead))),
    );
  }

  private compileUser(
    { limits }: Plan,
    tallies: Tallies,
    share: BasisPoints | undefined,
    withOverhead: boolean,
  ): LimitSet {
    const { overhead } = this.policy;
    const own = withOverhead ? [...limits, share === undefined ? overhead : this.agentOverhead] : limits;
    return new LimitSet([...own, ...tallies], (limit) => {
      if (limit.unit === OVERHEAD_UNIT) return overhead.size;
      return share === undefined ? limit.size : allowanceOf(limit, share);
    });
  }

  private compileTallies({ name = '', limits }: Operator, tenant: Tenant | undefined): Tallies {
    return [
      ...limits.map((limit) => tallyOf('operator', name, limit)),
      ...(tenant?.limits ?? []).map((limit) => tallyOf('tenant', '', limit)),
      ...this.policy.service.map((limit) => tallyOf('service', '', limit)),
    ];
  }

  private compileTenant(tenant: string, adjusted: Tenant | undefined, holder: Holder): SharedLimit[] {
    return (adjusted ?? tenantOf(this.policy, tenant)).limits.map((limit) =>
      sharedLimit('tenant', tenant, holder, limit),
    );
  }
}

/** A probe is judged like the call that it comes ahead of, but leaves the reserving to that call. */
function reservedOf({ unit }: Limit, { cost, upTo = {}, isPaid, isProbe }: Request): number {
  if (isPaid) return NOT_COUNTED;
  return isProbe ? 0 : reservedIn(unit, cost, upTo);
}

function unitsOf({ unit, period }: Limit, { cost, upTo, isHold, overhead, slots, reports, isPaid }: Request): number {
  if (unit === OVERHEAD_UNIT) return overhead || NO_ESTIMATE;
  if (isPaid && period.kind !== 'concurrent') return NOT_COUNTED;
  const amount = amountOf(cost, unit);
  if (amount === undefined) {
    const isNamed =
      reports === undefined || reports.includes(unit) || (upTo !== undefined && Object.hasOwn(upTo, unit));
    const mayReport = isHold && period.kind !== 'concurrent' && isNamed;
    return mayReport ? NO_ESTIMATE : NOT_COUNTED;
  }
  // An estimate of 0 holds 1, so that it cannot skip a spent budget.
  if (period.kind !== 'concurrent') return isHold ? Math.max(1, amount) : amount;
  if (!isHold) return NOT_COUNTED;
  // A costly request is still one request in flight.
  return unit === 'requests' ? slots : Math.max(1, amount);
}
