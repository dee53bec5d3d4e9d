import { add, type Counter, HUNGRY_UNTIL, heldAt, isIdle, newCounter } from './counter.ts';
import type { Limit } from './limit.ts';
import { expiryOf, grainOf } from './period.ts';

/**
 * All use of one limit by one owner. A user's pool has a grant for each agent. An operator, a tenant or the service
 * has the same pool and the same rules, with all agents as the one grant `ALL_AGENTS`.
 */
export interface Pool {
  readonly person: Counter;
  /** The sum of the grants. Its `hungryUntil` is the latest of theirs. */
  readonly agents: Counter;
  readonly grants: Map<string, Counter>;
}

/** An agent's id, or `undefined` for the person. */
export type Holder = string | undefined;
export const ALL_AGENTS = '';

/** Refusals are free, so this is what bounds a pool when an agent calls under ever new ids. */
export const MAX_HUNGRY = 32;

const NOTHING = newCounter();

export function newPool(): Pool {
  return { person: newCounter(), agents: newCounter(), grants: new Map() };
}

/** The holder's own counter, for reading only. */
export function counterOf(pool: Pool, holder: Holder): Counter {
  return holder === undefined ? pool.person : (pool.grants.get(holder) ?? NOTHING);
}

/** Holds `units` for a call made at `at`, or gives them back if they are negative. */
export function take(pool: Pool, limit: Limit, holder: Holder, units: number, at: number, now: number): void {
  const expiresAt = expiryOf(limit.period, at);
  const grainMs = grainOf(limit.period);
  if (units === 0 || expiresAt <= now) return;
  if (holder === undefined) {
    add(pool.person, units, expiresAt, grainMs, now);
    return;
  }
  const grant = openGrant(pool, holder);
  if (units > 0) {
    add(grant, units, expiresAt, grainMs, now);
    add(pool.agents, units, expiresAt, grainMs, now);
    // A calendar budget is handed out afresh at one instant. An agent that lost that race once keeps its part for as
    // long as it keeps calling, or it would lose the race again every other period.
    if (limit.period.kind === 'calendar' && grant[HUNGRY_UNTIL] > now) markHungry(pool, limit, holder, now);
  } else {
    const before = heldAt(grant, now);
    add(grant, units, expiresAt, grainMs, now);
    add(pool.agents, heldAt(grant, now) - before, expiresAt, grainMs, now);
  }
}

/** An agent that the pool turned away while its share had room is hungry for two windows, and is owed a fair part. */
export function markHungry(pool: Pool, limit: Limit, agent: string, now: number): void {
  if (agent === ALL_AGENTS) return;
  if (counterOf(pool, agent)[HUNGRY_UNTIL] <= now) {
    let hungry = 0;
    for (const grant of pool.grants.values()) if (grant[HUNGRY_UNTIL] > now) hungry++;
    if (hungry >= MAX_HUNGRY) return;
  }
  const until = expiryOf(limit.period, expiryOf(limit.period, now));
  openGrant(pool, agent)[HUNGRY_UNTIL] = until;
  pool.agents[HUNGRY_UNTIL] = Math.max(pool.agents[HUNGRY_UNTIL], until);
}

/** Forgets idle grants, and says whether the whole pool can be forgotten. */
export function prune(pool: Pool, now: number): boolean {
  for (const [agent, grant] of pool.grants) if (isIdle(grant, now)) pool.grants.delete(agent);
  return isIdle(pool.person, now) && isIdle(pool.agents, now);
}

function openGrant(pool: Pool, agent: string): Counter {
  let grant = pool.grants.get(agent);
  if (grant === undefined) {
    grant = newCounter();
    pool.grants.set(agent, grant);
  }
  return grant;
}
