import { type AppliedLimit, bucketStart, expiryOf } from './applied-limit.ts';
import { payFromCredit } from './credit.ts';
import type { Holder, OwnerState } from './owner-state.ts';
import { count, room } from './rules.ts';
import { openPool } from './transaction.ts';

/** No lease lasts longer, so units that one process does not spend are soon free for the others. */
export const MAX_LEASE_MS = 1000;

/** A process asks for units of a limit that spans users, to spend on its next calls without asking again. */
export interface LeaseRequest {
  /** The cost of the first call that is waiting. With less room than this, nothing is leased. */
  readonly least: number;
  /** The cost of all the calls that are waiting. */
  readonly waiting: number;
  /** What the process expects to need soon. */
  readonly expected: number;
}

export interface Lease {
  /** 0 if there was no room. */
  readonly units: number;
  /** For how long the units may be spent. */
  readonly lastsMs: number;
  readonly expiresAt: number;
}

/**
 * A lease is at most half of the room, and at most an eighth for calls that have not come yet, so near the limit it
 * shrinks to one call. It ends within the present bucket or calendar period, and is counted as of its end. That way no
 * call's units expire sooner than if it had been charged itself.
 */
export function lease(
  state: OwnerState,
  holder: Holder,
  limit: AppliedLimit,
  request: LeaseRequest,
  now: number,
): Lease {
  const { least, waiting, expected } = request;
  const pool = openPool(state, limit, now);
  const own = state.findRow(holder);
  const free = room(state, pool, own, limit, now);
  const expiry = expiryOf(limit, now);
  if (least > free) return { units: 0, lastsMs: 0, expiresAt: expiry };

  const { kind, perMs, bucketMs } = limit;
  const units = Math.max(least, Math.min(waiting, Math.floor(free / 2)), Math.min(expected, Math.floor(free / 8)));
  const edge = kind === 'calendar' ? expiry : bucketStart(now + perMs, bucketMs) + bucketMs - perMs;
  const lastsMs = units === least ? 0 : Math.min(MAX_LEASE_MS, edge - 1 - now);
  const expiresAt = kind === 'rolling' ? expiry + lastsMs : expiry;
  count(state, pool, own, units, expiresAt, bucketMs, now);
  if (state.credit) payFromCredit(state, now);
  return { units, lastsMs, expiresAt };
}
