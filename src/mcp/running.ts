import { AsyncLocalStorage } from 'node:async_hooks';
import type { Payment } from '../http/payment.ts';
import { reportTo } from '../http/report.ts';
import type { Cost } from '../policy/cost.ts';

/** The payment of the request whose handler is at work. */
export const running = new AsyncLocalStorage<Payment>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when its handler ends.
 * The last report in each unit counts. Outside a guarded request it does nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: Cost): void {
  const payment = running.getStore();
  if (payment) reportTo([payment], cost);
}

/** Runs a handler. A cancellation frees the slot but settles nothing, since the handler may go on spending. */
export async function run(payment: Payment, signal: AbortSignal | undefined, handle: () => unknown): Promise<unknown> {
  const cancel = (): void => payment.cancel();
  signal?.addEventListener('abort', cancel);
  try {
    signal?.throwIfAborted();
    return await running.run(payment, handle);
  } finally {
    signal?.removeEventListener('abort', cancel);
    // Before the result goes out, since the client's next call may reach another process.
    await payment.end();
  }
}
