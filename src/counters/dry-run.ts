import type { Violation } from '../model/decision.ts';
import { explain, type Verdict } from '../model/explain.ts';
import type { OwnerState } from '../model/owner-state.ts';
import type { SharedPool } from '../model/shared-pool.ts';
import { copyOfUse } from '../model/snapshot.ts';
import { refusalsOf, roomNeeded } from '../model/transaction.ts';
import { type Call, type SharedLimit, sharedViolation } from './counters.ts';

/** What every store answers to `Counters.dryRun`, given the user's state and a function that finds each shared pool. */
export function verdictsOf(
  calls: readonly Call[],
  user: OwnerState,
  poolOf: (call: Call, shared: SharedLimit) => SharedPool,
  now: number,
): Verdict[] {
  // The rules open pools as they go, so they get a copy.
  const state = copyOfUse(user);
  return calls.map((call) => {
    const sharedViolations = call.shared.flatMap((shared, i): Violation[] => {
      const units = roomNeeded(call.sharedUnits[i] as number);
      if (units <= 0) return [];
      const pool = poolOf(call, shared).asNextCallFindsIt(now);
      return pool.fits(units, now) ? [] : [sharedViolation(shared, pool.waitMs(units, now))];
    });
    const limits = call.limits.forUser(state, call.renewsOn, now);
    return explain(state, call, limits, refusalsOf(state, call.holder, limits, call.units, now), sharedViolations, now);
  });
}
