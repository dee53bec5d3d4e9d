import type { Call, SharedLimit, StoreVerdict, UserHandle } from '../counters/counters.ts';
import type { Decision, Refused } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import { isReservedKey, type Limit } from '../model/limit.ts';
import type { Holder } from '../model/owner-state.ts';
import { HOUR_MS, lengthOf } from '../model/period.ts';
import { type AgentCaller, accountOfCaller, type Caller, callerKey, checkCaller, nameOf } from '../policy/caller.ts';
import { amountsOf } from '../policy/cost.ts';
import { operatorOfCaller } from '../policy/delegation.ts';
import { type Policy, planOf } from '../policy/policy.ts';
import { AdjustedPolicy } from '../users/adjustments/adjusted-policy.ts';
import { refusalWithoutGrant, refusalWithoutSettings } from '../users/caller-checks.ts';
import type { GrantState } from '../users/choices.ts';
import { type CallerFields, type CompiledLimits, Compiler } from '../users/compiler.ts';
import type { Counts } from '../users/counts.ts';
import { type CallerRecord, GrantRecord, PASSED, UNLISTED, type UserRecord } from '../users/record.ts';
import { type Request, reservedIn, unitsOf } from './calls.ts';
import { creditOfCall, limitsWithCredit } from './credit.ts';
import { type Decided, decisionOf, inShadow, isBusy, UNLIMITED } from './decision.ts';
import { type Charged, Hold, type HoldContext } from './hold.ts';
import { noteOutcome } from './outcomes.ts';
import { judgeBesideReservations } from './shared-reservations.ts';
import { UnservedCallers } from './unserved.ts';

/** A caller with so many calls that have not been written goes ahead of any backlog. */
const CALLS_OF_A_RUNAWAY = 100;

/** What outlasts a change of policy. */
export interface Parts extends Omit<HoldContext, 'units' | 'unserved'> {
  readonly now: () => number;
}

/** A call that has reached its caller's record. */
interface Arrival {
  readonly caller: Caller;
  readonly request: Request;
  readonly record: UserRecord;
  /** An agent with no grant has none. */
  readonly entry: CallerRecord | undefined;
  /** The name of its verified operator. */
  readonly operator: string | undefined;
}

/**
 * The way of one call under one policy: find the caller's record, take its compiled limits, have the counter store judge
 * the call, and count it for reports. Each step waits only if it must, since a promise costs about as much as the step.
 */
export class Engine {
  readonly policy: Policy;
  readonly adjusted: AdjustedPolicy;
  readonly compiler: Compiler;
  readonly context: HoldContext & Parts;
  private readonly hasShadow: boolean;

  constructor(policy: Policy, parts: Parts) {
    this.policy = policy;
    this.adjusted = new AdjustedPolicy(policy, parts.settings.adjustments.inForce, parts.now);
    this.compiler = new Compiler(policy, this.adjusted);
    const unserved = new UnservedCallers(lengthOf(policy.overhead.period), parts.now);
    this.context = { ...parts, units: policy.units, unserved };
    this.hasShadow = policy.shadow || policy.limits.some(({ shadow }) => shadow);
  }

  decide(caller: Caller, request: Request): Decided {
    checkCaller(caller);
    const { settings } = this.context;
    if (caller.address !== undefined) return this.judge(caller, request, settings.nobody, settings.nobody.owner);
    if (caller.plan !== undefined) planOf(this.policy, caller.plan);
    if (caller.agent === undefined) {
      // A machine must not outrun a block that was made while this process was frozen. The person never waits.
      const overdue = caller.machine ? settings.catchUp() : undefined;
      return overdue ? this.afterPoll(overdue, caller, request) : this.decideForOwner(caller, request);
    }
    const record = settings.visit(caller);
    return record instanceof Promise
      ? this.afterLoad(record, caller, request)
      : this.decideForAgent(caller, request, record);
  }

  /** What `decide` would ask the counter store, if this process knows the caller and nothing else decides the call first. */
  nextCall(caller: Caller, request: Request): Call | undefined {
    const { settings } = this.context;
    const record = caller.address === undefined ? settings.records.find(accountOfCaller(caller)) : settings.nobody;
    const entry = caller.agent === undefined ? record?.owner : record?.find(caller.agent);
    if (record === undefined || entry === undefined || this.policy.shadow) return undefined;
    const compiled = this.limitsOf(caller, record, entry);
    if (compiled.refusal !== undefined || compiled.plan === undefined) return undefined;
    const { counters } = this.context;
    const credit = creditOfCall(compiled, { user: record.key, renewsOn: caller.renewsOn }, counters, counters.now());
    return this.callFrom(caller, request, record, entry, credit.compiled);
  }

  /** What the counter store is asked. `user` is as `userKey` spells it. */
  callOf(
    caller: Caller,
    request: Request,
    compiled: CompiledLimits,
    user: string,
    handle: UserHandle,
    holder: Holder,
  ): Call {
    const { upTo } = request;
    const meetsOverheadLimit = request.overhead > 0 || (request.isHold && this.context.unserved.has(user, holder));
    const limits =
      meetsOverheadLimit || upTo ? compiled.ownWith(meetsOverheadLimit, Object.keys(upTo ?? {})) : compiled.own;
    const units = new Array<number>(limits.limits.length);
    for (let i = 0; i < units.length; i++) {
      const limit = limits.limits[i] as Limit;
      if (upTo === undefined || !isReservedKey(limit.key)) units[i] = unitsOf(limit, request);
      else
        units[i] = reservedIn(
          limit.unit,
          request,
          request.isMetered ? compiled.allowanceReservedUnder(limit.key) : Infinity,
        );
    }
    const shared = compiled.service.length === 0 ? compiled.shared : this.withService(caller, request, compiled);
    const sharedUnits = new Array<number>(shared.length);
    for (let i = 0; i < shared.length; i++) sharedUnits[i] = unitsOf((shared[i] as SharedLimit).limit, request);
    return {
      user,
      handle,
      holder,
      limits,
      units,
      shared,
      sharedUnits,
      tenant: caller.tenant,
      renewsOn: caller.renewsOn,
    };
  }

  /** What the grant of an agent that is new to the account would be, or nothing if it would get none. */
  stateOfNewAgent(record: UserRecord, agent: string): GrantState | undefined {
    const { settings, now } = this.context;
    // A tenant inherits the grants with no tenant, and one may be too new to have been read with this record.
    const inherited =
      record.tenant === undefined ? undefined : settings.records.find({ user: record.user })?.find(agent);
    return record.stateOfNewAgent(agent, now(), inherited?.isStored === false ? inherited : undefined);
  }

  /** Puts a pending agent on its user's list and asks for approval, as its first call would. No refusal is counted. */
  listForApproval(record: UserRecord, caller: AgentCaller): void {
    const grant = this.grantOf(record, caller);
    if (grant === undefined) return;
    record.noteCall(grant, this.limitsOf(caller, record, grant).operator, this.context.now());
    this.context.settings.writer.add(record);
    this.context.notifier.onPending(caller);
    this.context.keepAwake?.(undefined);
  }

  // A closure is allocated when its function is entered, so each wait has a method of its own.

  private afterPoll(poll: Promise<void>, caller: Caller, request: Request): Decided {
    return poll.then(() => this.decideForOwner(caller, request));
  }

  private afterLoad(loading: Promise<UserRecord>, caller: AgentCaller, request: Request): Decided {
    return loading.then(
      (record) => this.decideForAgent(caller, request, record),
      () =>
        this.refuseWithoutGrant(caller, request, this.context.settings.records.open(caller), refusalWithoutSettings),
    );
  }

  private afterVerdict(
    pending: Promise<StoreVerdict>,
    arrival: Arrival,
    compiled: CompiledLimits,
    call: Call,
  ): Decided {
    // A record that waits to be written is not dropped as idle.
    this.context.settings.writer.add(arrival.record);
    return pending.then((verdict) => this.onVerdict(arrival, compiled, call, verdict));
  }

  /** For the person or a machine, whose calls need none of the user's choices. */
  private decideForOwner(caller: Caller, request: Request): Decided {
    const record = this.context.settings.records.open(accountOfCaller(caller as Exclude<Caller, { address: string }>));
    return this.judge(caller, request, record, record.owner);
  }

  private decideForAgent(caller: AgentCaller, request: Request, record: UserRecord): Decided {
    record.prefetchCounters();
    const grant = this.grantOf(record, caller);
    if (grant === undefined) return this.refuseWithoutGrant(caller, request, record, refusalWithoutGrant);
    return this.judge(caller, request, record, grant);
  }

  private grantOf(record: UserRecord, caller: AgentCaller): GrantRecord | undefined {
    const grant = record.find(caller.agent) ?? this.addGrant(record, caller);
    if (grant !== undefined && caller.agentName !== undefined && caller.agentName !== grant.name)
      grant.name = nameOf(caller) ?? grant.name;
    return grant;
  }

  private addGrant(record: UserRecord, { agent }: AgentCaller): GrantRecord | undefined {
    const state = this.stateOfNewAgent(record, agent);
    if (state === undefined) return undefined;
    // Its row must be ready to be written before the counters answer, since a change of default share may come meanwhile.
    const grant = record.addNewGrant(agent, state);
    record.noteCall(grant, undefined, this.context.now());
    this.context.settings.writer.addSoon(record);
    return grant;
  }

  private refuseWithoutGrant(
    caller: AgentCaller,
    request: Request,
    record: UserRecord,
    why: typeof refusalWithoutGrant,
  ): Decision {
    const operator = operatorOfCaller(this.policy, caller);
    const refusal = why(this.adjusted.blockOf(caller, operator), operator);
    return this.finish({ caller, request, record, entry: undefined, operator: operator.name }, refusal);
  }

  private judge(caller: Caller, request: Request, record: UserRecord, entry: CallerRecord): Decided {
    const compiled = this.limitsOf(caller, record, entry);
    const arrival = { caller, request, record, entry, operator: compiled.operator };
    if (compiled.refusal !== undefined) return this.finish(arrival, { ...compiled.refusal } as Refused);
    if (compiled.plan === undefined) return this.finish(arrival, UNLIMITED);
    if (caller.address === undefined) this.context.counters.noteSpelling?.(caller);
    return compiled.credit.length === 0 ? this.ask(arrival, compiled) : this.askWithCredit(arrival, compiled);
  }

  private askWithCredit(arrival: Arrival, compiled: CompiledLimits): Decided {
    const { record, caller } = arrival;
    const raised = limitsWithCredit(compiled, { user: record.key, renewsOn: caller.renewsOn }, this.context.counters);
    if (!(raised instanceof Promise)) return this.ask(arrival, raised);
    this.context.settings.writer.add(record);
    return raised.then((limits) => this.ask(arrival, limits));
  }

  private ask(arrival: Arrival, compiled: CompiledLimits): Decided {
    const { counters } = this.context;
    const { caller, request, record, entry } = arrival;
    const call = this.callFrom(caller, request, record, entry as CallerRecord, compiled);
    const verdict = compiled.hasSharedReservations
      ? judgeBesideReservations(call, request, counters)
      : counters.judge(call);
    if (verdict instanceof Promise) return this.afterVerdict(verdict, arrival, compiled, call);
    return this.onVerdict(arrival, compiled, call, verdict);
  }

  private callFrom(
    caller: Caller,
    request: Request,
    record: UserRecord,
    entry: CallerRecord,
    compiled: CompiledLimits,
  ): Call {
    const { counters } = this.context;
    // Unknown callers share a record, but each address has counters of its own.
    const user = caller.address === undefined ? record.key : callerKey(caller);
    const handle = caller.address === undefined ? record.countersIn(counters) : counters.open(user);
    return this.callOf(
      caller,
      request,
      compiled,
      user,
      handle,
      entry instanceof GrantRecord ? holderOf(entry) : undefined,
    );
  }

  /** Those of the caller's last call, unless the policy, an adjustment, a choice or the caller itself has changed. */
  private limitsOf(caller: Caller, record: UserRecord, entry: CallerRecord): CompiledLimits {
    const { compiled } = entry;
    if (compiled === undefined || entry.version !== this.adjusted.version || compiled.policy !== this.policy)
      return this.compile(caller, record, entry);
    const { fields, span } = compiled;
    const { plan, operator, client, renewsOn, actors } = caller as CallerFields;
    const isSameCaller =
      fields.plan === plan &&
      fields.operator === operator &&
      fields.client === client &&
      fields.renewsOn === renewsOn &&
      fields.actors === actors;
    const now = span === undefined ? 0 : this.context.now();
    const isCurrent = span === undefined || (span.startsAt <= now && now < span.endsAt);
    return isSameCaller && isCurrent ? compiled : this.compile(caller, record, entry);
  }

  private compile(caller: Caller, record: UserRecord, entry: CallerRecord): CompiledLimits {
    const grant = entry instanceof GrantRecord ? entry : undefined;
    const compiled = this.compiler.compile(caller, grant, record);
    entry.compiled = compiled;
    entry.version = this.adjusted.version;
    if (grant !== undefined) this.updateGrant(record, grant, compiled);
    return compiled;
  }

  /** A user must see every agent that calls, and an agent that is told to wait for approval goes on waiting. */
  private updateGrant(record: UserRecord, grant: GrantRecord, { fields, refusal }: CompiledLimits): void {
    grant.plan = fields.plan;
    if (grant.revoked && !refusal?.blocked) this.save(record, grant, 'return', { revoked: false });
    const waitsUnderPlan = refusal?.reason === 'pending' && grant.initialShare === undefined;
    if (waitsUnderPlan && !this.policy.shadow) this.save(record, grant, 'wait', { initialShare: 0 });
  }

  /** Applies a change here at once. If it cannot be stored, the first call after the record's next load repeats it. */
  private save(record: UserRecord, grant: GrantRecord, kind: 'return' | 'wait', state: Partial<GrantState>): void {
    const { settings, keepAwake } = this.context;
    grant.setState(state);
    const saved = settings.changeForCall(record, { kind, agent: grant.agent });
    keepAwake?.(saved);
  }

  /** A tenant's fair shares of the service's limits change from second to second, and so are not compiled. */
  private withService({ tenant = '' }: Caller, request: Request, { shared, service }: CompiledLimits): SharedLimit[] {
    const { tenantShares } = this.context;
    const shares = service.map(({ limit, holder }) =>
      tenantShares.limitFor(limit, tenant, holder, unitsOf(limit, request)),
    );
    return shared.concat(shares, service);
  }

  private onVerdict(arrival: Arrival, compiled: CompiledLimits, call: Call, verdict: StoreVerdict): Decision {
    const { tenantShares, notifier, demand } = this.context;
    const { caller, request } = arrival;
    if (compiled.service.length > 0) tenantShares.observe(call, verdict);
    const decision = decisionOf(verdict);
    // A call that is going to wait has not been refused. See waiters.ts.
    if (!decision.allowed && request.waitMs > 0 && !this.policy.shadow && isBusy(decision)) return decision;
    if (notifier.thresholds.isOn) {
      if (!decision.allowed) notifier.thresholds.afterRefusal(call, verdict);
      else if (!request.isHold) notifier.thresholds.afterCharge(call, verdict);
    }
    const { shadow } = this.policy;
    const isDemand =
      this.hasShadow && (decision.allowed || shadow) && !request.isPreflight && caller.address === undefined;
    const withDemand = isDemand ? demand.count(compiled, call, verdict, shadow) : undefined;
    const charged = withDemand ?? (decision.allowed && request.isHold ? { call, verdict } : undefined);
    return this.finish(arrival, decision, verdict.at, charged);
  }

  /** Applies shadow mode, counts the call for reports, and opens a hold if one was asked for. */
  private finish(arrival: Arrival, judged: Decision, at = this.context.now(), charged?: Charged): Decision {
    const { caller, request, record, entry, operator } = arrival;
    const { settings, notifier, observers } = this.context;
    const decision = this.policy.shadow ? inShadow(judged) : judged;
    const cost = request.isPaid ? 0 : request.cost;

    const isDue = entry !== undefined && record.noteCall(entry, operator, at);
    const counts: Counts = entry ?? record.countsOf(UNLISTED, operator, (at / HOUR_MS) | 0);
    if (decision.allowed) counts.addAllowed(request.isPreflight ? 0 : 1, cost);
    else counts.refused++;
    if (entry !== undefined && (entry.outcomes !== PASSED || !decision.allowed))
      noteOutcome(entry, request, decision, at);
    if (isDue) settings.writer.addSoon(record);
    else if (counts.allowed + counts.refused === CALLS_OF_A_RUNAWAY) settings.writer.addFirst(record);
    else settings.writer.add(record);

    if (!decision.allowed) notifier.onRefusal(caller, decision);
    else if (!request.isHold && notifier.usage.isOn) notifier.usage.announce({ caller, cost: amountsOf(cost) });
    if (decision.allowed && !request.isHold) observers.spend(caller, cost);
    if (!request.isHold || !decision.allowed) return decision;
    return new Hold(decision, caller, request.cost, this.context, { record, counts, cost }, charged);
  }
}
