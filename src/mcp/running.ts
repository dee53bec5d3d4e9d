import { AsyncLocalStorage } from 'node:async_hooks';
import { holdOf } from '../http/charge.ts';
import { reportTo } from '../http/report.ts';
import type { Allowed } from '../model/decision.ts';
import type { Cost } from '../policy/cost.ts';

/** The decision on the request whose handler is at work. */
export const running = new AsyncLocalStorage<Allowed>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when its handler ends.
 * The last report in each unit counts. Outside a guarded request it does nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: Cost): void {
  const hold = holdOf(running.getStore());
  if (hold) reportTo([hold], cost);
}

/** Runs a handler. A cancellation frees the slot but settles nothing, since the handler may go on spending. */
export async function run(decision: Allowed, signal: AbortSignal | undefined, handle: () => unknown): Promise<unknown> {
  const hold = holdOf(decision);
  const cancel = (): void => void hold?.freeSlots();
  signal?.addEventListener('abort', cancel);
  try {
    signal?.throwIfAborted();
    return await running.run(decision, handle);
  } finally {
    signal?.removeEventListener('abort', cancel);
    // Before the result goes out, since the client's next call may reach another process.
    await hold?.finish();
  }
}
