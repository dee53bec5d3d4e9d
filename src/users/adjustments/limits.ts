// The arithmetic of overrides.

import { type BasisPoints, ceilingOf, type Limit } from '../../model/limit.ts';
import type { Override } from '../../policy/adjustment.ts';
import { isLimit, type LimitEntry, limitsSchema } from '../../policy/limits.ts';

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
