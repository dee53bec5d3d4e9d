import { agentOf, isPortion, SURPLUS } from './holders.ts';
import type { Limit } from './limit.ts';
import { ABSENT, AGENTS, FIRST_GRANT, type Holder, type OwnerState, PERSON } from './owner-state.ts';
import { lastPeriodEnd, renews, storedHiddenDay } from './renewal.ts';
import { asSeenBy } from './surplus.ts';

/** Who holds how much under one of a user's limits. Agents that hold nothing are left out. */
export interface PoolUse {
  readonly person: number;
  /** By agent: what it holds under a share of its own. */
  readonly grants: ReadonlyMap<string, number>;
  /** What is held under the allowance that surplus agents share. */
  readonly surplus: number;
  /** By agent: its portion of `surplus`. Version 0.1 recorded none, so these may add up to less. */
  readonly portions: ReadonlyMap<string, number>;
  /** For a monthly budget, its `lastPeriodEnd`. Otherwise 0. */
  readonly lastEnd: number;
  /** See `storedHiddenDay`. */
  readonly hiddenDay: number | undefined;
}

export function useOf(state: OwnerState, limit: Limit, now: number): PoolUse {
  const { key } = limit;
  const use = {
    person: 0,
    grants: new Map<string, number>(),
    surplus: 0,
    portions: new Map<string, number>(),
    lastEnd: renews(limit) ? lastPeriodEnd(state, key, now) : 0,
    hiddenDay: storedHiddenDay(state, key, now),
  };
  const pool = state.findPool(key);
  if (pool === ABSENT) return use;
  use.person = state.heldAt(pool, PERSON, now);
  for (const [i, holder] of state.agents.entries()) {
    const units = state.heldAt(pool, FIRST_GRANT + i, now);
    if (holder === SURPLUS) use.surplus = units;
    else if (units > 0) (isPortion(holder) ? use.portions : use.grants).set(agentOf(holder), units);
  }
  return use;
}

/** What is held under one limit: by everybody, by all agents, and by one holder. */
export interface UseTotals {
  readonly used: number;
  readonly agents: number;
  readonly held: number;
}

const NO_USE: UseTotals = { used: 0, agents: 0, held: 0 };

export function totalsIn(owner: OwnerState, holder: Holder, key: string, now: number): UseTotals {
  if (owner.findPool(key) === ABSENT) return NO_USE;
  const state = asSeenBy(owner, holder);
  const pool = state.findPool(key);
  const agents = state.heldAt(pool, AGENTS, now);
  return {
    used: agents + state.heldAt(pool, PERSON, now),
    agents,
    held: state.heldAt(pool, state.findRow(holder), now),
  };
}
