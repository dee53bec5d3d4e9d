// Every rule about who may spend what. With nobody calling, each of them only loosens as time passes. That is what
// makes a wait true, also when it is rounded up or is the longest of several.

import { HUNGRY_UNTIL, heldAt, lastExpiry, nextExpiry } from './counter.ts';
import type { Reading, Violation } from './decision.ts';
import type { Limit } from './limit.ts';
import { expiryOf, firstTime } from './period.ts';
import { counterOf, type Holder, markHungry, type Pool } from './pool.ts';

/** What one call asks of one limit. */
export interface Claim {
  readonly limit: Limit;
  readonly units: number;
  /** The most that this caller may hold. */
  readonly allowance: number;
}

/** Nobody knows when a slot will be released, so its wait is a hint. */
export const SLOT_WAIT_MS = 1000;

/** Why the call does not fit, if it does not. An agent that others have crowded out is marked as hungry. */
export function judge(pool: Pool, claim: Claim, holder: Holder, now: number): Violation | undefined {
  const { limit, units, allowance } = claim;
  if (units <= room(pool, claim, holder, now, 'one call')) return undefined;

  const waitMs = units > allowance ? Infinity : waitFor(pool, claim, holder, units, now);
  if (holder === undefined) return { scope: 'user', limit, waitMs };
  if (units > allowance - heldAt(counterOf(pool, holder), now)) return { scope: 'grant', limit, waitMs };
  markHungry(pool, limit, holder, now);
  return { scope: units > limit.size - usedAt(pool, now) ? 'user' : 'agents', limit, waitMs };
}

/** Where the caller stands after its call was admitted or refused. `waitMs` is this limit's own, if it refused. */
export function read(pool: Pool, claim: Claim, holder: Holder, now: number, waitMs = Infinity): Reading {
  const { limit, allowance } = claim;
  const own = counterOf(pool, holder);
  const remaining = room(pool, claim, holder, now, 'many calls');
  let resetMs = waitMs;
  if (resetMs === Infinity) {
    resetMs =
      remaining === 0
        ? waitFor(pool, claim, holder, 1, now)
        : (nextExpiry(own, now) ?? expiryOf(limit.period, now)) - now;
  }
  return { limit, allowance, held: heldAt(own, now), used: usedAt(pool, now), remaining, resetMs };
}

/** The most that the holder could take at `at`. */
function room(pool: Pool, claim: Claim, holder: Holder, at: number, taking: 'one call' | 'many calls'): number {
  const { size, ceiling } = claim.limit;
  const person = heldAt(pool.person, at);
  const agents = heldAt(pool.agents, at);
  // Agents count only up to their ceiling, so that neither an overrun nor a lowered limit eats the reserve.
  if (holder === undefined) return Math.max(0, size - person - Math.min(agents, ceiling));

  const held = heldAt(counterOf(pool, holder), at);
  const capacity = Math.min(ceiling, size - person);
  const free = capacity - agents;
  const firstCall = held === 0 ? 1 : 0;
  let most = Math.min(claim.allowance - held, free);

  // Room for a newcomer: beside other agents, hold at most nine times what stays free.
  if (agents > held) most = Math.min(most, Math.max(firstCall, Math.floor((9 * free - held) / 10)));

  // Fair parts bind an agent once it holds something. Else a call larger than a part could wait for ever.
  if (most > 0 && pool.agents[HUNGRY_UNTIL] > at && (held > 0 || taking === 'many calls')) {
    most = Math.min(most, Math.max(firstCall, fairPart(pool, holder, capacity, at) - held));
  }
  return Math.max(0, most);
}

/**
 * The most an agent may hold while another is hungry: an equal part of the capacity or, if it is more, an equal part
 * of what the lighter agents leave of nine tenths of it. The last tenth is theirs to grow into.
 */
function fairPart(pool: Pool, agent: string, capacity: number, at: number): number {
  let hungry = 0;
  const quiet: number[] = [];
  for (const [other, grant] of pool.grants) {
    if (other === agent) continue;
    const held = heldAt(grant, at);
    if (grant[HUNGRY_UNTIL] > at) hungry++;
    else if (held > 0) quiet.push(held);
  }
  if (hungry === 0) return Infinity;

  const members = 1 + hungry + quiet.length;
  let sharing = members;
  let spare = Math.floor((9 * capacity) / 10);
  for (const held of quiet.sort((a, b) => a - b)) {
    if (held * sharing >= spare) break;
    spare -= held;
    sharing--;
  }
  return Math.floor(Math.max(capacity / members, spare / sharing));
}

function waitFor(pool: Pool, claim: Claim, holder: Holder, units: number, now: number): number {
  if (claim.limit.period.kind === 'concurrent') return SLOT_WAIT_MS;
  const allExpired = Math.max(lastExpiry(pool.person), lastExpiry(pool.agents));
  return firstTime(now, allExpired, (at) => units <= room(pool, claim, holder, at, 'one call')) - now;
}

function usedAt(pool: Pool, at: number): number {
  return heldAt(pool.person, at) + heldAt(pool.agents, at);
}
