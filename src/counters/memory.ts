import { heldAt } from '../quota/counter.ts';
import type { Reading, Violation } from '../quota/decision.ts';
import type { Limit } from '../quota/limit.ts';
import { type Holder, newPool, type Pool, prune, take } from '../quota/pool.ts';
import { type Claim, judge, read } from '../quota/rules.ts';
import { SweptMap } from '../swept-map.ts';
import {
  type Charge,
  type Counters,
  isEnforced,
  NO_VIOLATIONS,
  type PoolUse,
  type SharedClaim,
  sharedHolder,
  type Verdict,
} from './counters.ts';

/** Counters in this process's memory. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  readonly #now: () => number;
  readonly #users: Pools;
  readonly #shared: Pools;

  constructor(now: () => number = Date.now) {
    this.#now = now;
    this.#users = new Pools(now);
    this.#shared = new Pools(now);
  }

  /** How many pools are kept. */
  get size(): number {
    return this.#users.size + this.#shared.size;
  }

  async ready(): Promise<void> {}

  charge(charge: Charge): Verdict {
    return this.decide(charge, 'charge');
  }

  /** A `peek` judges the call like a charge, but takes nothing. */
  decide({ user, holder, claims, shared }: Charge, mode: 'charge' | 'peek'): Verdict {
    const now = Math.floor(this.#now());
    let violations = NO_VIOLATIONS;
    // Opening a pool may sweep away idle ones, so a pool is never kept from one pass to the next.
    for (const claim of claims) {
      const violation = judge(this.#users.find(user, claim.limit), claim, holder, now);
      if (violation) violations = [...violations, violation];
    }
    for (const claim of shared) {
      const violation = judge(this.#shared.find(claim.owner, claim.limit), claim, sharedHolder(holder), now);
      if (violation) violations = [...violations, { ...violation, scope: claim.scope }];
    }

    const admitted = mode === 'charge' && !violations.some(isEnforced);
    const readings = claims.map((claim): Reading => {
      const violation = violationOf(claim, violations);
      if (!admitted || violation)
        return read(this.#users.find(user, claim.limit), claim, holder, now, violation?.waitMs);
      const pool = this.#users.open(user, claim.limit);
      take(pool, claim.limit, holder, claim.units, now, now);
      return read(pool, claim, holder, now);
    });
    for (const claim of shared) {
      if (admitted && !violationOf(claim, violations)) this.amendShared(claim, holder, claim.units, now, now);
    }
    return { at: now, readings, violations };
  }

  /** Adds to, or gives back from, what a call made at `at` holds in a shared pool. */
  amendShared({ owner, limit }: SharedClaim, holder: Holder, units: number, at: number, now = this.#now()): void {
    take(this.#shared.open(owner, limit), limit, sharedHolder(holder), units, at, now);
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const now = this.#now();
    return limits.map((limit) => {
      const pool = this.#users.find(user, limit);
      const held = [...pool.grants].map(([agent, grant]) => [agent, heldAt(grant, now)] as const);
      return { person: heldAt(pool.person, now), grants: new Map(held.filter(([, units]) => units > 0)) };
    });
  }

  async close(): Promise<void> {
    this.#users.clear();
    this.#shared.clear();
  }
}

function violationOf(claim: Claim, violations: readonly Violation[]): Violation | undefined {
  return violations.length === 0 ? undefined : violations.find(({ limit }) => limit === claim.limit);
}

/** Nothing is ever written to it: an empty pool turns away only a call that exceeds its allowance. */
const EMPTY = newPool();

/** Pools by counter and owner. Each is freed on its own, once all that it holds has expired. */
class Pools {
  readonly #tables = new Map<string, SweptMap<Pool>>();
  readonly #now: () => number;

  constructor(now: () => number) {
    this.#now = now;
  }

  get size(): number {
    return [...this.#tables.values()].reduce((sum, table) => sum + table.size, 0);
  }

  find(owner: string, limit: Limit): Pool {
    return this.#tables.get(limit.key)?.get(owner) ?? EMPTY;
  }

  open(owner: string, limit: Limit): Pool {
    let table = this.#tables.get(limit.key);
    if (table === undefined) {
      table = new SweptMap((pool) => prune(pool, this.#now()));
      this.#tables.set(limit.key, table);
    }
    return table.get(owner) ?? table.set(owner, newPool());
  }

  clear(): void {
    for (const table of this.#tables.values()) table.clear();
  }
}
