// Works out which limits a caller is subject to, from the policy, the adjustments and the user's choices. Each caller's
// record keeps the result, so that only its first call after a change pays for this.

import type { SharedLimit } from '../counters/counters.ts';
import { sharedLimit, tallyOf } from '../counters/shared-limit.ts';
import type { Refused } from '../model/decision.ts';
import { allowanceOf, type BasisPoints, type Limit, MAX_UNITS, OVERHEAD_UNIT, reservedKeyOf } from '../model/limit.ts';
import { LimitSet } from '../model/limit-set.ts';
import { ALL_AGENTS } from '../model/owner-state.ts';
import type { Span } from '../model/period.ts';
import type { AgentCaller, Caller } from '../policy/caller.ts';
import { operatorOfCaller } from '../policy/delegation.ts';
import { SLOT_MS } from '../policy/limits.ts';
import { type Operator, type Plan, type Policy, planOf, tenantOf } from '../policy/policy.ts';
import type { Adjusted, AdjustedPolicy } from './adjustments/adjusted-policy.ts';
import type { TopUps } from './adjustments/credit.ts';
import type { LimitOwner } from './adjustments/limits.ts';
import { refusalOfGrant, refusalOfUser } from './caller-checks.ts';
import { type GrantState, shareOf } from './choices.ts';

/** Past so many kinds of caller, the cache of them begins again. */
const MAX_KINDS = 10_000;

/** An unknown caller spends no operator's quota, but neither does it get the reserve that is kept for people. */
const NO_OPERATOR: Operator = { name: undefined, displayName: undefined, denied: false, limits: [], maxShare: 0 };

/** The fields of a caller that may differ from one of its calls to the next. */
export type CallerFields = Pick<AgentCaller, 'plan' | 'operator' | 'client' | 'renewsOn' | 'actors'>;

/** Stands for any `actors`, and equals no caller's. So each delegated call is compiled anew, and sees its actors' pauses. */
const DELEGATED: readonly string[] = [];

/** What a caller's limits are compiled from. Callers for whom all of this is equal share one `CompiledLimits`. */
interface Inputs {
  readonly fields: CallerFields;
  /** Set if an override applies only during this time. */
  readonly span: Span | undefined;
  /** What all of its calls get, whatever they have used: a pause, a wait for approval or a denial. */
  readonly refusal: Refused | undefined;
  /** An unknown caller has none, unless the policy has `anonymous`. */
  readonly plan: Plan | undefined;
  /** Only an agent has a share. */
  readonly share: BasisPoints | undefined;
  /** Only the person has no operator. */
  readonly operator: Operator | undefined;
  /** Only if the tenant has limits. */
  readonly tenant: { readonly name: string; readonly limits: readonly Limit[] } | undefined;
  readonly credit: readonly CreditOwner[];
}

/** The caller's user, operator or tenant, if that has top-ups. */
export interface CreditOwner extends LimitOwner {
  readonly table: 'user' | 'operator' | 'tenant';
  /** The user is named by each call. */
  readonly owner: string | undefined;
  readonly topUps: TopUps;
}

export class CompiledLimits {
  readonly policy: Policy;
  readonly fields: CallerFields;
  readonly span: Span | undefined;
  readonly refusal: Refused | undefined;
  readonly plan: Plan | undefined;
  readonly share: BasisPoints | undefined;
  /** The name of its verified operator. */
  readonly operator: string | undefined;
  /** Those that are counted in the user's own state: the plan's limits, and then a tally for each shared limit. */
  readonly own: LimitSet;
  /** The operator's limits and the tenant's. */
  readonly shared: readonly SharedLimit[];
  readonly service: readonly SharedLimit[];
  /** Whether running calls may have reserved some of a limit in `shared` or `service`. */
  readonly hasSharedReservations: boolean;
  /** The limits here leave credit out. See `raisedTo`. */
  readonly credit: readonly CreditOwner[];
  private readonly inputs: Inputs;
  private readonly variants = new Map<string, LimitSet>();
  private raised: { readonly sizes: string; readonly compiled: CompiledLimits } | undefined = undefined;

  constructor(policy: Policy, inputs: Inputs) {
    const { fields, span, refusal, plan, share, operator, tenant, credit } = inputs;
    this.inputs = inputs;
    this.credit = credit;
    this.policy = policy;
    this.fields = fields;
    this.span = span;
    this.refusal = refusal;
    this.plan = plan;
    this.share = share;
    this.operator = operator?.name;

    const holder = operator === undefined ? undefined : ALL_AGENTS;
    const name = operator?.name ?? '';
    this.shared = [
      ...(operator?.limits.map((limit) => sharedLimit('operator', name, holder, limit)) ?? []),
      ...(tenant?.limits.map((limit) => sharedLimit('tenant', tenant.name, holder, limit)) ?? []),
    ];
    this.service = policy.service.map((limit) => sharedLimit('service', '', holder, limit));
    this.hasSharedReservations = [...this.shared, ...this.service].some((limit) => limit.takesReservations);
    // People leave no headroom, so their use needs no tally.
    const tallies = operator === undefined ? [] : [...this.shared, ...this.service].map(tallyOf);
    this.own = new LimitSet([...(plan?.limits ?? []), ...tallies], (limit) => {
      if (limit.unit === OVERHEAD_UNIT) return policy.overhead.size;
      return share === undefined ? limit.size : allowanceOf(limit, share);
    });
  }

  /** The same, with other limits for each of the owners in `credit`. */
  raisedTo(owners: readonly Pick<CreditOwner, 'table' | 'limits'>[]): CompiledLimits {
    const sizes = String(owners.map(({ limits }) => limits.map(({ size }) => size)));
    if (this.raised?.sizes === sizes) return this.raised.compiled;
    const raise = <Owner extends LimitOwner>(owner: Owner | undefined, table: string): Owner | undefined =>
      owner && { ...owner, limits: owners.find((one) => one.table === table)?.limits ?? owner.limits };
    const { plan, operator, tenant } = this.inputs;
    const raised = {
      plan: raise(plan, 'user'),
      operator: raise(operator, 'operator'),
      tenant: raise(tenant, 'tenant'),
    };
    this.raised = { sizes, compiled: new CompiledLimits(this.policy, { ...this.inputs, ...raised, credit: [] }) };
    return this.raised.compiled;
  }

  /** The caller's allowance under the limit whose reservations are counted under `key`. */
  allowanceReservedUnder(key: string): number {
    const limit = this.own.limits.find((own) => key.startsWith(own.key) && reservedKeyOf(own.key) === key) as Limit;
    if (limit.tallyOf) return Infinity;
    return this.share === undefined ? limit.size : allowanceOf(limit, this.share);
  }

  /** `own` for a call that also meets the overhead limit, or reserves in these units. */
  ownWith(hasOverhead: boolean, reserved: readonly string[]): LimitSet {
    const key = `${hasOverhead} ${reserved}`;
    let set = this.variants.get(key);
    if (set === undefined) {
      const { overhead } = this.policy;
      // Agents' overhead is counted like any use, but under a limit so large that only each grant's own allowance binds.
      const ofAgents = { ...overhead, key: `${overhead.key}/agents`, size: MAX_UNITS, ceiling: MAX_UNITS };
      const counted = hasOverhead ? [this.share === undefined ? overhead : ofAgents] : [];
      const reservable = this.own.limits.filter(
        ({ unit, period, tallyOf }) =>
          reserved.includes(unit) && (tallyOf ? period.kind === 'calendar' : period.kind !== 'concurrent'),
      );
      set = this.own.with([...counted, ...reservable.map(reservationOf)]);
      this.variants.set(key, set);
    }
    return set;
  }
}

/** The counter of what running calls have reserved under one of a user's limits. See model/reservations.ts. */
export function reservationOf(limit: Limit): Limit {
  const period = { kind: 'concurrent', perMs: SLOT_MS } as const;
  return { ...limit, key: reservedKeyOf(limit.key), period, size: 0, ceiling: 0, shadow: false };
}

/** Compiles callers' limits under one policy. */
export class Compiler {
  readonly #policy: Policy;
  readonly #adjusted: AdjustedPolicy;
  readonly #kinds = new Map<string, CompiledLimits>();

  constructor(policy: Policy, adjusted: AdjustedPolicy) {
    this.#policy = policy;
    this.#adjusted = adjusted;
  }

  /** An agent comes with its `grant` and its user's `record`. Throws if the caller names a plan that the policy lacks. */
  compile(caller: Caller, grant?: Partial<GrantState>, record?: { hasPaused(agent: string): boolean }): CompiledLimits {
    const policy = this.#policy;
    const { plan: planName, operator: operatorName, client, renewsOn, actors } = caller as CallerFields;
    const fields = { plan: planName, operator: operatorName, client, renewsOn, actors: actors && DELEGATED };
    if (caller.address !== undefined) {
      const inputs = { span: undefined, refusal: undefined, share: undefined, tenant: undefined, credit: [] };
      return this.#cached({ ...inputs, fields, plan: policy.anonymous, operator: NO_OPERATOR }, ['unknown']);
    }

    const named = planOf(policy, planName);
    const listed = caller.person ? undefined : operatorOfCaller(policy, caller);
    const ofUser = this.#adjusted.adjustUser(caller, named);
    const ofOperator = listed && this.#adjusted.adjustOperator(listed);
    const ofTenant = caller.tenant === undefined ? undefined : this.#adjusted.adjustTenant(caller.tenant);
    const adjusted = [ofUser, ofOperator, ofTenant];
    const plan = ofUser?.owner ?? named;
    const operator = ofOperator?.owner ?? listed;
    const limits = caller.tenant === undefined ? [] : (ofTenant?.owner ?? tenantOf(policy, caller.tenant)).limits;
    const pool = ofTenant?.topUps?.tenant ?? caller.tenant;
    const tenant = limits.length > 0 ? { name: pool as string, limits } : undefined;

    const block = this.#adjusted.blockOf(caller, listed);
    const isAgent = grant !== undefined && operator !== undefined;
    const paused = actors?.some((actor) => record?.hasPaused(actor)) ? { paused: true } : undefined;
    const refusal = isAgent ? refusalOfGrant(block, paused ?? grant, plan, operator) : refusalOfUser(block, operator);
    const share = isAgent ? Math.min(shareOf(grant, plan.agentShare), operator.maxShare) : undefined;

    const startsAt = Math.max(...adjusted.map((one) => one?.from ?? -Infinity));
    const endsAt = Math.min(...adjusted.map((one) => one?.until ?? Infinity));
    const span = startsAt === -Infinity && endsAt === Infinity ? undefined : { startsAt, endsAt };
    const owners = [['user'], ['operator', operator?.name], ['tenant', pool]] as const;
    const credit = owners.flatMap(([table, owner], i): CreditOwner | [] => {
      const one: Adjusted<LimitOwner> | undefined = adjusted[i];
      return one?.topUps ? { ...one.owner, table, owner, topUps: one.topUps } : [];
    });
    const kind = [plan.name, operator ? [operator.name] : 'person', share, tenant?.name, refusal, span];
    const inputs = { fields, span, refusal, plan, share, operator, tenant, credit };
    return this.#cached(inputs, [...kind, ...adjusted.map((one) => one && [one.owner.limits, one.topUps?.id])]);
  }

  /** `kind` and the caller's fields must tell these inputs from all others. */
  #cached(inputs: Inputs, kind: readonly unknown[]): CompiledLimits {
    const key = JSON.stringify([inputs.fields, kind]);
    let compiled = this.#kinds.get(key);
    if (compiled === undefined) {
      if (this.#kinds.size >= MAX_KINDS) this.#kinds.clear();
      compiled = new CompiledLimits(this.#policy, inputs);
      this.#kinds.set(key, compiled);
    }
    return compiled;
  }
}
