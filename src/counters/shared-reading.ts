import type { SharedReading } from '../model/decision.ts';
import { callsLeft, tightestReading, type Verdict } from '../model/explain.ts';
import type { SharedPool } from '../model/shared-pool.ts';
import { NO_ESTIMATE } from '../model/transaction.ts';
import { type Call, type SharedLimit, scopeOfTable } from './counters.ts';

/**
 * Adds a reading for the tightest limit that spans users, if that has room for fewer calls like this one than the user's
 * own limits. `pools` has one for each of the call's shared limits that counts it.
 */
export function withSharedReading(verdict: Verdict, call: Call, pools: readonly (SharedPool | undefined)[]): Verdict {
  const { at, readings, violations, applied } = verdict;
  const tightest = tightestReading(verdict);
  let fewestCalls = tightest ? callsLeft(tightest, call.limits.limits, call.units) : Infinity;
  let shared: SharedReading | undefined;
  for (let i = 0; i < pools.length; i++) {
    const pool = pools[i];
    const { limit } = call.shared[i] as SharedLimit;
    const cost = call.sharedUnits[i] || 1;
    if (pool === undefined || limit.shadow || call.sharedUnits[i] === NO_ESTIMATE) continue;
    // The calls that spend the remainder may make the pool shared, so it must leave headroom already.
    if (call.sharedUnits[i] === 0) pool.noteUserIfInUse(at);
    if (pool.hasPlenty(Math.min(fewestCalls * cost, limit.size + 1), at)) continue;
    const remaining = pool.room(at);
    if (remaining / cost >= fewestCalls) continue;
    fewestCalls = remaining / cost;
    shared = sharedReading(call.shared[i] as SharedLimit, pool, remaining, at);
  }
  return shared === undefined ? verdict : { at, readings, shared, violations, applied };
}

/** `remaining` is the pool's `room`. */
export function sharedReading(
  { table, limit }: SharedLimit,
  pool: SharedPool,
  remaining: number,
  now: number,
): SharedReading {
  const resetMs = remaining > 0 ? pool.resetMs(now) : pool.waitMs(1, now);
  return { scope: scopeOfTable(table), limit, remaining, resetMs };
}
