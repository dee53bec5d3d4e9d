import type { Call, Table } from '../counters/counters.ts';
import { type CallStatus, ownersOf, RECENT_MS, statusOf, viewsByTable } from '../counters/views.ts';
import { requestOf } from '../engine/calls.ts';
import { creditOfCall } from '../engine/credit.ts';
import { appliesInShadow, firstPerLimit } from '../engine/decision.ts';
import type { Engine } from '../engine/engine.ts';
import { type Refused, refusal, type SharedReading } from '../model/decision.ts';
import { holderOf } from '../model/holders.ts';
import type { Limit } from '../model/limit.ts';
import type { Holder } from '../model/owner-state.ts';
import type { LimitStatus } from '../model/status.ts';
import { type AgentCaller, type Caller, callerKey, checkCaller } from '../policy/caller.ts';
import { operatorOfCaller } from '../policy/delegation.ts';
import type { Credited } from '../users/adjustments/credit.ts';
import { refusalWithoutGrant, refusalWithoutSettings } from '../users/caller-checks.ts';
import type { CompiledLimits } from '../users/compiler.ts';

/** What a caller may know of its own quota. */
export interface Status {
  /** What any call would get, whatever is left: a pause, a wait for approval, a denial, or `unavailable`. */
  readonly refusal?: Refused | undefined;
  /** Under its user's enforced limits. If there is a `refusal`, each has a `remaining` of 0. */
  readonly limits: readonly LimitStatus[];
  /** Under those limits that span users which leave it less than its user's limits do. */
  readonly shared: readonly SharedReading[];
}

/** An agent that has no grant has only a refusal. */
interface Found {
  readonly refusal: Refused | undefined;
  readonly compiled?: CompiledLimits;
  readonly holder?: Holder;
}

const NO_LIMITS: Status = { limits: [], shared: [] };

/** It makes no call: nothing is charged or held, and reports, listeners and the loop detector hear nothing. */
export async function readStatus(caller: Caller, engine: Engine): Promise<Status> {
  checkCaller(caller);
  const { policy, compiler } = engine;
  const { counters, settings } = engine.context;
  if (caller.machine) await settings.catchUp();
  const own = caller.agent === undefined ? compiler.compile(caller) : undefined;
  const found: Found = own ? { refusal: own.refusal, compiled: own } : await findAgent(caller as AgentCaller, engine);
  const { refusal: refused, compiled, holder } = found;
  if (policy.shadow) return refused && appliesInShadow(refused) ? { ...NO_LIMITS, refusal: refused } : NO_LIMITS;
  if (compiled?.plan === undefined || refused?.reason === 'denied') return { ...NO_LIMITS, refusal: refused };

  // A hold of one of each unit counts under every limit.
  const cost = Object.fromEntries([...policy.units].map((unit) => [unit, 1]));
  const user = callerKey(caller);
  const request = requestOf({ cost }, true, policy.units);
  const callUnder = (limits: CompiledLimits): Call =>
    engine.callOf(caller, request, limits, user, counters.open(user), holder);
  if (caller.address === undefined) counters.noteSpelling?.(caller);
  const withoutCredit = callUnder(compiled);
  const owners = ownersOf(withoutCredit);
  const { views, outage } = await counters.read(owners, { maxAgeMs: RECENT_MS, beforeWrite: true });
  if (outage) return { ...NO_LIMITS, refusal: refused ?? refusal('unavailable', 'service') };

  const known = viewsByTable(withoutCredit, views);
  const credit = creditOfCall(compiled, { user, renewsOn: caller.renewsOn }, known, counters.now());
  const credited = (table: Table): Credited | undefined => credit.owners.find((one) => one.table === table);
  const withTerms = views.map((view, i) => ({
    ...view,
    state: credited(owners[i]?.table as Table)?.state ?? view.state,
  }));
  const stored = statusOf(callUnder(credit.compiled), withTerms, counters.now());
  if (refused === undefined) return { limits: stored.limits, shared: bindingSharedLimits(stored) };
  return { refusal: refused, limits: stored.limits.map((own) => ({ ...own, remaining: 0, reserved: 0 })), shared: [] };
}

async function findAgent(caller: AgentCaller, engine: Engine): Promise<Found> {
  const { policy, adjusted, compiler } = engine;
  const { agent } = caller;
  const record = await Promise.resolve(engine.context.settings.visit(caller)).catch(() => undefined);
  // A new agent gets no grant here, so it takes none of the day's places for new agents.
  const grant = record && (record.find(agent) ?? engine.stateOfNewAgent(record, agent));
  if (record === undefined || grant === undefined) {
    const operator = operatorOfCaller(policy, caller);
    const refusalOf = record ? refusalWithoutGrant : refusalWithoutSettings;
    return { refusal: refusalOf(adjusted.blockOf(caller, operator), operator) };
  }
  const compiled = compiler.compile(caller, grant, record);
  // It is about to be told to wait for the user, who can approve only an agent that is listed.
  if (compiled.refusal?.reason === 'pending' && !policy.shadow) engine.listForApproval(record, caller);
  return { refusal: compiled.refusal, compiled, holder: holderOf({ agent, surplus: grant.surplus }) };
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
