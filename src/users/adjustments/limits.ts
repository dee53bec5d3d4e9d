// The arithmetic of overrides and top-ups.

import { type BasisPoints, ceilingOf, type Limit, MAX_UNITS } from '../../model/limit.ts';
import { periodAround } from '../../model/renewal.ts';
import type { Override } from '../../policy/adjustment.ts';
import { isLimit, type LimitEntry, limitsSchema } from '../../policy/limits.ts';
import type { StoredTopUp } from '../../settings/adjustments/store.ts';

/** A plan, a tenant or an operator. */
export interface LimitOwner {
  readonly limits: readonly Limit[];
  /** An operator has none, since people never spend its quota. */
  readonly reserve?: BasisPoints;
}

/**
 * The owner's limits under an override. Each that is written replaces the one of its unit and period, whose name and time
 * zone it keeps unless it has its own, or else is added. `unlimited` with no period lifts all but concurrency limits.
 * A tenant's billing day applies to all of its monthly budgets.
 */
export function overridden({ limits, reserve = 0 }: LimitOwner, override: Override | undefined): readonly Limit[] {
  const { limits: written, renewsOn } = override ?? {};
  // One that a later release stored may not parse, and must not fail the target's every call.
  const entries = (written && limitsSchema.safeParse(written).data) ?? [];
  let result = limits.filter((limit) => !entries.some((entry) => lifts(entry, limit)));
  for (const [index, entry] of entries.entries()) {
    if (!isLimit(entry)) continue;
    const old = result.find(({ key }) => key === entry.key);
    const { name = old?.name ?? entry.name, timeZone } = written?.[index] ?? {};
    const period = timeZone === undefined && old ? old.period : entry.period;
    const limit = { ...entry, name, period, ceiling: ceilingOf(entry.size, reserve) };
    result = old ? result.with(result.indexOf(old), limit) : [...result, limit];
  }
  return renewsOn === undefined ? result : result.map((limit) => renewingOn(renewsOn, limit));
}

function renewingOn(renewsOn: number, limit: Limit): Limit {
  const { period } = limit;
  return period.kind === 'calendar' && period.resets === 'monthly'
    ? { ...limit, period: { ...period, renewsOn } }
    : limit;
}

function lifts(entry: LimitEntry, { key, unit, period }: Limit): boolean {
  if (isLimit(entry)) return false;
  return entry.key === undefined ? entry.unit === unit && period.kind !== 'concurrent' : entry.key === key;
}

type TopUpTiming = Pick<StoredTopUp, 'amounts' | 'at' | 'lastEnds' | 'renewsOn'>;

/**
 * When a top-up stops adding to a limit: at the end of the period in which it was made. 0 if it never did. `renewsOn` is the
 * caller's. It decides only if the user had no month under way then, just as it does for their counter.
 */
export function topUpEnd(topUp: TopUpTiming, { key, unit, period }: Limit, renewsOn: number | undefined): number {
  if (period.kind !== 'calendar' || !Object.hasOwn(topUp.amounts, unit)) return 0;
  return periodAround(period, topUp.lastEnds[key] ?? 0, topUp.renewsOn ?? renewsOn, topUp.at).endsAt;
}

export function raised(limit: Limit, amount: number, reserve: BasisPoints = 0): Limit {
  const size = Math.min(MAX_UNITS, limit.size + amount);
  return { ...limit, size, ceiling: ceilingOf(size, reserve) };
}
