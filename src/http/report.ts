import { type Cost, checkCost } from '../policy/cost.ts';
import { amountsOf } from './costs.ts';
import type { Payment } from './payment.ts';

/** Tells each of a request's payments its part of the true cost. Throws if the cost is bad, or in a unit none counts. */
export function reportTo(payments: readonly Payment[], cost: Cost): void {
  if (payments.length === 0) return;
  checkCost(cost, new Set(payments.flatMap(({ units }) => [...units])));
  const amounts = Object.entries(typeof cost === 'number' ? amountsOf(cost) : cost);
  for (const payment of payments)
    payment.report(Object.fromEntries(amounts.filter(([unit]) => payment.units.has(unit))));
}
