// What a caller is told once `charge` or `preview` has judged its call. Replaying other processes' calls skips all this.

import { type AppliedLimit, expiryOf } from './applied-limit.ts';
import type { Reading, SharedReading, Violation } from './decision.ts';
import { type Limit, OVERHEAD_UNIT, type UserScope } from './limit.ts';
import type { LimitSet } from './limit-set.ts';
import { AGENTS, type Holder, type OwnerState, PERSON, type Pool, type Row } from './owner-state.ts';
import { withReserved } from './reservations.ts';
import { fits, isWithinShare, room, SLOT_WAIT_MS, waitMs } from './rules.ts';
import { asSeenBy } from './surplus.ts';
import { type Judgement, NO_ESTIMATE, NOT_COUNTED, roomNeededUnder, type Units } from './transaction.ts';

/** A call, as far as its user's limits are concerned. */
export interface UserCall {
  readonly holder: Holder;
  readonly limits: LimitSet;
  readonly units: Units;
  readonly renewsOn?: number | undefined;
}

export interface Verdict {
  /** The store's time. */
  readonly at: number;
  /** Under the user's enforced limits, tightest first. Concurrency limits that did not refuse come last. */
  readonly readings: readonly Reading[];
  /** Under the tightest limit that spans users, if that is tighter than all of `readings`. */
  readonly shared?: SharedReading | undefined;
  /** The call was charged unless one of these is enforced. A shadow limit among them was not charged either way. */
  readonly violations: readonly Violation[];
  /** The user's limits, as they were applied to the call. */
  readonly applied: readonly AppliedLimit[];
}

export const NO_VIOLATIONS: readonly Violation[] = [];

export function isEnforced(violation: Violation): boolean {
  return !violation.limit.shadow;
}

/**
 * Whether a reading can be the `remaining` that a caller is told. A concurrency limit can only if it refused the call.
 */
export function countsAsRemaining({ limit }: Reading, violations: readonly Violation[]): boolean {
  return limit.period.kind !== 'concurrent' || violations.some((violation) => violation.limit.key === limit.key);
}

export function tightestReading({ readings, violations }: Verdict): Reading | undefined {
  const first = readings[0];
  return first && countsAsRemaining(first, violations) ? first : undefined;
}

/** `sharedViolations` are those of the limits that span users. */
export function explain(
  user: OwnerState,
  { holder, limits: set, units }: UserCall,
  applied: readonly AppliedLimit[],
  { rooms, refusals }: Judgement,
  sharedViolations: readonly Violation[],
  now: number,
): Verdict {
  const state = asSeenBy(user, holder);
  const own = state.findRow(holder);
  // An empty array would get room for 17 readings at its first.
  const readings = new Array<Reading>(applied.length);
  let count = 0;
  let slotCount = 0;
  let violations = NO_VIOLATIONS;
  for (let i = 0; i < applied.length; i++) {
    const limit = applied[i] as AppliedLimit;
    if (units[i] === NOT_COUNTED || limit.isTally) continue;
    const written = set.limits[i] as Limit;
    const pool = state.poolOf(limit);
    const hasRefused = refusals.length > 0 && refusals.includes(i);
    let wait = Infinity;
    let remaining = rooms[i] as number;
    if (hasRefused) {
      const cost = roomNeededUnder(state, own, applied, units, i, now);
      const violation = violationOf(state, pool, own, limit, written, cost, now);
      wait = violation.waitMs;
      violations = [...violations, violation];
      // Reserved units come back in moments, as slots do, so they too are left out of a remainder only if they refused.
      if (violation.reserved) remaining = room(withReserved(state, own, limit, now), pool, own, limit, now);
    } else if (units[i] === NO_ESTIMATE) {
      // Such a remainder does not count down from call to call, and would hide the limit that does.
      continue;
    }
    if (limit.shadow || written.unit === OVERHEAD_UNIT) continue;

    const held = state.heldAt(pool, own, now);
    let resetMs = wait;
    if (wait === Infinity && remaining === 0) resetMs = waitMs(state, pool, own, limit, 1, now);
    else if (wait === Infinity) resetMs = (held > 0 ? state.nextExpiry(pool, own, now) : expiryOf(limit, now)) - now;
    const reading = {
      limit: written,
      allowance: limit.allowance,
      held,
      used: usedAt(state, pool, now),
      remaining,
      resetMs,
    };
    if (limit.kind === 'concurrent' && !hasRefused) readings[count + slotCount++] = reading;
    else {
      for (let at = count + slotCount; at > count; at--) readings[at] = readings[at - 1] as Reading;
      insertByTightness(readings, count++, reading, set.limits, units);
    }
  }
  // Setting the length would be a call into V8's runtime.
  while (readings.length > count + slotCount) readings.pop();
  return {
    at: now,
    readings,
    violations: sharedViolations.length === 0 ? violations : violations.concat(sharedViolations),
    applied,
  };
}

function violationOf(
  state: OwnerState,
  pool: Pool,
  own: Row,
  limit: AppliedLimit,
  written: Limit,
  units: number,
  now: number,
): Violation {
  const view = state.mayHaveReserved ? withReserved(state, own, limit, now) : state;
  if (view !== state && fits(state, pool, own, limit, units, now)) {
    return { scope: scopeOf(view, pool, own, limit, units, now), limit: written, waitMs: SLOT_WAIT_MS, reserved: true };
  }
  const scope = scopeOf(state, pool, own, limit, units, now);
  return { scope, limit: written, waitMs: waitMs(state, pool, own, limit, units, now) };
}

/** Which of a user's counters is too full for a refused call. */
function scopeOf(state: OwnerState, pool: Pool, own: Row, limit: AppliedLimit, units: number, now: number): UserScope {
  if (own === PERSON) return 'user';
  if (!isWithinShare(state, pool, own, limit, units, now)) return 'grant';
  return units <= limit.size - usedAt(state, pool, now) ? 'agents' : 'user';
}

function usedAt(state: OwnerState, pool: Pool, at: number): number {
  return state.heldAt(pool, PERSON, at) + state.heldAt(pool, AGENTS, at);
}

/**
 * The tightest limit has room for the fewest calls like this one; of equals, it is the one that resets last. For so few
 * readings, `sort` would take a fifth of a decision's time.
 */
function insertByTightness(
  sorted: Reading[],
  count: number,
  reading: Reading,
  limits: readonly Limit[],
  units: Units,
): void {
  let at = count;
  for (; at > 0; at--) {
    const other = sorted[at - 1] as Reading;
    const difference = callsLeft(reading, limits, units) - callsLeft(other, limits, units);
    if ((difference || other.resetMs - reading.resetMs) >= 0) break;
    sorted[at] = other;
  }
  sorted[at] = reading;
}

export function callsLeft({ limit, remaining }: Reading, limits: readonly Limit[], units: Units): number {
  return remaining / Math.max(1, units[limits.indexOf(limit)] as number);
}
