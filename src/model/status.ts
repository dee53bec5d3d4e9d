// Where a caller stands under its user's limits, found without making a call.

import type { AppliedLimit } from './applied-limit.ts';
import { creditLeft, ledgerOf } from './credit.ts';
import type { Reading } from './decision.ts';
import { explain, NO_VIOLATIONS, type UserCall } from './explain.ts';
import type { Limit } from './limit.ts';
import type { OwnerState } from './owner-state.ts';
import { withReserved } from './reservations.ts';
import { room, SLOT_WAIT_MS } from './rules.ts';
import { copyOfUse } from './snapshot.ts';
import { asSeenBy, heldByCallerAlone } from './surplus.ts';
import { isOpen, judge, NO_REFUSALS, openPool } from './transaction.ts';

/** Unlike a `Reading`, it has no figure of any other caller's use. */
export interface LimitStatus {
  readonly limit: Limit;
  readonly allowance: number;
  /** What this caller alone holds, even if it shares its allowance with other new agents. */
  readonly spent: number;
  /** What it can spend now. */
  readonly remaining: number;
  /** How much more it could spend, but for what running calls have reserved. */
  readonly reserved: number;
  /** If nothing remains, the wait; else the time until the caller's oldest use expires. */
  readonly resetMs: number;
  /** For a budget: the credit that its user has left in that unit, if they have had any. */
  readonly credit?: number;
}

/** One for each enforced limit that the call counts under, in the order of a decision's. It leaves `user` as it is. */
export function statusUnderUserLimits(user: OwnerState, call: UserCall, now: number): LimitStatus[] {
  const applied = call.limits.forUser(user, call.renewsOn, now);
  const state = withOpenPools(user, applied, now);
  const seen = asSeenBy(state, call.holder);
  const own = seen.findRow(call.holder);

  function statusOf({ limit, allowance, remaining: unspent, resetMs }: Reading): LimitStatus {
    const appliedLimit = applied[call.limits.limits.indexOf(limit)] as AppliedLimit;
    const pool = state.findPool(limit.key);
    const spent = heldByCallerAlone(state, pool, call.holder, now);
    const remaining = room(withReserved(seen, own, appliedLimit, now), pool, own, appliedLimit, now);
    const reserved = unspent - remaining;
    const waitsForRunningCalls = remaining === 0 && reserved > 0;
    const ledger = limit.period.kind === 'calendar' ? ledgerOf(state.credit, limit.unit) : undefined;
    const figures = { spent, remaining, reserved, ...(ledger && { credit: creditLeft(ledger, now) }) };
    return { limit, allowance, ...figures, resetMs: waitsForRunningCalls ? SLOT_WAIT_MS : resetMs };
  }

  const { rooms } = judge(state, call.holder, applied, call.units, now);
  return explain(state, call, applied, { rooms, refusals: NO_REFUSALS }, NO_VIOLATIONS, now).readings.map(statusOf);
}

/** The state as a call would find it. That is a copy if opening a pool would change anything. */
export function withOpenPools(state: OwnerState, limits: readonly AppliedLimit[], now: number): OwnerState {
  if (limits.every((limit) => isOpen(state, limit, now))) return state;
  const copy = copyOfUse(state);
  for (const limit of limits) openPool(copy, limit, now);
  return copy;
}
