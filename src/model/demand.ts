// Demand is what a user would hold under a limit that refused nothing. A shadow limit's own counter stops at its size, so
// a tally beside it counts every call that was served. This file reads from that tally how large the limit had to be.

import type { AppliedLimit } from './applied-limit.ts';
import { freeNeededFor } from './headroom.ts';
import { type BasisPoints, MAX_UNITS, WHOLE } from './limit.ts';
import { ABSENT, AGENTS, type Holder, type OwnerState, PERSON } from './owner-state.ts';
import { asSeenBy } from './surplus.ts';

/** No unit or period has a `+` in its name. It is stored, so every later release must read it. */
const DEMAND = '+demand/';

/** Names the tally of a plan's limit. A trial size beside an enforced limit has the same demand as that limit. */
export function demandKeyOf(limitKey: string, plan: string | undefined): string {
  return limitKey.replace(/\/shadow$/, '') + DEMAND + encodeURIComponent(plan?.toWellFormed() ?? '');
}

export function isDemandTally({ key, isTally }: AppliedLimit): boolean {
  return isTally && key.includes(DEMAND);
}

/** The tally for `limit`. It has no size in units, so its ceiling and allowance are parts of the whole. */
export function demandTally(limit: AppliedLimit, key: string, reserve: BasisPoints, share: BasisPoints): AppliedLimit {
  return { ...limit, key, shadow: false, isTally: true, size: WHOLE, ceiling: WHOLE - reserve, allowance: share };
}

/**
 * The smallest size of the limit under which the holder could have come to hold what it does, and `more`. These are the
 * caps of rules.ts, solved for the size. Fair shares play no part, since they begin only after a refusal.
 */
export function sizeNeeded(user: OwnerState, holder: Holder, tally: AppliedLimit, more: number, at: number): number {
  const state = asSeenBy(user, holder);
  const pool = state.findPool(tally.key);
  if (pool === ABSENT) return more;
  const person = state.heldAt(pool, PERSON, at);
  const agents = state.heldAt(pool, AGENTS, at) + more;
  if (holder === undefined) return Math.min(MAX_UNITS, person + agents);

  const held = state.heldAt(pool, state.findRow(holder), at) + more;
  const needsHeadroom = agents > held && held > 1;
  const capacity = needsHeadroom ? agents - held + freeNeededFor(held) : agents;
  const size = Math.max(person + capacity, sizeWithPart(capacity, tally.ceiling), sizeWithPart(held, tally.allowance));
  return Math.min(MAX_UNITS, size);
}

/** The smallest size whose `part` comes to `units`. A ceiling and an allowance are never below one unit. */
function sizeWithPart(units: number, part: BasisPoints): number {
  return units <= 1 ? units : Math.ceil((units * WHOLE) / part);
}
