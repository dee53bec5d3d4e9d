// A hold with `upTo` reserves what it may yet spend, so that parallel calls cannot each spend the same units. Reserved
// units are not use. They are counted in a pool of their own beside the limit's, and are renewed, freed and lapse as slots
// do. A call must fit beside them, but one that does not is only told to try again soon, and starves nobody.
//
// A call reserves its whole bound, even if less is left. A model call's bound is often far above its cost, so it reserves at most
// an eighth of its caller's allowance: eight run side by side on a fresh budget, and four once half is spent. Its caller's
// next call passes only when every earlier reservation fits. Other callers count no more of it than the agent's allowance.

import { type AppliedLimit, expiryOf } from './applied-limit.ts';
import { isPortion } from './holders.ts';
import { reservedKeyOf } from './limit.ts';
import { ABSENT, AGENTS, FIRST_GRANT, OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';
import { fits, room } from './rules.ts';

type Limits = readonly AppliedLimit[];

/** The most that a model call takes of an allowance while it runs, with its estimate. */
export function mostForOneCall(allowance: number): number {
  return Math.ceil(allowance / 8);
}

/** Whether this is the counter of what is reserved under another limit. */
export function isReservation({ kind, isTally }: AppliedLimit): boolean {
  return isTally && kind === 'concurrent';
}

/**
 * A view of the state in which what is reserved under `limit` counts as used, as the holder in row `own` finds it. It
 * is `state` itself if nothing is reserved.
 */
export function withReserved(state: OwnerState, own: Row, limit: AppliedLimit, now: number): OwnerState {
  const pool = state.findPool(reservedKeyOf(limit.key));
  if (pool === ABSENT || state.heldAt(pool, PERSON, now) + state.heldAt(pool, AGENTS, now) === 0) return state;
  return new ReservedView(state, reservedByRow(state, own, limit, now));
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
  return !state.mayHaveReserved || fits(withReserved(state, own, limit, now), pool, own, limit, units, now);
}

/**
 * How many units must be free for a call that costs `cost`. Under a budget, a hold with `upTo` needs no more than is left,
 * so that the last of the budget can be spent. It is charged in full all the same, which leaves nothing for another.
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
  if (!limits.some((other) => isReservation(other) && other.key === reservedKeyOf(limit.key))) return cost;
  return Math.min(cost, Math.max(1, room(state, state.findPool(limit.key), own, limit, now)));
}

/** How much of the room in a budget that spans users is reserved, for people or for agents. */
export function reservedOfShared(state: OwnerState, own: Row, limit: AppliedLimit, now: number): number {
  const held = (key: string, row: Row): number => {
    const pool = state.findPool(key);
    return pool === ABSENT ? 0 : state.heldAt(pool, row, now);
  };
  const { key, size, ceiling } = limit;
  const [byPeople, byAgents] = [held(reservedKeyOf(key), PERSON), held(reservedKeyOf(key), AGENTS)];
  // Agents' reservations never take the people's reserve, and people's come out of the reserve first.
  return own === PERSON
    ? byPeople + Math.min(byAgents, Math.max(0, ceiling - held(key, AGENTS)))
    : byAgents + Math.max(0, byPeople - Math.max(0, size - ceiling - held(key, PERSON)));
}

/** Which of a call's limits a reservation is made under. */
export function indexOfReserved(limits: Limits, reservation: AppliedLimit): number {
  return limits.findIndex(({ key }) => reservedKeyOf(key) === reservation.key);
}

/** Records the allowance of an agent that has just reserved, since other callers' limits do not say what it is. */
export function noteAllowance(
  state: OwnerState,
  own: Row,
  limits: Limits,
  reservation: AppliedLimit,
  now: number,
): void {
  if (own < FIRST_GRANT) return;
  const { key, allowance } = limits[indexOfReserved(limits, reservation)] as AppliedLimit;
  state.setEntries(state.openPool(allowanceKeyOf(key)), own, [expiryOf(reservation, now), allowance]);
}

/**
 * Names a pool that counts nothing: a grant's one entry there is its allowance, and the entry's expiry is ignored. The
 * allowance is stored as a counter because version 0.2 stores it so, and each version must read the other's snapshots.
 */
function allowanceKeyOf(key: string): string {
  return reservedKeyOf(`${key}+allowance`);
}

/** What is reserved in each row, as far as it stands in the way of the holder in row `own`. */
function reservedByRow(state: OwnerState, own: Row, limit: AppliedLimit, now: number): Map<Row, number> {
  const used = state.findPool(limit.key);
  const reserved = state.findPool(reservedKeyOf(limit.key));
  const allowances = state.findPool(allowanceKeyOf(limit.key));
  const leftOf = (most: number, row: Row): number => Math.max(0, most - state.heldAt(used, row, now));

  const byRow = new Map([PERSON, own].map((row) => [row, state.heldAt(reserved, row, now)]));
  let agents = 0;
  for (let row = FIRST_GRANT; row < state.rowCount; row++) {
    let units = state.heldAt(reserved, row, now);
    if (units === 0 || isPortion(state.agents[row - FIRST_GRANT])) continue;
    // A call that was admitted while the store was away has noted no allowance.
    const noted = allowances === ABSENT ? undefined : state.entries(allowances, row)[1];
    if (row !== own) units = Math.min(units, leftOf(noted ?? limit.allowance, row));
    byRow.set(row, units);
    agents += units;
  }
  return byRow.set(AGENTS, Math.min(agents, leftOf(limit.ceiling, AGENTS)));
}

/** It is for reading one limit's pool, at the time for which it was made. */
class ReservedView extends OwnerState {
  private readonly source: OwnerState;
  private readonly reservedByRow: ReadonlyMap<Row, number>;

  constructor(source: OwnerState, reservedByRow: ReadonlyMap<Row, number>) {
    super();
    this.shareCountersOf(source);
    this.source = source;
    this.reservedByRow = reservedByRow;
  }

  override heldAt(pool: Pool, row: Row, at: number): number {
    return this.source.heldAt(pool, row, at) + (this.reservedByRow.get(row) ?? 0);
  }
}
