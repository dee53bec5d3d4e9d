// What `upTo` adds to a call. The rules are in model/reservations.ts.

import { QuotaError } from '../common/errors.ts';
import { type Limit, MAX_UNITS, reservedKeyOf } from '../model/limit.ts';
import { type Amounts, amountOf, type Cost } from '../policy/cost.ts';
import { SLOT_MS } from '../policy/limits.ts';

/** The counter of what running calls have reserved under one of a user's limits. */
export function reservationOf(limit: Limit): Limit {
  const period = { kind: 'concurrent', perMs: SLOT_MS } as const;
  return { ...limit, key: reservedKeyOf(limit.key), period, size: 0, ceiling: 0, shadow: false };
}

/** The counters for a hold that reserves in `units`, under its user's own rates and budgets. */
export function reservationsFor(limits: readonly Limit[], units: readonly string[]): Limit[] {
  return limits
    .filter(({ unit, period, tallyOf }) => units.includes(unit) && period.kind !== 'concurrent' && !tallyOf)
    .map(reservationOf);
}

/** What a hold reserves in a unit. An estimate of 0 already holds 1. */
export function reservedIn(unit: string, cost: Cost, upTo: Amounts): number {
  const estimate = amountOf(cost, unit);
  const held = estimate === undefined ? 0 : Math.max(1, estimate);
  return Math.max(0, Math.min(MAX_UNITS, upTo[unit] as number) - held);
}

/** `cost` must have been checked. */
export function checkUpTo(upTo: Amounts, cost: Cost, units: ReadonlySet<string>): void {
  if (typeof upTo !== 'object' || upTo === null || Array.isArray(upTo)) {
    throw new QuotaError('invalid-cost', 'upTo must be amounts by unit, such as { tokens: 4096 }');
  }
  for (const [unit, most] of Object.entries(upTo)) {
    if (!units.has(unit)) {
      const known = [...units].join(', ');
      throw new QuotaError('invalid-cost', `upTo is in ${JSON.stringify(unit)}, but the policy counts only ${known}`);
    }
    const least = amountOf(cost, unit) ?? 0;
    if ((Number.isInteger(most) || most === Infinity) && most >= least) continue;
    const rule = `must be Infinity or a whole number of at least ${least}, since it includes the cost`;
    const found = typeof most === 'number' ? most : `of type ${typeof most}`;
    throw new QuotaError('invalid-cost', `upTo.${unit} ${rule}, but is ${found}`);
  }
}
