import { type CallStatus, ownersOf, RECENT_MS, statusOf } from '../counters/views.ts';
import { refusalOfGrant, refusalOfUser, refusalWithoutGrant, refusalWithoutSettings } from '../engine/caller-checks.ts';
import type { ResolvedCaller } from '../engine/calls.ts';
import type { Decider, Parts } from '../engine/decider.ts';
import { appliesInShadow, firstPerLimit, refusal } from '../engine/decision.ts';
import { resolveAddress, resolveAgent, resolveWithoutGrant } from '../engine/resolve.ts';
import type { Refused, SharedReading } from '../model/decision.ts';
import type { Limit } from '../model/limit.ts';
import type { LimitStatus } from '../model/status.ts';
import { type AgentCaller, type Caller, checkCaller, type MachineCaller, type PersonCaller } from '../policy/caller.ts';
import { operatorOf, planOf } from '../policy/policy.ts';
import { type CachedAccount, CachedGrant } from '../settings/cached-account.ts';

/** What a caller may know of its own quota. */
export interface Status {
  /** What any call would get, whatever is left: a pause, a wait for approval, a denial, or `unavailable`. */
  readonly refusal?: Refused | undefined;
  /** Under its user's enforced limits. If there is a `refusal`, each has a `remaining` of 0. */
  readonly limits: readonly LimitStatus[];
  /** Under those limits that span users which leave it less than its user's limits do. */
  readonly shared: readonly SharedReading[];
}

/** A paused or pending agent has both. A caller that no limit applies to has neither. */
interface Lookup {
  readonly resolved?: ResolvedCaller | undefined;
  readonly refusal?: Refused | undefined;
}

const NO_LIMITS: Status = { limits: [], shared: [] };

/** It makes no call: nothing is charged or held, and reports, listeners and the loop detector hear nothing. */
export async function readStatus(caller: Caller, decider: Decider, parts: Parts): Promise<Status> {
  checkCaller(caller);
  const { resolved, refusal: refused } = await lookUp(caller, decider, parts);
  const { policy } = decider;
  if (policy.shadow) return refused && appliesInShadow(refused) ? { ...NO_LIMITS, refusal: refused } : NO_LIMITS;
  if (resolved === undefined) return { ...NO_LIMITS, refusal: refused };

  // A hold of one of each unit counts under every limit.
  const cost = Object.fromEntries([...policy.units].map((unit) => [unit, 1]));
  const call = decider.calls.callOf(resolved, { cost, isHold: true, overhead: 0, slots: 1 });
  const { views, outage } = await parts.counters.read(ownersOf(call), { maxAgeMs: RECENT_MS, beforeWrite: true });
  if (outage) return { ...NO_LIMITS, refusal: refused ?? refusal('unavailable', 'service') };
  const stored = statusOf(call, views, parts.counters.now());
  if (refused === undefined) return { limits: stored.limits, shared: bindingSharedLimits(stored) };
  return { refusal: refused, limits: stored.limits.map((own) => ({ ...own, remaining: 0, reserved: 0 })), shared: [] };
}

async function lookUp(caller: Caller, decider: Decider, parts: Parts): Promise<Lookup> {
  const { policy } = decider;
  if (caller.address !== undefined) return { resolved: policy.anonymous && resolveAddress(caller, policy.anonymous) };
  if (caller.agent === undefined) {
    if (caller.machine) await parts.settings.catchUp?.();
    return lookUpWithoutGrant(caller, decider);
  }
  const account = await Promise.resolve(parts.settings.visit(caller)).catch(() => undefined);
  return lookUpAgent(caller, account, decider, parts);
}

function lookUpWithoutGrant(caller: PersonCaller | MachineCaller, { policy, adjusted }: Decider): Lookup {
  const operator = caller.machine ? operatorOf(policy, caller.user, caller.operator) : undefined;
  const refused = refusalOfUser(adjusted.blockOf(caller, operator), operator);
  if (refused !== undefined) return { refusal: refused };
  return { resolved: resolveWithoutGrant(caller, planOf(policy, caller.plan), operator, adjusted) };
}

/** `account` is absent if the settings could not be read. */
function lookUpAgent(
  caller: AgentCaller,
  account: CachedAccount | undefined,
  decider: Decider,
  { now }: Parts,
): Lookup {
  const { policy, adjusted } = decider;
  const operator = operatorOf(policy, caller.agent, caller.operator);
  const block = adjusted.blockOf(caller, operator);
  if (account === undefined) return { refusal: refusalWithoutSettings(block) };
  const grant = account.find(caller.agent) ?? grantOfFirstCall(account, caller.agent, now());
  if (grant === undefined) return { refusal: refusalWithoutGrant(block, operator) };
  const plan = adjusted.planOf(caller, planOf(policy, caller.plan));
  const refused = refusalOfGrant(block, grant, plan, operator);
  if (refused?.reason === 'denied') return { refusal: refused };
  // It is about to be told to wait for the user, who can approve only an agent that is listed.
  if (refused?.reason === 'pending' && !policy.shadow) decider.listForApproval(account, caller);
  const resolved = resolveAgent(caller, account, grant, plan, operator, adjusted);
  return { resolved, refusal: refused };
}

/** The grant that a new agent's first call would make. It is not kept, so it takes none of the day's places for new agents. */
function grantOfFirstCall(account: CachedAccount, agent: string, now: number): CachedGrant | undefined {
  const kind = account.classifyNext(now);
  return kind === 'refused' ? undefined : new CachedGrant(agent, now, account.defaultShare, kind === 'surplus');
}

/** The shared limits that are spent or tighter than the user's own. The others would only reveal other users' use. */
function bindingSharedLimits({ limits, shared }: CallStatus): SharedReading[] {
  const tightestFirst = shared.toSorted((a, b) => a.remaining - b.remaining || b.resetMs - a.resetMs);
  return firstPerLimit(tightestFirst).filter(({ limit, remaining }) => {
    // A spent limit always binds, since its wait may be the longest.
    return remaining === 0 || limits.every((own) => !countAlike(own.limit, limit) || remaining < own.remaining);
  });
}

function countAlike(a: Limit, b: Limit): boolean {
  return a.unit === b.unit && (a.period.kind === 'concurrent') === (b.period.kind === 'concurrent');
}
