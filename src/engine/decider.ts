import type { Charge, Counters, UserBookmark, Verdict } from '../counters/counters.ts';
import type { Decision } from '../model/decision.ts';
import type { Claim } from '../model/rules.ts';
import { type AgentCaller, addressKey, type Caller, checkCaller, userKey } from '../policy/caller.ts';
import { checkCost } from '../policy/cost.ts';
import { operatorOf, type Plan, type Policy, planOf } from '../policy/policy.ts';
import type { CachedAccount, CachedGrant } from '../settings/cached-account.ts';
import type { Settings } from '../settings/settings.ts';
import type { Census } from './census.ts';
import { type Ask, Claims, type Standing, USUAL } from './claims.ts';
import { decisionOf, inShadow, refusal, UNLIMITED } from './decision.ts';
import { barOf, shareOf } from './grants.ts';
import { holderOf } from './holders.ts';
import { type Estimate, type HoldContext, heldFrom } from './holds.ts';
import { type Routine, repeatRoutine } from './routine.ts';
import type { Slots } from './slots.ts';

const MAX_NAME_LENGTH = 200;

/** What outlasts a change of policy. */
export interface Parts {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly slots: Slots;
  readonly census: Census;
  readonly now: () => number;
}

type Decided = Decision | Promise<Decision>;

/**
 * The way of one call: from the policy and the user's settings to claims, and from the store's verdict to a decision.
 * Each step waits only if it must, since a promise costs about as much as the step.
 */
export class Decider {
  readonly policy: Policy;
  private readonly parts: Parts;
  private readonly claims: Claims;
  private readonly holding: HoldContext;
  private readonly keepsRoutines: boolean;
  /** The latest few for each list of claims, for grants to share. */
  private readonly routines = new WeakMap<readonly Claim[], Routine[]>();

  constructor(policy: Policy, parts: Parts) {
    this.policy = policy;
    this.parts = parts;
    this.claims = new Claims(policy, parts.census);
    this.holding = { ...parts, units: policy.units };
    this.keepsRoutines = parts.counters.admit !== undefined && !policy.shadow && policy.service.length === 0;
  }

  decide(caller: Caller, ask: Ask): Promise<Decision> {
    const { settings, counters } = this.parts;
    const repeated = ask === USUAL && this.keepsRoutines ? repeatRoutine(this, settings, counters, caller) : undefined;
    return repeated ?? Promise.resolve(this.decideAfresh(caller, ask));
  }

  private decideAfresh(caller: Caller, ask: Ask): Decided {
    checkCaller(caller);
    if (ask !== USUAL) checkCost(ask.cost, this.policy.units);
    if (caller.agent === undefined) return this.forOther(caller, ask);
    const plan = planOf(this.policy, caller.plan);
    const book = this.parts.settings.visit(caller);
    return book instanceof Promise ? this.once(book, caller, plan, ask) : this.forAgent(book, caller, plan, ask);
  }

  /** A caller that is no agent has no settings, and so never waits for them. */
  private forOther(caller: Exclude<Caller, AgentCaller>, ask: Ask): Decided {
    const { policy } = this;
    let standing: Standing;
    if (caller.address === undefined) {
      const operator = caller.machine ? operatorOf(policy, caller.user, caller.operator) : undefined;
      if (operator?.denied) return this.conclude(refusal('denied', 'operator'), ask);
      standing = { plan: planOf(policy, caller.plan), share: undefined, operator, tenant: caller.tenant };
    } else {
      if (policy.anonymous === undefined) return this.conclude(UNLIMITED, ask);
      // It spends no operator's quota, but neither does it get the reserve that is kept for people.
      standing = { plan: policy.anonymous, share: undefined, operator: NO_OPERATOR, tenant: undefined };
    }
    const user = caller.address === undefined ? userKey(caller) : addressKey(caller.address);
    return this.count({ key: user, found: undefined }, standing, ask);
  }

  /** Settings that cannot be read may hold a pause, so the agent does not pass. */
  private once(loading: Promise<CachedAccount>, caller: AgentCaller, plan: Plan, ask: Ask): Promise<Decision> {
    return loading.then(
      (book) => this.forAgent(book, caller, plan, ask),
      () => this.conclude(refusal('unavailable', 'grant'), ask),
    );
  }

  private forAgent(book: CachedAccount, caller: AgentCaller, plan: Plan, ask: Ask): Decided {
    const grant = book.find(caller.agent) ?? book.addNewcomer(caller.agent, this.parts.now());
    const operator = operatorOf(this.policy, caller.agent, caller.operator);
    grant.routine = undefined;
    if (grant.plan !== caller.plan) grant.plan = caller.plan;
    if (grant.operator !== operator.name) grant.operator = operator.name;
    if (caller.agentName !== undefined && caller.agentName !== grant.name) grant.name = nameOf(caller) ?? grant.name;

    const bar = barOf(grant, plan, operator);
    if (bar !== undefined) return this.conclude(refusal(bar, bar === 'denied' ? 'operator' : 'grant'), ask, grant);
    const share = Math.min(shareOf(grant, plan), operator.maxShare);
    const standing = { plan, share, operator, tenant: caller.tenant };
    if (ask === USUAL && this.keepsRoutines && holderOf(grant) === grant.agent)
      grant.routine = this.routineOf(caller, standing);
    return this.count(book, standing, ask, grant);
  }

  private routineOf({ plan, operator, tenant }: AgentCaller, standing: Standing): Routine | undefined {
    const claims = this.claims.onUser(standing, USUAL);
    const [claim] = claims;
    if (tenant !== undefined || claim === undefined || claims.length > 1 || claim.limit.shadow) return undefined;
    const [shared, ...more] = this.claims.onShared(standing, USUAL);
    if (more.length > 0) return undefined;
    const known = this.routines.get(claims) ?? [];
    let routine = known.find((other) => other.operator === operator && other.shared === shared);
    if (routine === undefined) {
      routine = { decider: this, plan, operator, claim, shared };
      this.routines.set(claims, [routine, ...known.slice(0, 15)]);
    }
    return routine;
  }

  private count(owner: UserBookmark, standing: Standing, ask: Ask, grant?: CachedGrant): Decided {
    const claims = this.claims.onUser(standing, ask);
    const shared = this.claims.onShared(standing, ask);
    const charge = { user: owner.key, holder: grant && holderOf(grant), claims, shared, bookmark: owner };
    const verdict = this.parts.counters.charge(charge);
    if (verdict instanceof Promise) return this.later(verdict, charge, standing, ask, grant);
    return this.hear(verdict, charge, standing, ask, grant);
  }

  private later(
    verdict: Promise<Verdict>,
    charge: Charge,
    standing: Standing,
    ask: Ask,
    grant?: CachedGrant,
  ): Promise<Decision> {
    return verdict.then((arrived) => this.hear(arrived, charge, standing, ask, grant));
  }

  private hear(verdict: Verdict, charge: Charge, standing: Standing, ask: Ask, grant?: CachedGrant): Decision {
    if (this.policy.service.length > 0) this.parts.census.note(charge, verdict);
    const decision = decisionOf(verdict, charge.claims);
    const estimate = ask.hold && decision.allowed ? this.estimateOf(charge, verdict, standing) : undefined;
    return this.conclude(decision, ask, grant, estimate);
  }

  private estimateOf(charge: Charge, verdict: Verdict, standing: Standing): Estimate {
    const claimsFor: Estimate['claimsFor'] = (cost) => {
      const ask = { ...USUAL, cost };
      return [...this.claims.onUser(standing, ask), ...this.claims.onShared(standing, ask)];
    };
    return { charge, verdict, claimsFor };
  }

  private conclude(judged: Decision, ask: Ask, grant?: CachedGrant, estimate?: Estimate): Decision {
    const decision = this.policy.shadow ? inShadow(judged) : judged;
    if (grant !== undefined) {
      if (decision.allowed) grant.allowed++;
      else grant.refused++;
    }
    return ask.hold && decision.allowed ? heldFrom(decision, estimate, this.holding) : decision;
  }
}

const NO_OPERATOR = { name: undefined, displayName: undefined, denied: false, limits: [], maxShare: 0 };

/** A name is the agent's own word, so a bad one is trimmed or ignored, and never fails its call. */
function nameOf({ agentName }: AgentCaller): string | undefined {
  return typeof agentName === 'string' ? agentName.slice(0, MAX_NAME_LENGTH).toWellFormed() || undefined : undefined;
}
