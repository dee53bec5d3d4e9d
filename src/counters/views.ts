// What can be said of counters that have been read, whichever store they came from. Nothing here changes a state.

import type { AppliedLimit } from '../model/applied-limit.ts';
import type { SharedReading, Violation } from '../model/decision.ts';
import { explain, type Verdict } from '../model/explain.ts';
import { reservedKeyOf } from '../model/limit.ts';
import { ABSENT, ALL_AGENTS, type Holder, type OwnerState } from '../model/owner-state.ts';
import { mostForOneCall, reservedOfShared } from '../model/reservations.ts';
import { room, SLOT_WAIT_MS } from '../model/rules.ts';
import { SharedPool } from '../model/shared-pool.ts';
import { type LimitStatus, statusUnderUserLimits, withOpenPools } from '../model/status.ts';
import { judge, roomNeeded } from '../model/transaction.ts';
import { totalsIn, type UseTotals } from '../model/use.ts';
import {
  type Call,
  type Counters,
  type OwnerView,
  type SharedLimit,
  type StateOwner,
  sharedViolation,
  tenantInBudget,
} from './counters.ts';
import { sharedReading } from './shared-reading.ts';

/** Status and dry runs reuse the store's answer for this long, so asking in a loop costs one read a second. */
export const RECENT_MS = 1000;

/** Where a caller stands under each of a call's enforced limits. */
export interface CallStatus {
  readonly limits: readonly LimitStatus[];
  readonly shared: readonly SharedReading[];
}

/** The owners whose counters bear on a call: its user, and then the owner of each shared limit. */
export function ownersOf({ user, shared }: Call): StateOwner[] {
  return [{ table: 'user', owner: user }, ...shared];
}

/** Offers the `views` of `ownersOf(call)` as `Counters.peek` would. A call has one owner in each table. */
export function viewsByTable(call: Call, views: readonly OwnerView[]): Pick<Counters, 'peek'> {
  return { peek: (table) => views[ownersOf(call).findIndex((owner) => owner.table === table)] as OwnerView };
}

/** `views` are those of `ownersOf(call)`. */
export function statusOf(call: Call, views: readonly OwnerView[], now: number): CallStatus {
  const shared = call.shared.flatMap((shared, i) => {
    if (shared.limit.shadow) return [];
    const pool = sharedPoolOf(call, i, views, now);
    return sharedReading(shared, pool, pool.room(now), now);
  });
  return { limits: statusUnderUserLimits((views[0] as OwnerView).state, call, now), shared };
}

/** What a call would be told if it were the next. `views` are those of `ownersOf(call)`. */
export function dryRunOf(call: Call, views: readonly OwnerView[], now: number): Verdict {
  const known = viewsByTable(call, views);
  const sharedViolations = call.shared.flatMap((shared, i): Violation[] => {
    const units = roomNeeded(call.sharedUnits[i] as number);
    if (units <= 0) return [];
    const pool = sharedPoolOf(call, i, views, now);
    if (!pool.admits(units, now)) return [sharedViolation(shared, pool.waitMs(units, now))];
    return fitsBesideSharedReservations(call, i, known, now) ? [] : [reservedViolation(shared)];
  });
  const user = (views[0] as OwnerView).state;
  const limits = call.limits.forUser(user, call.renewsOn, now);
  const state = withOpenPools(user, limits, now);
  return explain(state, call, limits, judge(state, call.holder, limits, call.units, now), sharedViolations, now);
}

/** What a call that has been charged has reserved under a shared limit, and that limit's state just after. */
interface OwnReservation {
  readonly units: number;
  readonly state?: OwnerState | undefined;
}

/**
 * Whether a call that fits in its shared limit at `index` also fits beside what running calls have reserved there. An agent
 * with no other call running may go one call beyond the rest, so a runaway that has reserved all does not hold it up.
 */
export function fitsBesideSharedReservations(
  call: Call,
  index: number,
  known: Pick<Counters, 'peek'>,
  now: number,
  own?: OwnReservation,
): boolean {
  const { table, owner, holder, limits, tallyKey, takesReservations } = call.shared[index] as SharedLimit;
  const units = call.sharedUnits[index] as number;
  if (!takesReservations || roomNeeded(units) <= 0) return true;
  const view = known.peek(table, owner);
  const state = own?.state ?? view.state;
  if (!state.mayHaveReserved) return true;
  const [limit, row] = [limits.at(now)[0] as AppliedLimit, state.findRow(holder)];
  const reserved = reservedOfShared(state, row, limit, now) - (own?.units ?? 0);
  if (reserved <= 0) return true;

  const pool = state.findPool(limit.key);
  const unused = pool === ABSENT ? limit.allowance : room(state, pool, row, limit, now);
  const free = unused + view.leased(holder, limit.key).unspent;
  const needed = own !== undefined && units > 0 ? 0 : roomNeeded(units);
  if (needed + reserved <= free) return true;
  const isFirst =
    tallyKey !== undefined &&
    !hasOtherReservations(call, tallyKey, known.peek('user', call.user), own !== undefined, now);
  return isFirst && needed + reserved <= free + mostForOneCall(limit.allowance);
}

export function reservedViolation(shared: SharedLimit): Violation {
  return { ...sharedViolation(shared, SLOT_WAIT_MS), reserved: true };
}

/** A user's state counts what each agent has reserved in a shared budget, under that budget's tally. */
function hasOtherReservations(
  call: Call,
  tallyKey: string,
  { state }: OwnerView,
  isCounted: boolean,
  now: number,
): boolean {
  const key = reservedKeyOf(tallyKey);
  const own = isCounted ? (call.units[call.limits.limits.findIndex((limit) => limit.key === key)] ?? 0) : 0;
  const pool = state.findPool(key);
  return pool !== ABSENT && state.heldAt(pool, state.findRow(call.holder), now) > own;
}

/** What admitted calls hold under one limit. Leased units that no call has taken are left out. */
export function admittedUse(view: OwnerView, holder: Holder, key: string, now: number): UseTotals {
  const { used, agents, held } = totalsIn(view.state, holder, key, now);
  const [byPeople, byAgents] = [view.leased(undefined, key), view.leased(ALL_AGENTS, key)];
  const [ofPeople, ofAgents] = [byPeople.unspent + byPeople.pending, byAgents.unspent + byAgents.pending];
  const own = holder === undefined ? ofPeople : ofAgents;
  return { used: used - ofPeople - ofAgents, agents: agents - ofAgents, held: held - own };
}

/** The call's shared limit at `index`, as the call would find it. */
function sharedPoolOf(call: Call, index: number, [user, ...views]: readonly OwnerView[], now: number): SharedPool {
  const [shared, view] = [call.shared[index] as SharedLimit, views[index] as OwnerView];
  const { holder, limit, limits, tallyKey } = shared;
  const ofTenant = views[call.shared.findIndex((other) => other.table === 'part' && other.limit.key === limit.key)];
  const tenantHeld =
    ofTenant && tenantInBudget(call, shared) !== undefined
      ? Math.max(0, admittedUse(ofTenant, ALL_AGENTS, limit.key, now).agents)
      : undefined;
  const owner = { view: () => view.state, report() {} };
  const caller = { key: call.user, state: (user as OwnerView).state, tallyKey, tenantHeld };
  const pool = new SharedPool(owner, holder, limits.at(now)[0] as AppliedLimit, caller);
  return Object.assign(pool, view.leased(holder, limit.key)).asNextCallFindsIt(now);
}
