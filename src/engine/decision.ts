import { isEnforced, type Verdict } from '../counters/counters.ts';
import type { Allowed, Decision, Reading, Reason, Refused, Violation } from '../model/decision.ts';
import type { Limit, Scope } from '../model/limit.ts';
import type { Claim } from '../model/rules.ts';
import { OVERHEAD_UNIT } from '../policy/policy.ts';

/** For a call that no limit applies to. */
export const UNLIMITED: Allowed = Object.freeze({ allowed: true, remaining: Infinity, limits: [] });

/** A store's verdict on `claims`, as the caller sees it. */
export function decisionOf({ readings, violations, unavailable }: Verdict, claims: readonly Claim[]): Decision {
  if (unavailable) return refusal('unavailable', 'service');
  const limits = tightestFirst(readings, claims);
  const remaining = limits[0]?.remaining ?? Infinity;
  if (violations.length === 0) return { allowed: true, remaining, limits };

  const enforced = violations.filter(isEnforced);
  if (enforced.length > 0) return refusedBy(enforced, remaining, limits);
  return { allowed: true, remaining, limits, shadow: refusedBy(violations, remaining, limits) };
}

/** A refusal for which no counter was asked. */
export function refusal(reason: Reason, scope: Scope): Refused {
  return { allowed: false, reason, scope, remaining: 0, limits: [], violations: [] };
}

/** In shadow mode a caller is told of no limit, lest it slow down for one. A user's own pause still holds. */
export function inShadow(decision: Decision): Decision {
  if (decision.allowed) return decision.shadow ? { ...UNLIMITED, shadow: decision.shadow } : UNLIMITED;
  return decision.reason === 'paused' ? decision : { ...UNLIMITED, shadow: decision };
}

function refusedBy(all: readonly Violation[], remaining: number, limits: readonly Reading[]): Refused {
  const violations = all.length === 1 ? all : longestFirst(all);
  const { scope, waitMs } = violations[0] as Violation;
  return waitMs === Infinity
    ? { allowed: false, reason: 'too-costly', scope, remaining, limits, violations }
    : { allowed: false, reason: 'exhausted', scope, retryAfterMs: waitMs, remaining, limits, violations };
}

/** A tenant's part of a service limit goes by the name of the whole, and one of the two is enough. */
function longestFirst(violations: readonly Violation[]): Violation[] {
  const sorted = violations.toSorted((a, b) => b.waitMs - a.waitMs || 0);
  return sorted.filter(
    ({ scope, limit }, index) => index === sorted.findIndex((v) => v.scope === scope && v.limit.key === limit.key),
  );
}

function isShown({ shadow, unit }: Limit): boolean {
  return !shadow && unit !== OVERHEAD_UNIT;
}

/** The tightest limit has room for the fewest calls like this one; of equals, it is the one that resets last. */
function tightestFirst(readings: readonly Reading[], claims: readonly Claim[]): readonly Reading[] {
  if (readings.length === 1 && isShown((readings[0] as Reading).limit)) return readings;
  const callsUnder = (reading: Reading): number => reading.remaining / (claims[readings.indexOf(reading)]?.units || 1);
  const isTighter = (a: Reading, b: Reading): boolean => (callsUnder(a) - callsUnder(b) || b.resetMs - a.resetMs) < 0;
  // By insertion, since for so few `sort` would take a fifth of a decision's time.
  const sorted: Reading[] = [];
  for (const reading of readings) {
    if (!isShown(reading.limit)) continue;
    let at = sorted.length;
    for (; at > 0 && isTighter(reading, sorted[at - 1] as Reading); at--) sorted[at] = sorted[at - 1] as Reading;
    sorted[at] = reading;
  }
  return sorted;
}
