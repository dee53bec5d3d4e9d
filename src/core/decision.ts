import { isEnforced, type Verdict } from '../counters/counters.ts';
import type { Decision, Reading, Reason, Refused } from '../quota/decision.ts';
import type { Scope } from '../quota/limit.ts';
import type { Claim } from '../quota/rules.ts';

/** A store's verdict on `claims`, as the caller sees it. */
export function decisionOf({ readings, violations }: Verdict, claims: readonly Claim[]): Decision {
  const limits = tightestFirst(readings, claims);
  const remaining = limits[0]?.remaining ?? Infinity;
  if (violations.length === 0) return { allowed: true, remaining, limits };

  const enforced = violations.filter(isEnforced).sort((a, b) => b.waitMs - a.waitMs || 0);
  const [longest] = enforced;
  if (longest === undefined) return { allowed: true, remaining, limits };
  const { scope, waitMs } = longest;
  return waitMs === Infinity
    ? { allowed: false, reason: 'too-costly', scope, remaining, limits, violations: enforced }
    : { allowed: false, reason: 'exhausted', scope, retryAfterMs: waitMs, remaining, limits, violations: enforced };
}

/** A refusal for which no counter was asked. */
export function refusal(reason: Reason, scope: Scope): Refused {
  return { allowed: false, reason, scope, remaining: 0, limits: [], violations: [] };
}

/** The tightest limit has room for the fewest calls like this one; of equals, it is the one that resets last. */
function tightestFirst(readings: readonly Reading[], claims: readonly Claim[]): readonly Reading[] {
  if (readings.length === 1 && !readings[0]?.limit.shadow) return readings;
  return readings
    .map((reading, index) => ({ reading, calls: reading.remaining / (claims[index]?.units || 1) }))
    .filter(({ reading }) => !reading.limit.shadow)
    .sort((a, b) => a.calls - b.calls || b.reading.resetMs - a.reading.resetMs)
    .map(({ reading }) => reading);
}
