// The steps of a decision under one limit: judge the claim, take it if every limit agreed, and read the result.

import type { Reading, Violation } from './decision.ts';
import type { Limit, UserScope } from './limit.ts';
import { expiryOf, firstTime, grainOf } from './period.ts';
import { AGENTS, type Counter, type Holder, PERSON, type Pool } from './pool.ts';
import { type Claim, markHungry, room } from './rules.ts';

/** Nobody knows when a slot will be released, so its wait is a hint. */
export const SLOT_WAIT_MS = 1000;

export interface Judgement {
  readonly pool: Pool;
  readonly own: Counter;
  readonly claim: Claim;
  /** What the caller could spend before this call. */
  readonly remaining: number;
  readonly violation: Violation | undefined;
}

export function judge(pool: Pool, holder: Holder, claim: Claim, now: number): Judgement {
  const own = pool.open(holder);
  pool.clearIfIdle(own, now);
  let remaining = room(pool, own, claim, now, false);
  let violation: Violation | undefined;
  if (claim.units > remaining && claim.units > room(pool, own, claim, now, true)) {
    violation = refuse(pool, own, claim, now);
    remaining = room(pool, own, claim, now, false);
  }
  return { pool, own, claim, remaining, violation };
}

/** Holds `units` for a call made at `at`, or gives them back if they are negative. */
export function take(pool: Pool, own: Counter, limit: Limit, units: number, at: number, now: number): void {
  const expiresAt = expiryOf(limit.period, at);
  if (units === 0 || expiresAt <= now) return;
  const grainMs = grainOf(limit.period);
  const before = units < 0 ? pool.heldAt(own, now) : 0;
  pool.add(own, units, expiresAt, grainMs, now);
  if (own === PERSON || own === AGENTS) return;

  pool.add(AGENTS, units < 0 ? pool.heldAt(own, now) - before : units, expiresAt, grainMs, now);
  // A calendar budget is handed out afresh at one instant. An agent that lost that race once keeps its part for as
  // long as it keeps calling, or it would lose the race again every other period.
  if (limit.period.kind === 'calendar' && units > 0 && pool.hungryUntil(own) > now) markHungry(pool, own, limit, now);
}

/**
 * Corrects what a call made at `at` holds. More units belong to its calendar period, even one that is over. Under any
 * other limit they count from now if the call's own have expired, or a long call would be free.
 */
export function correct(pool: Pool, own: Counter, limit: Limit, units: number, at: number, now: number): void {
  pool.clearIfIdle(own, now);
  const isLate = units > 0 && limit.period.kind !== 'calendar' && expiryOf(limit.period, at) <= now;
  take(pool, own, limit, units, isLate ? now : at, now);
}

/** Where the caller stands, now that `taken` units were taken for it. */
export function read(
  { pool, own, claim, remaining: before, violation }: Judgement,
  taken: number,
  now: number,
): Reading {
  const { limit, allowance } = claim;
  const held = pool.heldAt(own, now);
  const remaining = Math.max(0, before - taken);
  let resetMs: number;
  if (violation !== undefined && violation.waitMs !== Infinity) resetMs = violation.waitMs;
  else if (remaining === 0) resetMs = waitFor(pool, own, { limit, allowance, units: 1 }, now);
  else resetMs = (held > 0 ? pool.nextExpiry(own, now) : expiryOf(limit.period, now)) - now;
  return { limit, allowance, held, used: usedAt(pool, now), remaining, resetMs };
}

function refuse(pool: Pool, own: Counter, claim: Claim, now: number): Violation {
  const { limit, units, allowance } = claim;
  let scope: UserScope = 'user';
  if (own !== PERSON && units > allowance - pool.heldAt(own, now)) {
    scope = 'grant';
  } else if (own !== PERSON) {
    markHungry(pool, own, limit, now);
    if (units <= limit.size - usedAt(pool, now)) scope = 'agents';
  }
  return { scope, limit, waitMs: units > allowance ? Infinity : waitFor(pool, own, claim, now) };
}

function waitFor(pool: Pool, own: Counter, claim: Claim, now: number): number {
  if (claim.limit.period.kind === 'concurrent') return SLOT_WAIT_MS;
  const allExpired = Math.max(pool.lastExpiry(PERSON), pool.lastExpiry(AGENTS));
  return firstTime(now, allExpired, (at) => claim.units <= room(pool, own, claim, at, true)) - now;
}

function usedAt(pool: Pool, at: number): number {
  return pool.heldAt(PERSON, at) + pool.heldAt(AGENTS, at);
}
