// A short cut through judge.ts for the usual call, with fewer steps and objects. It leaves every close case to the long
// way, and a property test holds it to the same results.

import type { Reading } from './decision.ts';
import { expiryOf, grainOf } from './period.ts';
import { AGENTS, type Counter, PERSON, type Pool } from './pool.ts';
import { agentRoom, type Claim } from './rules.ts';

/** Takes an agent's claim if it fits with room to spare and nobody is hungry. Else it changes nothing. */
export function admitUsual(pool: Pool, own: Counter, claim: Claim, now: number): Reading | undefined {
  const { limit, units, allowance } = claim;
  const held = pool.heldAt(own, now);
  const person = pool.heldAt(PERSON, now);
  const agents = pool.heldAt(AGENTS, now);
  const remaining = agentRoom(claim, person, agents, held) - units;
  if (remaining <= 0 || pool.hungryUntil(AGENTS) > now) return undefined;

  if (held === 0) pool.clearIfIdle(own, now);
  const expiresAt = expiryOf(limit.period, now);
  const grainMs = grainOf(limit.period);
  pool.add(own, units, expiresAt, grainMs, now);
  pool.add(AGENTS, units, expiresAt, grainMs, now);
  const resetMs = pool.nextExpiry(own, now) - now;
  return { limit, allowance, held: held + units, used: person + agents + units, remaining, resetMs };
}

/** Whether agents' claim on a pool that has no grants fits, however the use in it is divided. */
export function surelyFits(pool: Pool, { units, allowance }: Claim, now: number): boolean {
  return pool.heldAt(PERSON, now) + pool.heldAt(AGENTS, now) + units <= allowance;
}

/** Takes a claim that `surelyFits`. */
export function takeUsual(pool: Pool, { limit, units }: Claim, now: number): void {
  pool.add(AGENTS, units, expiryOf(limit.period, now), grainOf(limit.period), now);
}
