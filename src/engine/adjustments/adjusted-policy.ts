import type { Limit } from '../../model/limit.ts';
import type { Block, Override } from '../../policy/adjustment.ts';
import { accountOfCaller, clientOfMachine, type KnownCaller, type User } from '../../policy/caller.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import type { Operator, Plan, Policy, Tenant } from '../../policy/policy.ts';
import type { AdjustmentsInForce, TargetAdjustments } from '../../settings/adjustments/in-force.ts';
import type { StoredTopUp } from '../../settings/adjustments/store.ts';
import { Memo } from '../memo.ts';
import { type LimitOwner, overridden, raised, topUpEnd } from './limits.ts';

/** A plan, a tenant or an operator with its adjustments applied. */
export interface Adjusted<Owner extends LimitOwner> {
  readonly owner: Owner;
  readonly override: Override | undefined;
  readonly topUps: readonly StoredTopUp[];
  /** What those add to each of the owner's limits, in order. */
  readonly toppedUp: readonly number[];
}

/** What was worked out from some inputs. It holds between two times, at which an override or a top-up ends. */
interface Cached<Owner extends LimitOwner> extends Adjusted<Owner> {
  readonly base: Owner;
  readonly inherited: TargetAdjustments | undefined;
  readonly renewsOn: number | undefined;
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
  private readonly cache = new WeakMap<TargetAdjustments, readonly Cached<LimitOwner>[]>();
  /** By the limits in JSON. Targets with the same limits share one owner, and so what is compiled for it. */
  private readonly owners = new Memo(
    (base: LimitOwner) => new Memo((limits: string): LimitOwner => ({ ...base, limits: JSON.parse(limits) })),
  );

  constructor(policy: Policy, inForce: AdjustmentsInForce, now: () => number) {
    this.policy = policy;
    this.inForce = inForce;
    this.now = now;
  }

  /** The block that refuses this caller, if any. Of several, the one of the user or tenant, which no other agent escapes. */
  blockOf(caller: KnownCaller, operator: Operator | undefined): Block | undefined {
    if (this.inForce.isEmpty) return undefined;
    const block = this.blockOfUser(accountOfCaller(caller));
    if (block !== undefined || caller.person) return block;
    const id = caller.agent ?? clientOfMachine(caller);
    return (
      this.blockOfClient(id, operator?.name ?? caller.operator ?? undefined) ??
      this.inForce.of('agent', caller.client)?.block
    );
  }

  blockOfUser({ user: id, tenant }: User): Block | undefined {
    const user = canonicalUserId(id);
    const block = this.inForce.ofUser(user, undefined)?.block;
    if (block !== undefined || tenant === undefined) return block;
    return this.inForce.ofUser(user, tenant)?.block ?? this.inForce.of('tenant', tenant)?.block;
  }

  blockOfClient(client: string, operator: string | undefined): Block | undefined {
    return this.inForce.of('agent', client)?.block ?? this.inForce.of('operator', operator)?.block;
  }

  /** The plan of a user whose call names `named`. */
  planOf(user: User, named: Plan): Plan {
    return this.inForce.isEmpty ? named : (this.adjustUser(user, named)?.owner ?? named);
  }

  /** The tenant's limits, if they are not the policy's own. */
  tenantIfAdjusted(name: string | undefined): Tenant | undefined {
    if (this.inForce.isEmpty) return undefined;
    const own = this.inForce.of('tenant', name);
    return own && this.adjust(this.policy.tenants.get(name as string) ?? this.policy.defaultTenant, own).owner;
  }

  tenantOf(name: string): Tenant {
    return this.tenantIfAdjusted(name) ?? this.policy.tenants.get(name) ?? this.policy.defaultTenant;
  }

  operatorOf(base: Operator): Operator {
    if (this.inForce.isEmpty) return base;
    const own = this.inForce.of('operator', base.name);
    return own === undefined ? base : this.adjust(base, own).owner;
  }

  /** Like `planOf`, with the adjustments that apply. Nothing if there are none. */
  adjustUser(caller: User, named: Plan): Adjusted<Plan> | undefined {
    const { user: id, tenant, renewsOn } = accountOfCaller(caller);
    const user = canonicalUserId(id);
    const everywhere = this.inForce.ofUser(user, undefined);
    const inTenant = tenant === undefined ? undefined : this.inForce.ofUser(user, tenant);
    const own = inTenant ?? everywhere;
    const ofTenant = this.inForce.of('tenant', tenant)?.override;
    const tenantPlan = ofTenant && isRunning(ofTenant, this.now()) ? this.planNamedBy(ofTenant) : undefined;
    const adjusted = own && this.adjust(tenantPlan ?? named, own, inTenant && everywhere, renewsOn);
    if (tenantPlan === undefined || adjusted?.override) return adjusted;
    return { owner: tenantPlan, topUps: [], toppedUp: [], ...adjusted, override: ofTenant };
  }

  /** A plan that the policy no longer has is ignored, so that the user falls back to the plan that they call under. */
  private planNamedBy({ plan }: Override): Plan | undefined {
    return plan === undefined ? undefined : this.policy.plans.get(plan);
  }

  /** `inherited` are a user's adjustments with no tenant. Their override gives way to that of `own`, and top-ups add up. */
  private adjust<Owner extends LimitOwner>(
    base: Owner,
    own: TargetAdjustments,
    inherited?: TargetAdjustments,
    renewsOn?: number,
  ): Adjusted<Owner> {
    const now = this.now();
    const known = (this.cache.get(own) ?? []) as readonly Cached<Owner>[];
    for (const cached of known) {
      const hasSameInputs = cached.base === base && cached.inherited === inherited && cached.renewsOn === renewsOn;
      if (hasSameInputs && cached.from <= now && now < cached.until) return cached;
    }
    const cached = { base, inherited, renewsOn, ...this.apply(base, [own, inherited], renewsOn, now) };
    this.cache.set(own, [cached, ...known.slice(0, CACHED_PER_TARGET - 1)]);
    return cached;
  }

  private apply<Owner extends LimitOwner>(
    named: Owner,
    sources: readonly (TargetAdjustments | undefined)[],
    renewsOn: number | undefined,
    now: number,
  ): Omit<Cached<Owner>, 'base' | 'inherited' | 'renewsOn'> {
    let [from, until] = [-Infinity, Infinity];
    const lasts = (end = Infinity): boolean => {
      if (now < end) until = Math.min(until, end);
      else from = Math.max(from, end);
      return now < end;
    };
    const override = sources.find((source) => source?.override && lasts(source.override.until))?.override;
    // A tenant's plan is for its users, and leaves the tenant's own limits alone.
    const plan = override && 'user' in override.target ? this.planNamedBy(override) : undefined;
    const base: LimitOwner = plan ?? named;
    const allTopUps = sources.flatMap((source) => source?.topUps ?? []);
    const topUps = new Set<StoredTopUp>();
    const toppedUp: number[] = [];
    const limits = overridden(base, override?.limits).map((limit): Limit => {
      const adding = allTopUps.filter((topUp) => lasts(topUpEnd(topUp, limit, renewsOn)));
      const amount = adding.reduce((sum, { amounts }) => sum + (amounts[limit.unit] as number), 0);
      for (const topUp of adding) topUps.add(topUp);
      toppedUp.push(amount);
      return amount === 0 ? limit : raised(limit, amount, base.reserve);
    });
    const owner = this.owners.get(base).get(JSON.stringify(limits)) as Owner;
    return { owner, override, topUps: [...topUps], toppedUp, from, until };
  }
}

function isRunning({ until = Infinity }: Override, now: number): boolean {
  return now < until;
}
