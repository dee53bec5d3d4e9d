// The one transaction over all of a call's limits on one owner: every limit is asked, and then all are charged or none.

import { type AppliedLimit, expiryOf } from './applied-limit.ts';
import { isAheadOfClock, rewind } from './clock-step.ts';
import { payFromCredit } from './credit.ts';
import { isSurplusCaller } from './holders.ts';
import { isAnyLargeCallWaiting } from './large-call.ts';
import { ABSENT, type Holder, type OwnerState, type Pool, type Row } from './owner-state.ts';
import { rememberedUntil, storeHiddenDay } from './renewal.ts';
import {
  fitsBesideReserved,
  indexOfReserved,
  isReservation,
  noteAllowance,
  roomNeededToReserve,
} from './reservations.ts';
import { fits, isLargeCall, makeRoom, markStarved, room, starvationEnd, starves, take } from './rules.ts';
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

/** The indexes of the limits that have no room for a call. */
export type Refusals = readonly number[];
export const NO_REFUSALS: Refusals = [];

/** What one pass over a call's limits finds. */
export interface Judgement {
  /** What the caller can spend under each limit that counts the call, less what the call has been charged. */
  readonly rooms: number[];
  readonly refusals: Refusals;
}

/** For an admitted call. A shadow limit that would have refused it is not charged, and nothing is reserved under it. */
export function isCharged(limits: readonly AppliedLimit[], refusals: Refusals, index: number): boolean {
  if (refusals.length === 0) return true;
  const limit = limits[index] as AppliedLimit;
  return !refusals.includes(isReservation(limit) ? indexOfReserved(limits, limit) : index);
}

/** Whether no limit refused but shadow limits. */
export function isAdmitted(limits: readonly AppliedLimit[], refusals: Refusals): boolean {
  return refusals.length === 0 || refusals.every((index) => limits[index]?.shadow);
}

/** Makes a limit's pool ready for the rules. */
export function openPool(state: OwnerState, limit: AppliedLimit, now: number): Pool {
  let pool = state.poolOf(limit);
  if (pool === ABSENT) pool = state.openPool(limit.key);
  if (isAheadOfClock(state, pool, limit, now)) rewind(state, pool, limit, now);
  return pool;
}

/** Whether `openPool` would change nothing. */
export function isOpen(state: OwnerState, limit: AppliedLimit, now: number): boolean {
  const pool = state.poolOf(limit);
  return pool !== ABSENT && !isAheadOfClock(state, pool, limit, now);
}

/** Finds the room under each limit, and which have too little. It changes nothing, so their pools must be open. */
export function judge(
  user: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  now: number,
): Judgement {
  const state = asSeenBy(user, holder);
  const own = state.findRow(holder);
  const rooms = new Array<number>(limits.length);
  let refusals = NO_REFUSALS;
  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    if (units[i] === NOT_COUNTED || limit.isTally) continue;
    const pool = state.poolOf(limit);
    const left = room(state, pool, own, limit, now);
    const needed = roomNeededUnder(state, own, limits, units, i, now);
    // An agent's first call may be larger than its room, if that is a fair share.
    const fitsBesideUse = needed <= left || fits(state, pool, own, limit, needed, now);
    if (!fitsBesideUse || !fitsBesideReserved(state, pool, own, limit, needed, now)) refusals = [...refusals, i];
    rooms[i] = left;
  }
  return { rooms, refusals };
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
): Judgement {
  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    if (units[i] === NOT_COUNTED) continue;
    openPool(state, limit, now);
    if (limit.follows === undefined || limit.isTally) continue;
    state.keepUntil(rememberedUntil(limit));
    if (limit.hiddenDay !== undefined) storeHiddenDay(state, limit, limit.hiddenDay);
  }
  const judgement = judge(state, holder, limits, units, now);
  const { rooms, refusals } = judgement;
  for (let i = 0; i < refusals.length; i++) noteRefusal(state, holder, limits, units, refusals[i] as number, now);
  if (!mayPass || !isAdmitted(limits, refusals)) return judgement;

  // A grant gets its row only when there is something to keep, so refused calls under new ids leave nothing behind.
  let own = ABSENT;
  for (let i = 0; i < limits.length; i++) {
    const limit = limits[i] as AppliedLimit;
    const cost = units[i] as number;
    if (cost <= 0 || !isCharged(limits, refusals, i)) continue;
    if (own === ABSENT) own = state.openRow(holder, now);
    take(state, state.poolOf(limit), own, limit, cost, now);
    if (!limit.isTally) rooms[i] = Math.max(0, (rooms[i] as number) - cost);
    else if (isReservation(limit)) noteAllowance(state, own, limits, limit, now);
    if (!isSurplusCaller(holder)) continue;
    countPortion(state, state.poolOf(limit), holder, cost, expiryOf(limit, now), limit.bucketMs, now);
    own = ABSENT;
  }
  if (state.credit) payFromCredit(state, now);
  return judgement;
}

/** An agent that keeps being refused has its starvation extended about this often. */
const STARVATION_STEP_MS = 1000;

/**
 * Like `judge`, for a process that may refuse a call without writing to the store. Nothing if even a refusal would leave
 * a mark that matters, such as an agent that is newly starved; only `charge` can judge such a call.
 */
export function preview(
  user: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  now: number,
): Judgement | undefined {
  if (!limits.every((limit, i) => units[i] === NOT_COUNTED || limit.isTally || isOpen(user, limit, now)))
    return undefined;
  const judgement = judge(user, holder, limits, units, now);
  const state = asSeenBy(user, holder);
  const own = state.findRow(holder);
  const leavesMark = (index: number): boolean => {
    const limit = limits[index] as AppliedLimit;
    const pool = state.poolOf(limit);
    const cost = starvingCost(state, own, limits, units, index, now);
    if (cost === undefined) return false;
    const extensionMs = starvationEnd(limit, now) - state.starvedUntil(pool, own);
    if (extensionMs > Math.min(STARVATION_STEP_MS, limit.perMs / 2)) return true;
    return !isAnyLargeCallWaiting(state, limit, now) && isLargeCall(state, pool, own, limit, cost, now);
  };
  return judgement.refusals.some(leavesMark) ? undefined : judgement;
}

/** If the refusal under the limit at `index` starves the agent, this has the user's other agents make room for it. */
function noteRefusal(
  state: OwnerState,
  holder: Holder,
  limits: readonly AppliedLimit[],
  units: Units,
  index: number,
  now: number,
): void {
  const limit = limits[index] as AppliedLimit;
  const cost = starvingCost(asSeenBy(state, holder), state.findRow(holder), limits, units, index, now);
  if (cost === undefined) return;
  const [own, pool] = [state.openRow(holder, now), state.poolOf(limit)];
  markStarved(state, pool, own, limit, now);
  if (isLargeCall(asSeenBy(state, holder), pool, own, limit, cost, now)) makeRoom(state, own, limit, cost, now);
}

/** The room that a refused call needed, if the refusal starves its agent. A refusal for reserved units does not. */
function starvingCost(
  state: OwnerState,
  own: Row,
  limits: readonly AppliedLimit[],
  units: Units,
  index: number,
  now: number,
): number | undefined {
  const limit = limits[index] as AppliedLimit;
  const pool = state.poolOf(limit);
  const cost = roomNeededUnder(state, own, limits, units, index, now);
  return starves(state, pool, own, limit, cost, now) && !fits(state, pool, own, limit, cost, now) ? cost : undefined;
}
