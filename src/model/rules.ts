// Every rule about who may spend what of one pool. With nobody calling, each only loosens as time passes. That is what
// makes a wait true, also when it is rounded up or is the longest of several.

import { fairLevel } from './fair.ts';
import type { Limit } from './limit.ts';
import { expiryOf, grainOf } from './period.ts';
import { AGENTS, type Counter, PERSON, type Pool } from './pool.ts';

/** What one call asks of one limit. */
export interface Claim {
  readonly limit: Limit;
  readonly units: number;
  /** The most that this caller may hold. */
  readonly allowance: number;
}

/** Refusals are free, so this is what bounds a pool when an agent calls under ever new ids. */
export const MAX_HUNGRY = 32;

/** The most that the holder of `own` could take at `at`. Each unit that it takes leaves one less. */
export function room(pool: Pool, own: Counter, claim: Claim, at: number, inOneCall: boolean): number {
  const { size, ceiling } = claim.limit;
  const person = pool.heldAt(PERSON, at);
  const agents = pool.heldAt(AGENTS, at);
  // Agents count only up to their ceiling, so that neither an overrun nor a lowered limit eats the reserve.
  if (own === PERSON) return Math.max(0, size - person - Math.min(agents, ceiling));

  const most = agentRoom(claim, person, agents, pool.heldAt(own, at));
  // Fair parts apply only while an agent is hungry, so the usual call pays nothing for them.
  if (most === 0 || pool.hungryUntil(AGENTS) <= at) return most;
  const capacity = Math.min(ceiling, size - person);
  return Math.max(0, Math.min(most, fairRoom(pool, own, claim.limit, capacity, at, inOneCall)));
}

/** An agent's room while nobody is hungry, by what the person holds, what all agents do, and what it does itself. */
export function agentRoom({ limit, allowance }: Claim, person: number, agents: number, held: number): number {
  const free = Math.min(limit.ceiling, limit.size - person) - agents;
  const most = Math.max(0, Math.min(allowance - held, free));
  if (agents <= held || 10 * most <= 9 * free - held) return most;
  // Room for a newcomer: beside other agents, hold at most nine times what stays free. A first unit is always allowed.
  return Math.min(most, Math.max(held === 0 ? 1 : 0, Math.floor((9 * free - held) / 10)));
}

/** An agent that the pool turned away while its share had room is hungry for two windows. */
export function markHungry(pool: Pool, own: Counter, limit: Limit, now: number): void {
  if (own === AGENTS) return;
  const isHungry = (counter: Counter): boolean => pool.hungryUntil(counter) > now;
  if (!isHungry(own) && pool.grants().filter(([, grant]) => isHungry(grant)).length >= MAX_HUNGRY) return;
  const until = expiryOf(limit.period, expiryOf(limit.period, now));
  pool.setHungry(own, until);
  pool.setHungry(AGENTS, until);
}

function fairRoom(pool: Pool, own: Counter, limit: Limit, capacity: number, at: number, inOneCall: boolean): number {
  // The pool frees a grain's units together, a little after some grants do. A hungry agent's units count until then,
  // or it would spend in the meantime what was left free for the others.
  const grainMs = grainOf(limit.period);
  const oldestGrain = Math.floor(pool.nextExpiry(AGENTS, at) / grainMs) * grainMs;
  const held = pool.heldAt(own, pool.hungryUntil(own) > at ? Math.min(at, oldestGrain - 1) : at);
  if (held > 0) return fairPart(pool, own, capacity, at) - held;
  // An agent that holds nothing may make one call of any size. Else a call larger than a part could wait for ever.
  return inOneCall ? Infinity : Math.max(1, fairPart(pool, own, capacity, at));
}

function fairPart(pool: Pool, own: Counter, capacity: number, at: number): number {
  const members = pool.grants().map(([, grant]) => {
    return { weight: 1, wants: grant === own || pool.hungryUntil(grant) > at ? Infinity : pool.heldAt(grant, at) };
  });
  return Math.floor(
    fairLevel(
      capacity,
      90,
      members.filter(({ wants }) => wants > 0),
    ),
  );
}
