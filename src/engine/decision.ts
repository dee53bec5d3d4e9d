import type { StoreVerdict } from '../counters/counters.ts';
import { type Allowed, type Decision, type Reading, type Refused, refusal, type Violation } from '../model/decision.ts';
import { isEnforced, tightestReading } from '../model/explain.ts';

/** A promise only if the decision had to wait, since a promise costs about as much as deciding. */
export type Decided = Decision | Promise<Decision>;

/** For a call that no limit applies to. */
export const UNLIMITED: Allowed = Object.freeze({ allowed: true, remaining: Infinity, limits: [] });

/** A store's verdict, as the caller sees it. */
export function decisionOf(verdict: StoreVerdict): Decision {
  const { readings, shared, violations, unavailable } = verdict;
  if (unavailable) return refusal('unavailable', 'service');
  const decision = judge(violations, (shared ?? tightestReading(verdict))?.remaining ?? Infinity, readings);
  return shared === undefined ? decision : { ...decision, shared };
}

function judge(violations: readonly Violation[], remaining: number, limits: readonly Reading[]): Decision {
  if (violations.length === 0) return { allowed: true, remaining, limits };
  const enforced = violations.filter(isEnforced);
  if (enforced.length > 0) return refusedBy(enforced, remaining, limits);
  return { allowed: true, remaining, limits, shadow: refusedBy(violations, remaining, limits) };
}

/** Whether only running calls keep a call out: they have its slots, or have reserved what it needs. */
export function isBusy(decision: Decision): decision is Refused & { readonly reason: 'exhausted' } {
  return (
    decision.reason === 'exhausted' &&
    decision.violations.every(({ limit, reserved }) => reserved || limit.period.kind === 'concurrent')
  );
}

/** In shadow mode a caller is told of no limit, so that it does not slow down for one. */
export function inShadow(decision: Decision): Decision {
  if (decision.allowed) return decision.shadow ? { ...UNLIMITED, shadow: decision.shadow } : UNLIMITED;
  return appliesInShadow(decision) ? decision : { ...UNLIMITED, shadow: decision };
}

/** A pause or a block refuses a call even in shadow mode. */
export function appliesInShadow({ reason, blocked }: Refused): boolean {
  return reason === 'paused' || blocked === true;
}

function refusedBy(all: readonly Violation[], remaining: number, limits: readonly Reading[]): Refused {
  const violations = all.length === 1 ? all : firstPerLimit(all.toSorted((a, b) => b.waitMs - a.waitMs || 0));
  const { scope, waitMs } = violations[0] as Violation;
  return waitMs === Infinity
    ? { allowed: false, reason: 'too-costly', scope, remaining, limits, violations }
    : { allowed: false, reason: 'exhausted', scope, retryAfterMs: waitMs, remaining, limits, violations };
}

/** Keeps the first entry for each limit. A service limit and a tenant's fair share of it have the same scope and key. */
export function firstPerLimit<T extends Pick<Violation, 'scope' | 'limit'>>(entries: readonly T[]): T[] {
  return entries.filter(
    ({ scope, limit }, index) => index === entries.findIndex((e) => e.scope === scope && e.limit.key === limit.key),
  );
}
