import { AsyncLocalStorage } from 'node:async_hooks';
import { type Cost, checkCost } from '../policy/cost.ts';
import type { Allowed, Held } from '../quota/decision.ts';

/** An admitted request whose handler is at work. */
export interface Running {
  readonly decision: Allowed | Held;
  readonly units: ReadonlySet<string>;
  reported?: Exclude<Cost, number>;
}

export const running = new AsyncLocalStorage<Running>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when it ends or is cancelled.
 * The last report in each unit counts. Outside a guarded request it does nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: Cost): void {
  const call = running.getStore();
  if (!call) return;
  checkCost(cost, call.units);
  call.reported = { ...call.reported, ...(typeof cost === 'number' ? { requests: cost } : cost) };
}

/** Runs a handler, and settles its hold when it returns, throws or is cancelled. */
export async function run(call: Running, signal: AbortSignal | undefined, handle: () => unknown): Promise<unknown> {
  const { decision } = call;
  // A store that fails here must not cost the client a finished result. The estimate stands, and the slot expires.
  const settle = async (): Promise<void> => {
    if ('settle' in decision) await decision.settle(call.reported ?? {}).catch(() => {});
  };
  signal?.addEventListener('abort', settle);
  try {
    signal?.throwIfAborted();
    return await running.run(call, handle);
  } finally {
    signal?.removeEventListener('abort', settle);
    await settle();
  }
}
