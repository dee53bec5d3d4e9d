import { ABSENT, FIRST_GRANT, type OwnerState, PERSON } from './owner-state.ts';

/** Who holds how much under one of a user's limits. Grants that hold nothing are left out. */
export interface PoolUse {
  readonly person: number;
  readonly grants: ReadonlyMap<string, number>;
}

export function useOf(state: OwnerState | undefined, key: string, now: number): PoolUse {
  const pool = state?.findPool(key) ?? ABSENT;
  if (state === undefined || pool === ABSENT) return { person: 0, grants: new Map() };
  const held = state.agents.map((agent, i) => [agent, state.heldAt(pool, FIRST_GRANT + i, now)] as const);
  return { person: state.heldAt(pool, PERSON, now), grants: new Map(held.filter(([, units]) => units > 0)) };
}
