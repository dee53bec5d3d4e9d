import type { Call, StoreVerdict } from '../counters/counters.ts';
import type { Decision } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import { lengthOf } from '../model/period.ts';
import { type AgentCaller, type Caller, callerKey, checkCaller } from '../policy/caller.ts';
import { checkCost } from '../policy/cost.ts';
import { type Operator, operatorOf, type Plan, type Policy, planOf } from '../policy/policy.ts';
import type { CachedAccount, CachedGrant } from '../settings/cached-account.ts';
import type { Settings } from '../settings/settings.ts';
import { Calls, type Request, type ResolvedCaller } from './calls.ts';
import { decisionOf, inShadow, refusal, UNLIMITED } from './decision.ts';
import { blockReasonOf, nameOf, refusalWithoutGrant, shareOf } from './grants.ts';
import { Hold, type HoldContext } from './hold.ts';
import { checkUpTo } from './reserving.ts';
import { UnservedCallers } from './unserved.ts';

/** What outlasts a change of policy. */
export interface Parts extends Omit<HoldContext, 'units' | 'unserved'> {
  readonly settings: Settings;
  readonly now: () => number;
}

type Decided = Decision | Promise<Decision>;

/** An unknown caller spends no operator's quota, but neither does it get the reserve that is kept for people. */
const NO_OPERATOR: Operator = { name: undefined, displayName: undefined, denied: false, limits: [], maxShare: 0 };

/**
 * The way of one call: from the policy and the user's settings to a call for the counter store, and from the store's
 * verdict to a decision. Each step waits only if it must, since a promise costs about as much as the step.
 */
export class Decider {
  readonly policy: Policy;
  readonly holdContext: HoldContext;
  private readonly parts: Parts;
  private readonly calls: Calls;
  private readonly hasShadow: boolean;

  constructor(policy: Policy, parts: Parts) {
    this.policy = policy;
    this.parts = parts;
    this.hasShadow = policy.shadow || policy.limits.some(({ shadow }) => shadow);
    const unserved = new UnservedCallers(lengthOf(policy.overhead.period), parts.now);
    this.calls = new Calls(policy, parts.tenantShares, unserved);
    this.holdContext = { ...parts, units: policy.units, unserved };
  }

  decide(caller: Caller, request: Request): Decided {
    checkCaller(caller);
    checkCost(request.cost, this.policy.units);
    if (request.upTo !== undefined) checkUpTo(request.upTo, request.cost, this.policy.units);
    if (caller.agent === undefined) return this.decideWithoutSettings(caller, request);
    const plan = planOf(this.policy, caller.plan);
    const account = this.parts.settings.visit(caller);
    if (account instanceof Promise) return this.awaitSettings(account, caller, plan, request);
    return this.decideForAgent(account, caller, plan, request);
  }

  /** Only agents have settings, so no other caller ever waits for them. */
  private decideWithoutSettings(caller: Exclude<Caller, AgentCaller>, request: Request): Decided {
    const { policy } = this;
    const operator = caller.machine ? operatorOf(policy, caller.user, caller.operator) : undefined;
    if (operator?.denied) return this.finish(refusal('denied', 'operator'), caller, request);
    const isAnonymous = caller.address !== undefined;
    const plan = isAnonymous ? policy.anonymous : planOf(policy, caller.plan);
    if (plan === undefined) return this.finish(UNLIMITED, caller, request);
    const resolved: ResolvedCaller = {
      user: callerKey(caller),
      holder: undefined,
      plan,
      share: undefined,
      operator: isAnonymous ? NO_OPERATOR : operator,
      tenant: isAnonymous ? undefined : caller.tenant,
      renewsOn: caller.renewsOn,
    };
    return this.charge(resolved, caller, request, undefined);
  }

  /** Settings that cannot be read may hold a pause, so the agent does not pass. */
  private awaitSettings(loading: Promise<CachedAccount>, caller: AgentCaller, plan: Plan, request: Request): Decided {
    return loading.then(
      (account) => this.decideForAgent(account, caller, plan, request),
      () => this.finish(refusal('unavailable', 'grant'), caller, request),
    );
  }

  private decideForAgent(account: CachedAccount, caller: AgentCaller, plan: Plan, request: Request): Decided {
    const grant = account.find(caller.agent) ?? account.addNewGrant(caller.agent, this.parts.now());
    const operator = operatorOf(this.policy, caller.agent, caller.operator);
    if (grant === undefined) return this.finish(refusalWithoutGrant(operator), caller, request);
    if (grant.plan !== caller.plan) grant.plan = caller.plan;
    if (grant.operator !== operator.name) grant.operator = operator.name;
    if (caller.agentName !== undefined && caller.agentName !== grant.name) grant.name = nameOf(caller) ?? grant.name;

    const blocked = blockReasonOf(grant, plan, operator);
    if (blocked !== undefined) {
      return this.finish(refusal(blocked, blocked === 'denied' ? 'operator' : 'grant'), caller, request, grant);
    }
    const share = Math.min(shareOf(grant, plan), operator.maxShare);
    const { tenant, renewsOn } = caller;
    const resolved = { user: account.key, holder: holderOf(grant), plan, share, operator, tenant, renewsOn };
    return this.charge(resolved, caller, request, grant);
  }

  private charge(resolved: ResolvedCaller, caller: Caller, request: Request, grant: CachedGrant | undefined): Decided {
    const call = this.calls.callOf(resolved, request);
    const verdict = this.parts.counters.charge(call);
    if (verdict instanceof Promise) return this.awaitVerdict(verdict, call, resolved, caller, request, grant);
    return this.onVerdict(verdict, call, resolved, caller, request, grant);
  }

  /** This is apart from `charge`, where its closure would be allocated even for a verdict that is at hand. */
  private awaitVerdict(
    pending: Promise<StoreVerdict>,
    call: Call,
    resolved: ResolvedCaller,
    caller: Caller,
    request: Request,
    grant: CachedGrant | undefined,
  ): Decided {
    return pending.then((verdict) => this.onVerdict(verdict, call, resolved, caller, request, grant));
  }

  private onVerdict(
    verdict: StoreVerdict,
    call: Call,
    resolved: ResolvedCaller,
    caller: Caller,
    request: Request,
    grant?: CachedGrant,
  ): Decision {
    if (this.policy.service.length > 0) this.parts.tenantShares.observe(call, verdict);
    const decision = decisionOf(verdict);
    const { notifier } = this.parts;
    if (notifier.watchesBudgets) notifier.onVerdict(call, verdict, decision.allowed, request.isHold);
    if (
      this.hasShadow &&
      (decision.allowed || this.policy.shadow) &&
      !request.isProbe &&
      caller.address === undefined
    ) {
      const counted = this.parts.demand.count(resolved, call, verdict, this.policy.shadow);
      if (counted) return this.finish(decision, caller, request, grant, counted.call, counted.verdict);
    }
    return this.finish(decision, caller, request, grant, decision.allowed ? call : undefined, verdict);
  }

  /** Applies shadow mode, counts the call in its grant's history, and opens a hold if one was asked for. */
  private finish(
    judged: Decision,
    caller: Caller,
    request: Request,
    grant?: CachedGrant,
    charged?: Call,
    verdict?: StoreVerdict,
  ): Decision {
    const decision = this.policy.shadow ? inShadow(judged) : judged;
    if (grant !== undefined) {
      if (!decision.allowed) grant.refused++;
      else if (!request.isProbe) grant.allowed++;
    }
    if (!decision.allowed) this.parts.notifier.onRefusal(caller, decision);
    if (!request.isHold || !decision.allowed) return decision;
    return new Hold(decision, caller, request.cost, this.holdContext, charged, verdict);
  }
}
