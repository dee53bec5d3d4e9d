// Every rule about who may spend what of one pool. With nobody calling, each rule only loosens as time passes. That is
// what makes a wait true, also when it is rounded up or is the longest of several.

import { type AppliedLimit, BUCKETS, bucketStart, expiryOf } from './applied-limit.ts';
import { firstPassing } from './bisect.ts';
import { outgrowsCredit } from './credit.ts';
import { fairShare } from './fair-share.ts';
import { freeNeededFor, roomBesideOtherAgents } from './headroom.ts';
import { isPortion } from './holders.ts';
import { endLargeCall, largeCallAhead, setLargeCall } from './large-call.ts';
import { AGENTS, FIRST_GRANT, type OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';

/** Nobody knows when a slot or a reservation will be freed, so its wait is a hint. */
export const SLOT_WAIT_MS = 1000;

/** Refusals cost an agent nothing, so this is what bounds a pool when an agent calls under ever new ids. */
const MAX_STARVED = 32;

/** Whether the holder in row `own` could make one call of `units` at `at`. */
export function fits(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, units: number, at: number): boolean {
  if (units > roomUnderCaps(state, pool, own, limit, at)) return false;
  if (units === 0 || !isContended(state, pool, own, at)) return true;
  const held = heldAgainstFairShare(state, pool, own, limit, at);
  if (held === 0 && mayExceedFairShare(state, pool, own, limit, units, at)) return true;
  return held + units <= fairShareOf(state, pool, own, limit, at);
}

/** What the holder can spend at `at`, in one call or many. Each unit that it takes leaves one less. */
export function room(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, at: number): number {
  const most = roomUnderCaps(state, pool, own, limit, at);
  if (most === 0 || !isContended(state, pool, own, at)) return most;
  const held = heldAgainstFairShare(state, pool, own, limit, at);
  const least = held === 0 && mayExceedFairShare(state, pool, own, limit, 1, at) ? 1 : 0;
  return Math.min(most, Math.max(least, fairShareOf(state, pool, own, limit, at) - held));
}

/** How long until a call that does not fit now will fit. `Infinity` if it never can. */
export function waitMs(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  now: number,
): number {
  if (units > limit.allowance || outgrowsCredit(state, limit, units, now)) return Infinity;
  if (limit.kind === 'concurrent') return SLOT_WAIT_MS;
  // The caps are searched first, since working out a fair share reads every grant.
  const latest = Math.max(state.lastExpiry(pool), largeCallAhead(state, own, limit, now)?.goesFirstUntil ?? 0);
  const underCaps = firstPassing(now, latest, (at) => units <= roomUnderCaps(state, pool, own, limit, at));
  const passes = (at: number): boolean => fits(state, pool, own, limit, units, at);
  return (passes(underCaps) ? underCaps : firstPassing(underCaps, latest, passes)) - now;
}

/** The room that the limit, the reserve and the share leave. */
function roomUnderCaps(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, at: number): number {
  const { size, ceiling, allowance } = limit;
  const person = state.heldAt(pool, PERSON, at);
  const agents = state.heldAt(pool, AGENTS, at);
  // Agents count only up to their ceiling, so that neither an overrun nor a lowered limit eats the reserve.
  if (own === PERSON) return Math.max(0, size - person - Math.min(agents, ceiling));

  const held = state.heldAt(pool, own, at);
  const free = Math.min(ceiling, size - person) - agents;
  const most = Math.max(0, Math.min(allowance - held, free));
  const withHeadroom = roomBesideOtherAgents(held, free);
  if (agents <= held || most <= withHeadroom) return most;
  // A first unit needs no headroom.
  return Math.min(most, Math.max(held === 0 ? 1 : 0, withHeadroom));
}

/** Fair shares apply only while some agent is starved, so the usual call pays nothing for them. */
function isContended(state: OwnerState, pool: Pool, own: Row, at: number): boolean {
  return own !== PERSON && state.starvedUntil(pool, AGENTS) > at;
}

/**
 * The agents' counter frees a bucket's units together, a little after some grants do. A starved agent's units count
 * until then. Otherwise it would spend, in that gap, what was left free for the others.
 */
function heldAgainstFairShare(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, at: number): number {
  if (state.starvedUntil(pool, own) <= at) return state.heldAt(pool, own, at);
  const oldestBucket = bucketStart(state.nextExpiry(pool, AGENTS, at), limit.bucketMs);
  return state.heldAt(pool, own, Math.min(at, oldestBucket - 1));
}

function fairShareOf(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, at: number): number {
  const capacity = Math.min(limit.ceiling, limit.size - state.heldAt(pool, PERSON, at));
  const shareOf = (units: number, without?: Row): number => {
    const wants = [Infinity];
    for (let row = FIRST_GRANT; row < state.rowCount; row++) {
      const wanted = row === own || row === without ? 0 : wantOf(state, pool, row, limit, at);
      if (wanted > 0) wants.push(wanted);
    }
    return Math.floor(fairShare(Math.max(0, units), 90, wants));
  };
  const share = shareOf(capacity);
  const large = largeCallAhead(state, own, limit, at);
  // Nothing expires within a budget's period, so room can only be made in the next.
  if (large === undefined || (at < limit.endsAt && limit.endsAt < large.until)) return share;
  const besideLargeCall = shareOf(capacity - freeNeededFor(large.units), state.findRow(large.agent));
  // What an agent was told that it had left of a budget stays true in the next period.
  const leftOver = limit.kind === 'calendar' ? share - usedLastPeriod(state, pool, own, limit, at) : 0;
  return Math.min(share, Math.max(besideLargeCall, leftOver));
}

/** A budget is handed out afresh at one instant. So an agent is taken to want as much as it used in the last period. */
function wantOf(state: OwnerState, pool: Pool, row: Row, limit: AppliedLimit, at: number): number {
  if (isPortion(state.agents[row - FIRST_GRANT])) return 0;
  if (state.starvedUntil(pool, row) > at) return Infinity;
  const held = state.heldAt(pool, row, at);
  return limit.kind === 'calendar' ? Math.max(held, usedLastPeriod(state, pool, row, limit, at)) : held;
}

/** What a holder used of a budget in the period before the one that `at` lies in. */
function usedLastPeriod(
  state: OwnerState,
  pool: Pool,
  row: Row,
  { startsAt, endsAt }: AppliedLimit,
  at: number,
): number {
  return state.heldAt(pool, row, (at < endsAt ? startsAt : endsAt) - 1) - state.heldAt(pool, row, at);
}

/** An agent that holds nothing may make one call of any size. Only another agent's large call goes ahead of that. */
function mayExceedFairShare(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  at: number,
): boolean {
  // A new agent's first unit never waits for a large call. An agent that held units a window ago is not new.
  const isNewcomer =
    units === 1 && state.starvedUntil(pool, own) <= at && state.heldAt(pool, own, at - limit.perMs) === 0;
  return isNewcomer || (largeCallAhead(state, own, limit, at)?.goesFirstUntil ?? 0) <= at;
}

/** Whether the other agents should make room for a refused call: a fair share is too small, and no other is waiting. */
export function isLargeCall(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  now: number,
): boolean {
  if (units === 1 || state.heldAt(pool, own, now) > 0 || largeCallAhead(state, own, limit, now)) return false;
  return freeNeededFor(units) > fairShareOf(state, pool, own, limit, now);
}

/** Under a budget, room is kept for the first twentieth of the next period, so a call that never comes strands nothing. */
export function makeRoom(state: OwnerState, own: Row, limit: AppliedLimit, units: number, now: number): void {
  const agent = state.agents[own - FIRST_GRANT] as string;
  const { kind, endsAt, nextEndsAt } = limit;
  const [goesFirstUntil, until] =
    kind === 'calendar'
      ? [0, endsAt + Math.floor((nextEndsAt - endsAt) / BUCKETS)]
      : [expiryOf(limit, now), starvationEnd(limit, now)];
  setLargeCall(state, limit, { agent, units, goesFirstUntil, until });
}

/** Whether a refused call was within the caller's own share, so that only other callers' use stood in its way. */
export function isWithinShare(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  now: number,
): boolean {
  return units <= limit.allowance - state.heldAt(pool, own, now);
}

/** Whether a refusal starves the agent: it was within its share, and not too many others are starved already. */
export function starves(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  units: number,
  now: number,
): boolean {
  if (own === PERSON || own === AGENTS || !isWithinShare(state, pool, own, limit, units, now)) return false;
  if (state.starvedUntil(pool, own) > now || state.starvedUntil(pool, AGENTS) <= now) return true;
  let starved = 0;
  for (let row = FIRST_GRANT; row < state.rowCount; row++) if (state.starvedUntil(pool, row) > now) starved++;
  return starved < MAX_STARVED;
}

/** An agent that is refused at `now` stays starved for two windows. */
export function starvationEnd(limit: AppliedLimit, now: number): number {
  return limit.kind === 'calendar' ? limit.nextEndsAt : expiryOf(limit, expiryOf(limit, now));
}

export function markStarved(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, now: number): void {
  const until = starvationEnd(limit, now);
  for (const row of [own, AGENTS]) state.setStarvedUntil(pool, row, Math.max(until, state.starvedUntil(pool, row)));
}

/** Counts `units` for a holder until `expiresAt`, or gives them back if they are negative. It asks no rule. */
export function count(
  state: OwnerState,
  pool: Pool,
  own: Row,
  units: number,
  expiresAt: number,
  bucketMs: number,
  now: number,
): void {
  if (units === 0 || expiresAt <= now) return;
  const before = units < 0 ? state.heldAt(pool, own, now) : 0;
  state.add(pool, own, units, expiresAt, bucketMs, now);
  if (own < FIRST_GRANT) return;
  // A grant may have held less than it gives back, and the other grants' units must stay in the sum.
  state.add(pool, AGENTS, units < 0 ? state.heldAt(pool, own, now) - before : units, expiresAt, bucketMs, now);
}

/** Counts the units of a call that is admitted at `now`. */
export function take(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, units: number, now: number): void {
  count(state, pool, own, units, expiryOf(limit, now), limit.bucketMs, now);
  endLargeCall(state, own, limit, units);
}
