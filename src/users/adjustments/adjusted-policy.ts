import { Memo } from '../../engine/memo.ts';
import type { Limit } from '../../model/limit.ts';
import type { Block, Override } from '../../policy/adjustment.ts';
import {
  type AgentCaller,
  accountOfCaller,
  clientOfMachine,
  type KnownCaller,
  type User,
} from '../../policy/caller.ts';
import { type Operator, type Plan, type Policy, type Tenant, tenantOf } from '../../policy/policy.ts';
import type { StoredTopUp } from '../../settings/adjustments/store.ts';
import type { CachedGrant } from '../../settings/cached-account.ts';
import type { AdjustmentsInForce, TargetAdjustments } from './in-force.ts';
import { type LimitOwner, overridden, raised, topUpEnd } from './limits.ts';

/** A plan, a tenant or an operator with its adjustments applied. */
export interface Adjusted<Owner extends LimitOwner> {
  readonly owner: Owner;
  readonly override: Override | undefined;
  readonly topUps: readonly StoredTopUp[];
  /** What those add to each of the owner's limits, in order. */
  readonly toppedUp: readonly number[];
}

/** What a plan, a tenant or an operator is adjusted by. */
interface Inputs<Owner extends LimitOwner> {
  readonly base: Owner;
  readonly own: TargetAdjustments | undefined;
  /** For a user in a tenant: their override with no tenant, which gives way to one in `own`. */
  readonly inherited: Override | undefined;
  readonly renewsOn: number | undefined;
}

/** It holds between two times, at which an override or a top-up ends. */
interface Cached<Owner extends LimitOwner> extends Inputs<Owner>, Adjusted<Owner> {
  readonly from: number;
  readonly until: number;
}

/** A user's calls may differ in their plan or `renewsOn`, so a few results are cached for each. */
const CACHED_PER_TARGET = 4;

/** A policy, as overrides, top-ups and blocks change it for each caller. */
export class AdjustedPolicy {
  private readonly policy: Policy;
  private readonly inForce: AdjustmentsInForce;
  private readonly now: () => number;
  private readonly cache = new WeakMap<TargetAdjustments | Override, readonly Cached<LimitOwner>[]>();
  /** By the limits in JSON. Targets with the same limits share one owner, and so what is compiled for it. */
  private readonly owners = new Memo(
    (base: LimitOwner) => new Memo((limits: string): LimitOwner => ({ ...base, limits: JSON.parse(limits) })),
  );

  constructor(policy: Policy, inForce: AdjustmentsInForce, now: () => number) {
    this.policy = policy;
    this.inForce = inForce;
    this.now = now;
  }

  /** False if no adjustment can apply to this caller. */
  concernsUser(caller: KnownCaller): boolean {
    const { inForce } = this;
    if (caller.machine) return !inForce.isEmpty;
    return (inForce.users.get(caller.user) ?? inForce.tenants.get(caller.tenant)) !== undefined;
  }

  /** The same for an agent. Usually none applies, so its grant remembers that. */
  concernsAgent(caller: AgentCaller, grant: CachedGrant, operator: Operator): boolean {
    const { inForce } = this;
    if (grant.unadjustedIn !== inForce.version) {
      if (this.concernsUser(caller) || inForce.clients.get(caller.agent)) return true;
      grant.unadjustedIn = inForce.version;
    }
    // These may differ between one grant's calls.
    const operatorName = operator.name ?? caller.operator ?? undefined;
    return (inForce.operators.get(operatorName) ?? inForce.clients.get(caller.client)) !== undefined;
  }

  /** The block that refuses this caller, if any. Of several, the one of the user or tenant, which no other agent escapes. */
  blockOf(caller: KnownCaller, operator: Operator | undefined): Block | undefined {
    const block = this.blockOfUser(accountOfCaller(caller));
    if (block !== undefined || caller.person) return block;
    const id = caller.agent ?? clientOfMachine(caller);
    return (
      this.blockOfClient(id, operator?.name ?? caller.operator ?? undefined) ??
      this.inForce.clients.get(caller.client)?.block
    );
  }

  blockOfUser({ user, tenant }: User): Block | undefined {
    const byTenant = this.inForce.users.get(user);
    return byTenant?.get(undefined)?.block ?? byTenant?.get(tenant)?.block ?? this.inForce.tenants.get(tenant)?.block;
  }

  blockOfClient(client: string, operator: string | undefined): Block | undefined {
    return this.inForce.clients.get(client)?.block ?? this.inForce.operators.get(operator)?.block;
  }

  /** The plan of a user whose call names `named`. */
  planOf(user: User, named: Plan): Plan {
    return this.adjustUser(user, named)?.owner ?? named;
  }

  /** The tenant's limits, if they are not the policy's own. */
  tenantIfAdjusted(name: string | undefined): Tenant | undefined {
    const own = this.inForce.tenants.get(name);
    return own && this.adjust(tenantOf(this.policy, name as string), own).owner;
  }

  tenantOf(name: string): Tenant {
    return this.tenantIfAdjusted(name) ?? tenantOf(this.policy, name);
  }

  operatorOf(base: Operator): Operator {
    const own = this.inForce.operators.get(base.name);
    return own === undefined ? base : this.adjust(base, own).owner;
  }

  /** Like `planOf`, with the adjustments that apply. Nothing if there are none. */
  adjustUser(caller: User, named: Plan): Adjusted<Plan> | undefined {
    const { user, tenant, renewsOn } = accountOfCaller(caller);
    const byTenant = this.inForce.users.get(user);
    const ofTenant = this.inForce.tenants.get(tenant)?.override;
    if (byTenant === undefined && ofTenant === undefined) return undefined;
    const own = byTenant?.get(tenant);
    // Top-ups are not inherited. The user has a budget in each tenant, and would get what they paid for in all of them.
    const inherited = tenant === undefined ? undefined : byTenant?.get(undefined)?.override;
    const tenantPlan = ofTenant && isRunning(ofTenant, this.now()) ? this.planNamedBy(ofTenant) : undefined;
    const adjusted = (own ?? inherited) && this.adjust(tenantPlan ?? named, own, inherited, renewsOn);
    if (tenantPlan === undefined || adjusted?.override) return adjusted;
    return { owner: tenantPlan, topUps: [], toppedUp: [], ...adjusted, override: ofTenant };
  }

  /** A plan that the policy no longer has is ignored, so that the user falls back to the plan that they call under. */
  private planNamedBy({ plan }: Override): Plan | undefined {
    return plan === undefined ? undefined : this.policy.plans.get(plan);
  }

  /** There must be `own` or `inherited`. */
  private adjust<Owner extends LimitOwner>(
    base: Owner,
    own: TargetAdjustments | undefined,
    inherited?: Override,
    renewsOn?: number,
  ): Adjusted<Owner> {
    const now = this.now();
    const key = own ?? (inherited as Override);
    const known = (this.cache.get(key) ?? []) as readonly Cached<Owner>[];
    for (const cached of known) {
      const hasSameInputs = cached.base === base && cached.inherited === inherited && cached.renewsOn === renewsOn;
      if (hasSameInputs && cached.from <= now && now < cached.until) return cached;
    }
    const cached = this.apply({ base, own, inherited, renewsOn }, now);
    this.cache.set(key, [cached, ...known.slice(0, CACHED_PER_TARGET - 1)]);
    return cached;
  }

  private apply<Owner extends LimitOwner>(inputs: Inputs<Owner>, now: number): Cached<Owner> {
    const { own, inherited, renewsOn } = inputs;
    let [from, until] = [-Infinity, Infinity];
    const lasts = (end = Infinity): boolean => {
      if (now < end) until = Math.min(until, end);
      else from = Math.max(from, end);
      return now < end;
    };
    const override = [own?.override, inherited].find((one) => one && lasts(one.until));
    // A tenant's plan is for its users, and leaves the tenant's own limits alone.
    const plan = override && 'user' in override.target ? this.planNamedBy(override) : undefined;
    const base: LimitOwner = plan ?? inputs.base;
    const topUps = new Set<StoredTopUp>();
    const toppedUp: number[] = [];
    const limits = overridden(base, override?.limits).map((limit): Limit => {
      const adding = (own?.topUps ?? []).filter((topUp) => lasts(topUpEnd(topUp, limit, renewsOn)));
      const amount = adding.reduce((sum, { amounts }) => sum + (amounts[limit.unit] as number), 0);
      for (const topUp of adding) topUps.add(topUp);
      toppedUp.push(amount);
      return amount === 0 ? limit : raised(limit, amount, base.reserve);
    });
    const owner = this.owners.get(base).get(JSON.stringify(limits)) as Owner;
    return { ...inputs, owner, override, topUps: [...topUps], toppedUp, from, until };
  }
}

function isRunning({ until = Infinity }: Override, now: number): boolean {
  return now < until;
}
