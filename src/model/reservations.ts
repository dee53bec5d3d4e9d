// A hold with `upTo` reserves what it may yet spend, so that parallel calls cannot each spend the same units. Reserved
// units are not use. They are counted in a pool of their own beside the limit's, and are renewed, freed and lapse as slots
// do. A call must fit beside them, but one that does not is only told to try again soon, and starves nobody.

import type { AppliedLimit } from './applied-limit.ts';
import { isReservedKey, reservedKeyOf } from './limit.ts';
import { ABSENT, AGENTS, type Holder, OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';
import { fits, room } from './rules.ts';
import { asSeenBy } from './surplus.ts';

type Limits = readonly AppliedLimit[];

/** Whether this is the counter of what is reserved under another limit. */
export function isReservation({ kind, isTally }: AppliedLimit): boolean {
  return isTally && kind === 'concurrent';
}

/** Whether these are the limits of a hold with `upTo`. Its reservations come last. */
export function hasReservations(limits: Limits): boolean {
  return limits.length > 0 && isReservation(limits[limits.length - 1] as AppliedLimit);
}

/** The state in which what is reserved under the limit counts as used. That is `state` itself if nothing is reserved. */
export function withReserved(state: OwnerState, limit: AppliedLimit, now: number): OwnerState {
  return state.mayHaveReserved ? viewOf(state, limit, now) : state;
}

/** This is apart from `withReserved`, which every call passes and so should be small enough to inline. */
function viewOf(state: OwnerState, { key }: AppliedLimit, now: number): OwnerState {
  const pool = state.findPool(reservedKeyOf(key));
  if (pool === ABSENT || state.heldAt(pool, PERSON, now) + state.heldAt(pool, AGENTS, now) === 0) return state;
  return new ReservedView(state, pool, now);
}

/** For a call that fits beside what has been used: whether it also fits beside what is reserved. */
export function fitsBesideReserved(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  now: number,
): boolean {
  const view = withReserved(state, limit, now);
  return view === state || fits(view, pool, own, limit, units, now);
}

/**
 * How many units must be free for a hold with `upTo` that costs `cost`. Under a budget it needs no more than is left, so
 * that the last of the budget can be spent. It is charged in full all the same, which leaves nothing for another.
 */
export function roomNeededToReserve(
  state: OwnerState,
  own: Row,
  limits: Limits,
  limit: AppliedLimit,
  cost: number,
  now: number,
): number {
  if (limit.kind !== 'calendar' || cost > limit.allowance) return cost;
  const reservedKey = reservedKeyOf(limit.key);
  if (!limits.some(({ key }) => key === reservedKey)) return cost;
  return Math.min(cost, Math.max(1, room(state, state.findPool(limit.key), own, limit, now)));
}

/** A call's units, with each reservation cut down to what the caller has left after the call's own cost. */
export function capReservations(
  user: OwnerState,
  holder: Holder,
  limits: Limits,
  units: readonly number[],
  now: number,
): number[] {
  const state = asSeenBy(user, holder);
  return units.map((wanted, i) => {
    const { key } = limits[i] as AppliedLimit;
    if (wanted <= 0 || !isReservedKey(key)) return wanted;
    const index = limits.findIndex((limit) => reservedKeyOf(limit.key) === key);
    const limit = limits[index] as AppliedLimit;
    const left = room(withReserved(state, limit, now), state.findPool(limit.key), state.findRow(holder), limit, now);
    return Math.max(0, Math.min(wanted, left - Math.max(0, units[index] as number)));
  });
}

/** The units of a call that passed without being judged, so that nobody knows what it has left to reserve. */
export function withNothingReserved(limits: Limits, units: readonly number[]): readonly number[] {
  return hasReservations(limits)
    ? units.map((cost, i) => (isReservation(limits[i] as AppliedLimit) ? 0 : cost))
    : units;
}

/** It is for reading one limit's pool, at or after the time for which it was made. */
class ReservedView extends OwnerState {
  private readonly source: OwnerState;
  private readonly reserved: Pool;
  private readonly now: number;

  constructor(source: OwnerState, reserved: Pool, now: number) {
    super();
    this.shareCountersOf(source);
    this.source = source;
    this.reserved = reserved;
    this.now = now;
  }

  override heldAt(pool: Pool, row: Row, at: number): number {
    return this.source.heldAt(pool, row, at) + this.source.heldAt(this.reserved, row, this.now);
  }
}
