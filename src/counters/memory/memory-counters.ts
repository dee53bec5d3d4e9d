import type { Reading } from '../../model/decision.ts';
import { correct, type Judgement, judge, read, take } from '../../model/judge.ts';
import type { Limit } from '../../model/limit.ts';
import { PERSON, Pool } from '../../model/pool.ts';
import type { Claim } from '../../model/rules.ts';
import { admitUsual, surelyFits, takeUsual } from '../../model/usual.ts';
import {
  type Charge,
  type Correction,
  type Counters,
  type GrantBookmark,
  isEnforced,
  isShared,
  NO_VIOLATIONS,
  type PoolUse,
  type Receipt,
  type SharedClaim,
  sharedViolation,
  type Table,
  type UserBookmark,
  type Verdict,
} from '../counters.ts';
import { Nonces } from './nonces.ts';
import { Pools } from './pools.ts';

/** Counters in this process's memory. */
export class MemoryCounters implements Counters {
  readonly shared = false;
  /** A call has one owner in each table, so opening its pool there never sweeps away another that it is using. */
  readonly pools: Readonly<Record<Table, Pools>>;
  private readonly now: () => number;
  private readonly nonces: Nonces;

  constructor(now: () => number = Date.now) {
    const table = (): Pools => new Pools(now);
    this.pools = { user: table(), operator: table(), tenant: table(), service: table(), part: table() };
    this.now = now;
    this.nonces = new Nonces(now);
  }

  /** How many owners have pools. */
  get size(): number {
    return Object.values(this.pools).reduce((sum, pools) => sum + pools.size, 0);
  }

  async ready(): Promise<void> {}

  charge(charge: Charge): Verdict | Promise<Verdict> {
    return this.decide(charge, 'charge');
  }

  admit(owner: UserBookmark, grant: GrantBookmark, claim: Claim, shared: SharedClaim | undefined): Reading | undefined {
    const pool = this.pools.user.open(owner.key, claim.limit.key, owner);
    if (grant.layout !== pool.layout) {
      grant.counter = pool.open(grant.agent);
      grant.layout = pool.layout;
    }
    const now = Math.floor(this.now());
    const spanning = shared && this.pools.operator.open(shared.owner, shared.limit.key, shared);
    if (spanning && !surelyFits(spanning, shared, now)) return undefined;
    const reading = admitUsual(pool, grant.counter, claim, now);
    if (reading && spanning) takeUsual(spanning, shared, now);
    return reading;
  }

  /** A `peek` judges the call like a charge, but takes nothing. */
  decide({ user, holder, claims, shared, bookmark }: Charge, mode: 'charge' | 'peek'): Verdict {
    const now = Math.floor(this.now());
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
      const judgement = judge(this.sharedPool(claim), claim.holder, claim, now);
      if (judgement.violation) violations = [...violations, sharedViolation(claim, judgement.violation.waitMs)];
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

  async amend(
    charge: Pick<Charge, 'user' | 'holder'>,
    { at }: Receipt,
    corrections: readonly Correction[],
  ): Promise<Receipt> {
    const now = Math.floor(this.now());
    for (const { claim, units } of corrections) {
      const pool = isShared(claim) ? this.sharedPool(claim) : this.pools.user.open(charge.user, claim.limit.key);
      correct(pool, pool.open(isShared(claim) ? claim.holder : charge.holder), claim.limit, units, at, now);
    }
    return { at: now };
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const now = this.now();
    return limits.map((limit) => {
      const pool = this.pools.user.find(user, limit.key) ?? new Pool();
      const held = pool.grants().map(([agent, grant]) => [agent, pool.heldAt(grant, now)] as const);
      return { person: pool.heldAt(PERSON, now), grants: new Map(held.filter(([, units]) => units > 0)) };
    });
  }

  async forget(user: string): Promise<void> {
    this.pools.user.delete(user);
  }

  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    return this.nonces.claim(signer, nonce, lifeMs);
  }

  async close(): Promise<void> {
    for (const pools of Object.values(this.pools)) pools.clear();
    this.nonces.clear();
  }

  private sharedPool(claim: SharedClaim): Pool {
    return this.pools[claim.table].open(claim.owner, claim.limit.key, claim);
  }
}
