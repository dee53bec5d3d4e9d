import {
  type Call,
  type Counters,
  type SharedLimit,
  type StateOwner,
  sharedViolation,
  tenantInBudget,
} from '../counters/counters.ts';
import type { AppliedLimit } from '../model/applied-limit.ts';
import type { Decision, Violation } from '../model/decision.ts';
import { explain } from '../model/explain.ts';
import type { BasisPoints } from '../model/limit.ts';
import { AGENTS, OwnerState } from '../model/owner-state.ts';
import { SharedPool } from '../model/shared-pool.ts';
import { copyOf } from '../model/snapshot.ts';
import { openPool, refusalsOf, roomNeeded } from '../model/transaction.ts';
import type { User } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import { operatorOf, planOf } from '../policy/policy.ts';
import type { ResolvedCaller } from './calls.ts';
import type { Decider } from './decider.ts';
import { decisionOf } from './decision.ts';
import { resolveAgent, resolveWithoutGrant } from './resolve.ts';
import { renewalDayForTopUps } from './usage.ts';

/** A hold that is judged, but not made. */
export interface TrialCall {
  /** Without it, the person calls. */
  readonly grant?: TrialGrant;
  readonly cost: Cost;
  /** As in `ChargeOptions`. */
  readonly reports?: readonly string[] | undefined;
}

/** It need not be what the user has set, so a trial can show what another share would change. */
export interface TrialGrant {
  readonly agent: string;
  readonly operator: string | undefined;
  readonly surplus: boolean;
  readonly share: BasisPoints;
}

type StateOf = (owner: StateOwner) => OwnerState;

/** What the limits would say to each of a user's calls, if it were the next. Pauses and blocks are not looked at. */
export async function dryRun(
  user: User,
  trials: readonly TrialCall[],
  decider: Decider,
  counters: Counters,
): Promise<Decision[]> {
  const { policy, adjusted } = decider;
  const named = planOf(policy, user.plan);
  const renewsOn = user.renewsOn ?? (await renewalDayForTopUps(user, named, decider, counters));
  const person = resolveWithoutGrant({ ...user, renewsOn, person: true }, named, undefined, adjusted);
  const asAgent = (grant: TrialGrant): ResolvedCaller => {
    const { agent, operator = null } = grant;
    const caller = { ...user, renewsOn, agent };
    return resolveAgent(
      caller,
      { key: person.user },
      grant,
      person.plan,
      operatorOf(policy, agent, operator),
      adjusted,
    );
  };
  const calls = trials.map(({ grant, cost, reports }) =>
    decider.calls.callOf(grant ? asAgent(grant) : person, { cost, reports, isHold: true, overhead: 0, slots: 1 }),
  );
  const stateOf = await copyStates(calls, counters);
  const now = counters.now();
  return calls.map((call) => judge(call, stateOf, now));
}

/** The rules open pools as they go, so they get copies. */
async function copyStates(calls: readonly Call[], counters: Counters): Promise<StateOf> {
  const idOf = ({ table, owner }: StateOwner): string => `${table} ${owner}`;
  const all = calls.flatMap(({ user, shared }): StateOwner[] => [{ table: 'user', owner: user }, ...shared]);
  const owners = [...new Map(all.map((owner) => [idOf(owner), owner])).values()];
  const states = await counters.readStates(owners);
  const copies = new Map(owners.map((owner, i) => [idOf(owner), copyOf(states[i] ?? new OwnerState())]));
  return (owner) => copies.get(idOf(owner)) as OwnerState;
}

function judge(call: Call, stateOf: StateOf, now: number): Decision {
  const user = stateOf({ table: 'user', owner: call.user });
  const sharedViolations = call.shared.flatMap((shared, i): Violation[] => {
    const units = roomNeeded(call.sharedUnits[i] as number);
    if (units <= 0) return [];
    const pool = sharedPool(call, shared, stateOf, now).asNextCallFindsIt(now);
    return pool.fits(units, now) ? [] : [sharedViolation(shared, pool.waitMs(units, now))];
  });
  const limits = call.limits.forUser(user, call.renewsOn, now);
  const refusals = refusalsOf(user, call.holder, limits, call.units, now);
  return decisionOf(explain(user, call, limits, refusals, sharedViolations, now));
}

function sharedPool(call: Call, shared: SharedLimit, stateOf: StateOf, now: number): SharedPool {
  const limit = shared.limits.at(now)[0] as AppliedLimit;
  const tenant = tenantInBudget(call, shared);
  const part = tenant === undefined ? undefined : stateOf({ table: 'part', owner: tenant });
  return new SharedPool({ view: () => stateOf(shared), report() {} }, shared.holder, limit, {
    key: call.user,
    state: stateOf({ table: 'user', owner: call.user }),
    tallyKey: shared.tallyKey,
    tenantHeld: part?.heldAt(openPool(part, limit, now), AGENTS, now),
  });
}
