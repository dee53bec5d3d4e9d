import { AsyncLocalStorage } from 'node:async_hooks';
import { type Cost, checkCost } from '../policy/cost.ts';
import type { Allowed, Held } from '../quota/decision.ts';

/** An admitted request whose handler is at work. */
export interface Running {
  readonly decision: Allowed | Held;
  readonly units: ReadonlySet<string>;
  reported?: Exclude<Cost, number>;
  over?: boolean;
}

export const running = new AsyncLocalStorage<Running>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when its handler ends.
 * The last report in each unit counts. Outside a guarded request it does nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: Cost): void {
  const call = running.getStore();
  if (!call) return;
  checkCost(cost, call.units);
  call.reported = { ...call.reported, ...(typeof cost === 'number' ? { requests: cost } : cost) };
  if (call.over) void settle(call.decision, call.reported);
}

/**
 * Runs a handler. A cancellation frees the slot but settles nothing, since the handler may go on spending.
 * With no report by its end the hold stays open, for work that it has left running.
 */
export async function run(call: Running, signal: AbortSignal | undefined, handle: () => unknown): Promise<unknown> {
  const free = (): Promise<void> => settle(call.decision, undefined);
  signal?.addEventListener('abort', free);
  try {
    signal?.throwIfAborted();
    return await running.run(call, handle);
  } finally {
    signal?.removeEventListener('abort', free);
    call.over = true;
    await settle(call.decision, call.reported);
  }
}

/** A store that fails here must not cost the client a finished result. The estimate stands, and the slot expires. */
async function settle(decision: Allowed | Held, cost: Cost | undefined): Promise<void> {
  if (!('settle' in decision)) return;
  await (cost === undefined ? decision.freeSlots() : decision.settle(cost).catch(decision.release)).catch(() => {});
}
