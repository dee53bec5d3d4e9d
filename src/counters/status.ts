import type { SharedReading } from '../model/decision.ts';
import type { OwnerState } from '../model/owner-state.ts';
import type { SharedPool } from '../model/shared-pool.ts';
import { statusUnderUserLimits } from '../model/status.ts';
import type { Call, SharedLimit, StoreStatus } from './counters.ts';
import { sharedReading } from './shared-reading.ts';

/** What every store answers to `Counters.status`, given the user's state and a function that finds each shared pool. */
export function statusOf(
  call: Call,
  user: OwnerState,
  poolOf: (shared: SharedLimit) => SharedPool,
  now: number,
): StoreStatus {
  const readingOf = (shared: SharedLimit): SharedReading => {
    const pool = poolOf(shared).asNextCallFindsIt(now);
    return sharedReading(shared, pool, pool.room(now), now);
  };
  return {
    limits: statusUnderUserLimits(user, call, now),
    shared: call.shared.filter(({ limit }) => !limit.shadow).map(readingOf),
  };
}
