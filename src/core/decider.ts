import type { Charge, Counters, Verdict } from '../counters/counters.ts';
import { type AgentCaller, type Caller, checkCaller, userKey } from '../policy/caller.ts';
import { type Cost, checkCost } from '../policy/cost.ts';
import { operatorOf, type Plan, type Policy, planOf } from '../policy/policy.ts';
import type { Decision } from '../quota/decision.ts';
import type { Book, GrantEntry } from '../settings/book.ts';
import type { Settings } from '../settings/settings.ts';
import { NO_CLAIMS, operatorClaims, userClaims } from './claims.ts';
import { decisionOf, refusal } from './decision.ts';
import { holderOf } from './holders.ts';

const MAX_NAME_LENGTH = 200;

/**
 * The way of one call: from the policy and the user's settings to claims, and from the store's verdict to a decision.
 * Each step waits only if it must, since a promise costs about as much as the step.
 */
export class Decider {
  readonly policy: Policy;
  private readonly counters: Counters;
  private readonly settings: Settings;
  private readonly now: () => number;

  constructor(policy: Policy, counters: Counters, settings: Settings, now: () => number) {
    this.policy = policy;
    this.counters = counters;
    this.settings = settings;
    this.now = now;
  }

  decide(caller: Caller, cost: Cost): Decision | Promise<Decision> {
    checkCaller(caller);
    if (cost !== 1) checkCost(cost, this.policy.units);
    const plan = planOf(this.policy, caller.plan);
    if (caller.person === true) {
      const claims = userClaims(plan, undefined, cost);
      return this.count(
        { user: userKey(caller), holder: undefined, claims, shared: NO_CLAIMS, bookmark: undefined },
        undefined,
      );
    }
    const book = this.settings.visit(caller);
    return book instanceof Promise ? this.once(book, caller, plan, cost) : this.forAgent(book, caller, plan, cost);
  }

  /** Settings that cannot be read may hold a pause, so the agent does not pass. */
  private once(loading: Promise<Book>, caller: AgentCaller, plan: Plan, cost: Cost): Promise<Decision> {
    return loading.then(
      (book) => this.forAgent(book, caller, plan, cost),
      () => refusal('unavailable', 'grant'),
    );
  }

  private forAgent(book: Book, caller: AgentCaller, plan: Plan, cost: Cost): Decision | Promise<Decision> {
    const grant = book.find(caller.agent) ?? book.meet(caller.agent, this.now());
    const operator = operatorOf(this.policy, caller);
    if (grant.plan !== caller.plan) grant.plan = caller.plan;
    if (grant.operator !== operator?.name) grant.operator = operator?.name;
    if (caller.agentName !== undefined && caller.agentName !== grant.name) grant.name = nameOf(caller) ?? grant.name;

    const share = grant.share ?? grant.initialShare ?? plan.agentShare;
    if (grant.paused || share === 0) {
      return tally(grant, refusal(grant.paused || grant.share === 0 ? 'paused' : 'pending', 'grant'));
    }
    const claims = userClaims(plan, share, cost);
    const shared = operatorClaims(operator, cost);
    return this.count({ user: userKey(caller), holder: holderOf(grant), claims, shared, bookmark: book }, grant);
  }

  private count(charge: Charge, grant: GrantEntry | undefined): Decision | Promise<Decision> {
    const verdict = this.counters.charge(charge);
    return verdict instanceof Promise
      ? later(verdict, charge, grant)
      : tally(grant, decisionOf(verdict, charge.claims));
  }
}

function later(verdict: Promise<Verdict>, charge: Charge, grant?: GrantEntry): Promise<Decision> {
  return verdict.then((arrived) => tally(grant, decisionOf(arrived, charge.claims)));
}

function tally(grant: GrantEntry | undefined, decision: Decision): Decision {
  if (grant === undefined) return decision;
  if (decision.allowed) grant.allowed++;
  else grant.refused++;
  return decision;
}

/** A name is the agent's own word, so a bad one is trimmed or ignored, and never fails its call. */
function nameOf({ agentName }: AgentCaller): string | undefined {
  return typeof agentName === 'string' ? agentName.slice(0, MAX_NAME_LENGTH).toWellFormed() || undefined : undefined;
}
