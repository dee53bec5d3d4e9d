import type { Reading } from '../quota/decision.ts';
import { type Judgement, judge, read, take } from '../quota/judge.ts';
import type { Limit, SharedScope } from '../quota/limit.ts';
import { type Holder, PERSON, type Pool } from '../quota/pool.ts';
import type { Claim } from '../quota/rules.ts';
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
import { Pools } from './pools.ts';

/** Counters in this process's memory. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  readonly #now: () => number;
  readonly pools: Readonly<Record<'user' | SharedScope, Pools>>;

  constructor(now: () => number = Date.now) {
    this.#now = now;
    this.pools = { user: new Pools(now), operator: new Pools(now), tenant: new Pools(now), service: new Pools(now) };
  }

  /** How many owners have pools. */
  get size(): number {
    return Object.values(this.pools).reduce((sum, pools) => sum + pools.size, 0);
  }

  async ready(): Promise<void> {}

  charge(charge: Charge): Verdict | Promise<Verdict> {
    return this.decide(charge, 'charge');
  }

  /** A `peek` judges the call like a charge, but takes nothing. */
  decide({ user, holder, claims, shared, bookmark }: Charge, mode: 'charge' | 'peek'): Verdict {
    const now = Math.floor(this.#now());
    const judgements = new Array<Judgement>(claims.length + shared.length);
    let violations = NO_VIOLATIONS;
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i] as Claim;
      const judgement = judge(this.pools.user.open(user, claim.limit.key, bookmark), holder, claim, now);
      if (judgement.violation) violations = [...violations, judgement.violation];
      judgements[i] = judgement;
    }
    for (let i = 0; i < shared.length; i++) {
      const claim = shared[i] as SharedClaim;
      const judgement = judge(this.#sharedPool(claim), sharedHolder(holder), claim, now);
      if (judgement.violation) violations = [...violations, { ...judgement.violation, scope: claim.scope }];
      judgements[claims.length + i] = judgement;
    }

    const admitted = mode === 'charge' && (violations === NO_VIOLATIONS || !violations.some(isEnforced));
    const readings = new Array<Reading>(claims.length);
    for (let i = 0; i < judgements.length; i++) {
      const judgement = judgements[i] as Judgement;
      const { pool, own, claim } = judgement;
      const taken = admitted && judgement.violation === undefined ? claim.units : 0;
      take(pool, own, claim.limit, taken, now, now);
      if (i < claims.length) readings[i] = read(judgement, taken, now);
      // A call that took nothing leaves no grant behind.
      if (taken === 0) pool.prune(now);
    }
    return { at: now, readings, violations };
  }

  /** Adds to, or gives back from, what a call made at `at` holds in a shared pool. */
  amendShared(claim: SharedClaim, holder: Holder, units: number, at: number): void {
    const pool = this.#sharedPool(claim);
    take(pool, pool.open(sharedHolder(holder)), claim.limit, units, at, this.#now());
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const now = this.#now();
    return limits.map((limit) => {
      const pool = this.pools.user.open(user, limit.key);
      const held = pool.grants().map(([agent, grant]) => [agent, pool.heldAt(grant, now)] as const);
      return { person: pool.heldAt(PERSON, now), grants: new Map(held.filter(([, units]) => units > 0)) };
    });
  }

  async close(): Promise<void> {
    for (const pools of Object.values(this.pools)) pools.clear();
  }

  #sharedPool(claim: SharedClaim): Pool {
    return this.pools[claim.scope].open(claim.owner, claim.limit.key, claim);
  }
}
