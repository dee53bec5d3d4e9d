import type { Hold } from '../engine/hold.ts';
import { type Cost, checkCost, totalsOf } from '../policy/cost.ts';

/**
 * Tells each of a request's holds its part of the true cost. Throws if the cost is bad or in a unit that none counts, or
 * if the quotas have been closed.
 */
export function reportTo(holds: readonly Hold[], cost: Cost): void {
  if (holds.length === 0) return;
  checkCost(cost, new Set(holds.flatMap(({ units }) => [...units])));
  for (const hold of holds) hold.checkCanCount();
  const amounts = Object.entries(totalsOf(cost));
  for (const hold of holds) hold.report(Object.fromEntries(amounts.filter(([unit]) => hold.units.has(unit))));
}
