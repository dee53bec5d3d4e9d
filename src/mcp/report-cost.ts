import { AsyncLocalStorage } from 'node:async_hooks';
import { holdOf } from '../http/charge.ts';
import { reportTo } from '../http/report-cost.ts';
import type { Allowed } from '../model/decision.ts';
import type { Cost } from '../policy/cost.ts';

/** The decision on the request whose handler is at work. */
export const currentDecision = new AsyncLocalStorage<Allowed>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when its handler or its task ends.
 * The last report in each unit counts. Outside a guarded request it does nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: Cost): void {
  const hold = holdOf(currentDecision.getStore());
  if (hold) reportTo([hold], cost);
}
