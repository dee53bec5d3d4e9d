import type { Call, StoreVerdict } from '../counters/counters.ts';
import { countCall, subtotalFor } from '../history/reports/counting.ts';
import { HeldUse } from '../history/reports/held-use.ts';
import type { Decision } from '../model/decision.ts';
import { lengthOf } from '../model/period.ts';
import {
  type AgentCaller,
  type AnonymousCaller,
  type Caller,
  checkCaller,
  type MachineCaller,
  type PersonCaller,
} from '../policy/caller.ts';
import { checkCost } from '../policy/cost.ts';
import { type Operator, operatorOf, type Plan, type Policy, planOf } from '../policy/policy.ts';
import type { CachedAccount, CachedGrant } from '../settings/cached-account.ts';
import { AdjustedPolicy } from '../users/adjustments/adjusted-policy.ts';
import type { Settings } from '../users/settings.ts';
import { refusalOfGrant, refusalOfUser, refusalWithoutGrant, refusalWithoutSettings } from './caller-checks.ts';
import { Calls, type Request, type ResolvedCaller } from './calls.ts';
import { decisionOf, inShadow, UNLIMITED } from './decision.ts';
import { nameOf } from './grants.ts';
import { Hold, type HoldContext } from './hold.ts';
import { checkUpTo } from './reserving.ts';
import { resolveAddress, resolveAgent, resolveWithoutGrant } from './resolve.ts';
import { UnservedCallers } from './unserved.ts';

/** What outlasts a change of policy. */
export interface Parts extends Omit<HoldContext, 'units' | 'unserved'> {
  readonly settings: Settings;
  readonly now: () => number;
}

type Decided = Decision | Promise<Decision>;

/**
 * The way of one call: from the policy and the user's settings to a call for the counter store, and from the store's
 * verdict to a decision. Each step waits only if it must, since a promise costs about as much as the step.
 */
export class Decider {
  readonly policy: Policy;
  readonly adjusted: AdjustedPolicy;
  readonly holdContext: HoldContext;
  readonly calls: Calls;
  private readonly parts: Parts;
  private readonly hasShadow: boolean;

  constructor(policy: Policy, parts: Parts) {
    this.policy = policy;
    this.adjusted = new AdjustedPolicy(policy, parts.settings.adjustments.inForce, parts.now);
    this.parts = parts;
    this.hasShadow = policy.shadow || policy.limits.some(({ shadow }) => shadow);
    const unserved = new UnservedCallers(lengthOf(policy.overhead.period), parts.now);
    this.calls = new Calls(policy, parts.counters, parts.tenantShares, unserved);
    this.holdContext = { ...parts, units: policy.units, unserved };
  }

  decide(caller: Caller, request: Request): Decided {
    checkCaller(caller);
    checkCost(request.cost, this.policy.units);
    if (request.upTo !== undefined) checkUpTo(request.upTo, request.cost, this.policy.units);
    if (caller.address !== undefined) return this.decideForAddress(caller, request);
    if (caller.agent === undefined) {
      // A machine must not outrun a block that was made while this process was frozen. The person never waits.
      const overdue = caller.machine ? this.parts.settings.catchUp?.() : undefined;
      return overdue ? this.awaitPoll(overdue, caller, request) : this.decideWithoutGrant(caller, request);
    }
    const plan = planOf(this.policy, caller.plan);
    const account = this.parts.settings.visit(caller);
    if (account instanceof Promise) return this.awaitSettings(account, caller, plan, request);
    return this.decideForAgent(account, caller, plan, request);
  }

  /** Puts a pending agent on its user's list and asks for approval, as its first call would. No refusal is counted. */
  listForApproval(account: CachedAccount, caller: AgentCaller): void {
    const grant = account.find(caller.agent) ?? account.addNewGrant(caller.agent, this.parts.now());
    if (grant === undefined) return;
    noteCaller(grant, caller, operatorOf(this.policy, caller.agent, caller.operator));
    grant.hasCalled = true;
    if (grant.revoked) this.listAgain(account, grant);
    this.parts.notifier.onPending(caller);
    this.parts.flusher?.after(Promise.resolve(), caller);
  }

  private decideForAddress(caller: AnonymousCaller, request: Request): Decided {
    const plan = this.policy.anonymous;
    if (plan === undefined) return this.finish(UNLIMITED, caller, request);
    return this.charge(resolveAddress(caller, plan), caller, request, undefined);
  }

  private awaitPoll(poll: Promise<void>, caller: PersonCaller | MachineCaller, request: Request): Decided {
    return poll.then(() => this.decideWithoutGrant(caller, request));
  }

  private decideWithoutGrant(caller: PersonCaller | MachineCaller, request: Request): Decided {
    const { policy } = this;
    const adjusted = this.adjusted.concernsUser(caller) ? this.adjusted : undefined;
    const operator = caller.machine ? operatorOf(policy, caller.user, caller.operator) : undefined;
    const refused = refusalOfUser(adjusted?.blockOf(caller, operator), operator);
    if (refused !== undefined) return this.finish(refused, caller, request);
    const resolved = resolveWithoutGrant(caller, planOf(policy, caller.plan), operator, adjusted);
    return this.charge(resolved, caller, request, undefined);
  }

  private awaitSettings(loading: Promise<CachedAccount>, caller: AgentCaller, plan: Plan, request: Request): Decided {
    return loading.then(
      (account) => this.decideForAgent(account, caller, plan, request),
      () => {
        const block = this.adjusted.blockOf(caller, operatorOf(this.policy, caller.agent, caller.operator));
        return this.finish(refusalWithoutSettings(block), caller, request);
      },
    );
  }

  private decideForAgent(account: CachedAccount, caller: AgentCaller, named: Plan, request: Request): Decided {
    const grant = account.find(caller.agent) ?? account.addNewGrant(caller.agent, this.parts.now());
    const operator = operatorOf(this.policy, caller.agent, caller.operator);
    const mayBeAdjusted = grant === undefined || this.adjusted.concernsAgent(caller, grant, operator);
    const adjusted = mayBeAdjusted ? this.adjusted : undefined;
    const block = adjusted?.blockOf(caller, operator);
    if (grant === undefined) return this.finish(refusalWithoutGrant(block, operator), caller, request);
    noteCaller(grant, caller, operator);
    if (grant.revoked && block === undefined) this.listAgain(account, grant);

    const plan = adjusted?.planOf(caller, named) ?? named;
    const refused = refusalOfGrant(block, grant, plan, operator);
    if (refused !== undefined) return this.finish(refused, caller, request, grant);
    return this.charge(resolveAgent(caller, account, grant, plan, operator, adjusted), caller, request, grant);
  }

  /** A user must see every agent that calls. If this write fails, the first call after the account's next load repeats it. */
  private listAgain({ user, tenant }: CachedAccount, grant: CachedGrant): void {
    grant.revoked = false;
    const saved = this.parts.settings.change({ user, tenant }, { kind: 'return', agent: grant.agent }).catch(() => {});
    this.parts.flusher?.after(saved);
  }

  private charge(resolved: ResolvedCaller, caller: Caller, request: Request, grant: CachedGrant | undefined): Decided {
    const call = this.calls.callOf(resolved, request);
    const verdict = this.parts.counters.judge(call);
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
    const { thresholds } = this.parts.notifier;
    if (!decision.allowed) {
      if (thresholds.isOn) thresholds.afterRefusal(call, verdict);
    } else if (!request.isHold && thresholds.isOn) thresholds.afterCharge(call, verdict);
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

  /** Applies shadow mode, counts the call for reports, and opens a hold if one was asked for. */
  private finish(
    judged: Decision,
    caller: Caller,
    request: Request,
    grant?: CachedGrant,
    charged?: Call,
    verdict?: StoreVerdict,
  ): Decision {
    const decision = this.policy.shadow ? inShadow(judged) : judged;
    if (!decision.allowed) this.parts.notifier.onRefusal(caller, decision);
    const subtotal = subtotalFor(this.parts.settings.use, this.policy, caller, grant, verdict?.at ?? this.parts.now());
    countCall(subtotal, grant, decision, request);
    if (!request.isHold || !decision.allowed) return decision;
    const use = new HeldUse(subtotal, request.isPaid ? 0 : request.cost);
    return new Hold(decision, caller, request.cost, this.holdContext, use, charged, verdict);
  }
}

/** Keeps what the account page shows of an agent's latest call. */
function noteCaller(grant: CachedGrant, caller: AgentCaller, operator: Operator): void {
  if (grant.plan !== caller.plan) grant.plan = caller.plan;
  if (grant.operator !== operator.name) grant.operator = operator.name;
  if (caller.agentName !== undefined && caller.agentName !== grant.name) grant.name = nameOf(caller) ?? grant.name;
}
