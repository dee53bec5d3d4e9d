// The one transaction over all of a call's limits on one owner: every limit is asked, and then all are charged or none.

import { type AppliedLimit, expiryOf } from './applied-limit.ts';
import { isAheadOfClock, rewind } from './clock-step.ts';
import { isSurplusCaller } from './holders.ts';
import { isAnyLargeCallWaiting } from './large-call.ts';
import { ABSENT, type Holder, type OwnerState, type Pool, type Row } from './owner-state.ts';
import { rememberedUntil } from './renewal.ts';
import {
  fitsBesideReserved,
  indexOfReserved,
  isReservation,
  noteAllowance,
  roomNeededToReserve,
} from './reservations.ts';
import { fits, isLargeCall, makeRoom, markStarved, starvationEnd, starves, take } from './rules.ts';
import { asSeenBy, countPortion } from './surplus.ts';

/** A call's cost under each of a list of limits. */
export type Units = readonly number[];

/** In `Units`, for a limit that the call does not count under. A cost of 0 does count, and gets a reading. */
export const NOT_COUNTED = -1;

/** In `Units`, for a call that may report its use later, but has no estimate. It needs room for one unit, and takes none. */
export const NO_ESTIMATE = -2;

/** How many units must be free for a call to pass. */
export function roomNeeded(units: number): number {
  return units === NO_ESTIMATE ? 1 : units;
}

/** Like `roomNeeded`, under the user's limit at `index`. Its pool must be open. */
export function roomNeededUnder(
  state: OwnerState,
  own: Row,
  limits: readonly AppliedLimit[],
  units: Units,
  index: number,
  now: number,
): number {
  const cost = roomNeeded(units[index] as number);
  // A hold's reservations come last.
  if (cost <= 1 || !isReservation(limits[limits.length - 1] as AppliedLimit)) return cost;
  return roomNeededToReserve(state, own, limits, limits[index] as AppliedLimit, cost, now);
}

/** The limits that have no room for a call: bit `i` stands for index `i`. Any limit past index 31 refuses nothing. */
export type Refusals = number;

export function isRefusedBy(refusals: Refusals, index: number): boolean {
  return index < 32 && (refusals & (1 << index)) !== 0;
}

/** For an admitted call. A shadow limit that would have refused it is not charged, and nothing is reserved under it. */
export function isCharged(limits: readonly AppliedLimit[], refusals: Refusals, index: number): boolean {
  if (refusals === 0) return true;
  const limit = limits[index] as AppliedLimit;
  return !isRefusedBy(refusals, isReservation(limit) ? indexOfReserved(limits, limit) : index);
}

/** Whether no limit refused but shadow limits. */
export function isAdmitted(limits: readonly AppliedLimit[], refusals: Refusals): boolean {
  return refusals === 0 || limits.every(({ shadow }, i) => shadow || !isRefusedBy(refusals, i));
}

/** Makes a limit's pool ready for the rules. */
export function openPool(state: OwnerState, limit: AppliedLimit, now: number): Pool {
  const pool = state.openPool(limit.key);
  if (isAheadOfClock(state, pool, limit, now)) rewind(state, pool, limit, now);
  return pool;
}

/**
 * Judges a call, and charges it if it is admitted. A shadow limit that would have refused is not charged. If `mayPass`
 * is false, a limit of another owner has refused the call already, and nothing is charged.
 */
export function charge(
  state: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  mayPass: boolean,
  now: number,
): Refusals {
  // A grant gets its row only when there is something to keep, so refused calls under new ids leave nothing behind.
  let own = state.findRow(holder);
  let refusals: Refusals = 0;
  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    if (units[i] === NOT_COUNTED) continue;
    const pool = openPool(state, limit, now);
    if (limit.isTally) continue;
    if (limit.follows !== undefined) state.keepUntil(rememberedUntil(limit));
    const seen = asSeenBy(state, holder);
    const cost = roomNeededUnder(seen, own, limits, units, i, now);
    const fitsBesideUse = fits(seen, pool, own, limit, cost, now);
    if (fitsBesideUse && fitsBesideReserved(seen, pool, own, limit, cost, now)) continue;
    refusals |= 1 << i;
    if (fitsBesideUse || !starves(seen, pool, own, limit, cost, now)) continue;
    own = state.openRow(holder, now);
    markStarved(state, pool, own, limit, now);
    if (isLargeCall(asSeenBy(state, holder), pool, own, limit, cost, now)) makeRoom(state, own, limit, cost, now);
  }
  if (!mayPass || !isAdmitted(limits, refusals)) return refusals;

  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    const cost = units[i] as number;
    if (cost <= 0 || !isCharged(limits, refusals, i)) continue;
    if (own === ABSENT) own = state.openRow(holder, now);
    take(state, state.findPool(limit.key), own, limit, cost, now);
    if (isReservation(limit)) noteAllowance(state, own, limits, limit, now);
    if (!isSurplusCaller(holder)) continue;
    countPortion(state, state.findPool(limit.key), holder, cost, expiryOf(limit, now), limit.bucketMs, now);
    own = state.findRow(holder);
  }
  return refusals;
}

/** The limits that have no room for a call. It opens their pools, but charges nothing and starves nobody. */
export function refusalsOf(
  user: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  now: number,
): Refusals {
  for (const limit of limits) openPool(user, limit, now);
  const state = asSeenBy(user, holder);
  const own = state.findRow(holder);
  return limits.reduce((refusals, limit, i) => {
    if (units[i] === NOT_COUNTED || limit.isTally) return refusals;
    const pool = state.findPool(limit.key);
    const cost = roomNeededUnder(state, own, limits, units, i, now);
    const hasRoom = fits(state, pool, own, limit, cost, now) && fitsBesideReserved(state, pool, own, limit, cost, now);
    return hasRoom ? refusals : refusals | (1 << i);
  }, 0);
}

/** An agent that keeps being refused has its starvation extended about this often. */
const STARVATION_STEP_MS = 1000;

/**
 * The limits that would refuse a call, found without changing anything. Nothing if even a refusal would leave a mark on
 * the state that matters, such as an agent that is newly starved; only `charge` can judge such a call.
 */
export function preview(
  user: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  now: number,
): Refusals | undefined {
  const state = asSeenBy(user, holder);
  const own = state.findRow(holder);
  let refusals: Refusals = 0;
  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    if (units[i] === NOT_COUNTED || limit.isTally) continue;
    const pool = state.findPool(limit.key);
    if (pool === ABSENT || isAheadOfClock(state, pool, limit, now)) return undefined;
    const cost = roomNeededUnder(state, own, limits, units, i, now);
    const fitsBesideUse = fits(state, pool, own, limit, cost, now);
    if (fitsBesideUse && fitsBesideReserved(state, pool, own, limit, cost, now)) continue;
    refusals |= 1 << i;
    if (fitsBesideUse) continue;
    const extensionMs = starvationEnd(limit, now) - state.starvedUntil(pool, own);
    const matters = extensionMs > Math.min(STARVATION_STEP_MS, limit.perMs / 2);
    const isNewLargeCall = !isAnyLargeCallWaiting(state, limit, now) && isLargeCall(state, pool, own, limit, cost, now);
    if ((matters || isNewLargeCall) && starves(state, pool, own, limit, cost, now)) return undefined;
  }
  return refusals;
}
