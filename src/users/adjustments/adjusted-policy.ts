import type { Block, Override } from '../../policy/adjustment.ts';
import { accountOfCaller, clientOfMachine, type KnownCaller, type User } from '../../policy/caller.ts';
import { chainOf, operatorOfActor } from '../../policy/delegation.ts';
import { type Operator, operatorOf, type Plan, type Policy, type Tenant, tenantOf } from '../../policy/policy.ts';
import type { Subject } from '../../policy/target.ts';
import type { TopUps } from './credit.ts';
import type { AdjustmentsInForce, TargetAdjustments } from './in-force.ts';
import { type LimitOwner, overridden } from './limits.ts';

/** A plan, a tenant or an operator with its adjustments applied. */
export interface Adjusted<Owner extends LimitOwner> {
  readonly owner: Owner;
  readonly override: Override | undefined;
  /** The owner's limits leave them out, since what they add depends on its use. See credit.ts. */
  readonly topUps: TopUps | undefined;
  /** It holds between these two times, at which an override ends. */
  readonly from: number;
  readonly until: number;
}

/** A policy, as overrides, top-ups and blocks change it for each caller. */
export class AdjustedPolicy {
  private readonly policy: Policy;
  private readonly inForce: AdjustmentsInForce;
  private readonly now: () => number;

  constructor(policy: Policy, inForce: AdjustmentsInForce, now: () => number) {
    this.policy = policy;
    this.inForce = inForce;
    this.now = now;
  }

  /** See `AdjustmentsInForce.version`. */
  get version(): number {
    return this.inForce.version;
  }

  /**
   * The block that refuses this caller, if any. Of several, it gives the user's or the tenant's, since that block stops
   * every other agent too.
   */
  blockOf(caller: KnownCaller, operator: Operator | undefined): Block | undefined {
    const block = this.blockOfUser(accountOfCaller(caller));
    if (block !== undefined || caller.person) return block;
    const id = caller.agent ?? clientOfMachine(caller);
    return (
      this.blockOfClient(id, operator?.name ?? caller.operator ?? undefined) ??
      this.inForce.clients.get(caller.client)?.block ??
      chainOf(caller)
        .map((actor) => this.blockOfClient(actor, operatorOfActor(this.policy, actor)?.name))
        .find(Boolean)
    );
  }

  blockOfUser({ user, tenant }: User): Block | undefined {
    const byTenant = this.inForce.users.get(user);
    return byTenant?.get(undefined)?.block ?? byTenant?.get(tenant)?.block ?? this.inForce.tenants.get(tenant)?.block;
  }

  blockOfClient(client: string, operator: string | undefined): Block | undefined {
    return this.inForce.clients.get(client)?.block ?? this.inForce.operators.get(operator)?.block;
  }

  /** An agent with no `operator` has the one that the policy lists it under. */
  blockOfSubject({ user, tenant, agent, operator }: Subject): Block | undefined {
    if (user !== undefined) return this.blockOfUser({ user, tenant });
    if (agent !== undefined) return this.blockOfClient(agent, operatorOf(this.policy, agent, operator).name);
    return (this.inForce.tenants.get(tenant) ?? this.inForce.operators.get(operator))?.block;
  }

  /** The plan of a user whose call names `named`. */
  planOf(user: User, named: Plan): Plan {
    return this.adjustUser(user, named)?.owner ?? named;
  }

  tenantOf(name: string): Tenant {
    return this.adjustTenant(name)?.owner ?? tenantOf(this.policy, name);
  }

  operatorOf(base: Operator): Operator {
    return this.adjustOperator(base)?.owner ?? base;
  }

  // Each of these three gives nothing if no adjustment applies.

  adjustTenant(name: string): Adjusted<Tenant> | undefined {
    const own = this.inForce.tenants.get(name);
    return own && this.adjust(tenantOf(this.policy, name), own, [own.override]);
  }

  adjustOperator(base: Operator): Adjusted<Operator> | undefined {
    const own = this.inForce.operators.get(base.name);
    return own && this.adjust(base, own, [own.override]);
  }

  adjustUser(caller: User, named: Plan): Adjusted<Plan> | undefined {
    const { user, tenant } = accountOfCaller(caller);
    const byTenant = this.inForce.users.get(user);
    const ofTenant = this.inForce.tenants.get(tenant)?.override;
    const tenantPlan = this.planNamedBy(ofTenant);
    const own = byTenant?.get(tenant);
    // Top-ups are not inherited. The user has a budget in each tenant, and would get what they paid for in all of them.
    const inherited = tenant === undefined ? undefined : byTenant?.get(undefined)?.override;
    if (own === undefined && inherited === undefined && tenantPlan === undefined) return undefined;

    const { until = Infinity } = ofTenant ?? {};
    const isOnTenantPlan = tenantPlan !== undefined && this.now() < until;
    const adjusted = this.adjust(isOnTenantPlan ? tenantPlan : named, own, [own?.override, inherited]);
    if (isOnTenantPlan)
      return { ...adjusted, override: adjusted.override ?? ofTenant, until: Math.min(adjusted.until, until) };
    return tenantPlan === undefined ? adjusted : { ...adjusted, from: Math.max(adjusted.from, until) };
  }

  /** A plan that the policy no longer has is ignored, so that the user falls back to the plan that they call under. */
  private planNamedBy(override: Override | undefined): Plan | undefined {
    return override?.plan === undefined ? undefined : this.policy.plans.get(override.plan);
  }

  /** Applies the first of `overrides` that has not ended. */
  private adjust<Owner extends LimitOwner>(
    named: Owner,
    own: TargetAdjustments | undefined,
    overrides: readonly (Override | undefined)[],
  ): Adjusted<Owner> {
    const now = this.now();
    let [from, until] = [-Infinity, Infinity];
    const lasts = (end = Infinity): boolean => {
      if (now < end) until = Math.min(until, end);
      else from = Math.max(from, end);
      return now < end;
    };

    const override = overrides.find((one) => one && lasts(one.until));
    const plan = this.planNamedBy(override);
    // Only the tenant's own override picks the plan of its pool, so the pool has one size whoever calls.
    const base: Owner = { ...named, ...(override && 'user' in override.target ? plan : plan?.tenant) };
    return { owner: { ...base, limits: overridden(base, override) }, override, topUps: own?.topUps, from, until };
  }
}
