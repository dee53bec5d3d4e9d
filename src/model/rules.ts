// Every rule about who may spend what of one pool. With nobody calling, each rule only loosens as time passes. That is
// what makes a wait true, also when it is rounded up or is the longest of several.

import { type AppliedLimit, bucketStart, expiryOf } from './applied-limit.ts';
import { fairShare } from './fair-share.ts';
import { AGENTS, FIRST_GRANT, type OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';
import { firstTime } from './period.ts';

/** Nobody knows when a slot will be freed, so its wait is a hint. */
const SLOT_WAIT_MS = 1000;

/** Refusals cost an agent nothing, so this is what bounds a pool when an agent calls under ever new ids. */
const MAX_STARVED = 32;

/** Whether the holder in row `own` could make one call of `units` at `at`. */
export function fits(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, units: number, at: number): boolean {
  if (units > roomUnderCaps(state, pool, own, limit, at)) return false;
  if (units === 0 || !isContended(state, pool, own, at)) return true;
  // An agent that holds nothing may make one call of any size. Else a call larger than a fair share could wait for ever.
  const held = heldAgainstFairShare(state, pool, own, limit, at);
  return held === 0 || held + units <= fairShareOf(state, pool, own, limit, at);
}

/** What the holder can spend at `at`, in one call or many. Each unit that it takes leaves one less. */
export function room(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, at: number): number {
  const most = roomUnderCaps(state, pool, own, limit, at);
  if (most === 0 || !isContended(state, pool, own, at)) return most;
  const held = heldAgainstFairShare(state, pool, own, limit, at);
  return Math.min(most, Math.max(held === 0 ? 1 : 0, fairShareOf(state, pool, own, limit, at) - held));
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
  if (units > limit.allowance) return Infinity;
  if (limit.kind === 'concurrent') return SLOT_WAIT_MS;
  // The caps are searched first, since working out a fair share reads every grant.
  const latest = state.lastExpiry(pool);
  const underCaps = firstTime(now, latest, (at) => units <= roomUnderCaps(state, pool, own, limit, at));
  const passes = (at: number): boolean => fits(state, pool, own, limit, units, at);
  return (passes(underCaps) ? underCaps : firstTime(underCaps, latest, passes)) - now;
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
  if (agents <= held || 10 * most <= 9 * free - held) return most;
  // Busy agents stop a little short of the ceiling, so that a new agent's first calls pass: beside other agents, each
  // may hold at most nine times what stays free. A first unit is always allowed.
  return Math.min(most, Math.max(held === 0 ? 1 : 0, Math.floor((9 * free - held) / 10)));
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

function fairShareOf(state: OwnerState, pool: Pool, own: Row, { size, ceiling }: AppliedLimit, at: number): number {
  const wants = [Infinity];
  for (let row = FIRST_GRANT; row < state.rowCount; row++) {
    const wanted = state.starvedUntil(pool, row) > at ? Infinity : state.heldAt(pool, row, at);
    if (row !== own && wanted > 0) wants.push(wanted);
  }
  return Math.floor(fairShare(Math.min(ceiling, size - state.heldAt(pool, PERSON, at)), 90, wants));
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
  // A calendar budget is handed out afresh at one instant. An agent that lost that race once stays starved for as long
  // as it keeps calling, or it would lose the race again every other period.
  if (limit.kind === 'calendar' && units > 0 && state.starvedUntil(pool, own) > now) {
    markStarved(state, pool, own, limit, now);
  }
}
