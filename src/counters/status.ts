import type { SharedReading } from '../model/decision.ts';
import type { OwnerState } from '../model/owner-state.ts';
import type { SharedPool } from '../model/shared-pool.ts';
import { statusUnderUserLimits } from '../model/status.ts';
import { type Call, type SharedLimit, type StoreStatus, scopeOfTable } from './counters.ts';

/** What every store answers to `Counters.status`, given the user's state and a function that finds each shared pool. */
export function statusOf(
  call: Call,
  user: OwnerState,
  poolOf: (shared: SharedLimit) => SharedPool,
  now: number,
): StoreStatus {
  const readingOf = (shared: SharedLimit): SharedReading => {
    const pool = poolOf(shared).asNextCallFindsIt(now);
    const remaining = pool.room(now);
    const resetMs = remaining > 0 ? pool.resetMs(now) : pool.waitMs(1, now);
    return { scope: scopeOfTable(shared.table), limit: shared.limit, remaining, resetMs };
  };
  return {
    limits: statusUnderUserLimits(user, call, now),
    shared: call.shared.filter(({ limit }) => !limit.shadow).map(readingOf),
  };
}
