// The rules of a limit that spans users, for one call. People get all the room that the limit has. A user's agents must
// leave headroom, which depends on the user's tally: what they hold of this limit, as counted in the user's own state.

import { type AppliedLimit, bucketStart, expiryOf } from './applied-limit.ts';
import { firstPassing } from './bisect.ts';
import { isAheadOfClock } from './clock-step.ts';
import { applySighting, contentionOf, isInUse, isUnderPressure, type Sighting, sightingOf } from './contention.ts';
import { outgrowsCredit, payFromCredit } from './credit.ts';
import { budgetHeadroom, rollingHeadroom } from './headroom.ts';
import {
  ABSENT,
  AGENTS,
  ALL_AGENTS,
  type Contention,
  type Holder,
  type OwnerState,
  PERSON,
  type Pool,
  type Row,
} from './owner-state.ts';
import { room, take } from './rules.ts';
import { copyOf } from './snapshot.ts';
import { openPool } from './transaction.ts';

/** The level (see contention.ts) until a pool has refused somebody: a looping user is taken to hold a hundredth of it. */
const FIRST_LEVEL = 0.01;

/** The operator, tenant or service whose limit it is. */
export interface PoolOwner {
  /** Its state, with every sighting that has been reported. */
  view(): OwnerState;
  report(sighting: Sighting, now: number): void;
}

/** The user who is calling. */
export interface PoolUser {
  readonly key: string;
  readonly state: OwnerState;
  /** Without a tally, the call leaves no headroom. */
  readonly tallyKey: string | undefined;
  /** Under a service budget, what the agents of the user's tenant hold. They leave headroom for that too. */
  readonly tenantHeld: number | undefined;
}

export class SharedPool {
  /** Units that the state counts, but that this process has leased and not spent. */
  unspent = 0;
  /** Units that calls under way have taken. They may be this user's, and so count as if they were. */
  pending = 0;
  private state: OwnerState;
  private pool: Pool;
  private contention: Contention;
  private readonly owner: PoolOwner;
  private readonly own: Row;
  private readonly limit: AppliedLimit;
  private readonly user: PoolUser;

  constructor(owner: PoolOwner, holder: Holder, limit: AppliedLimit, user: PoolUser) {
    this.owner = owner;
    this.state = owner.view();
    this.pool = this.state.poolOf(limit);
    this.contention = contentionOf(this.state, limit.key);
    this.own = this.state.findRow(holder);
    this.limit = limit;
    this.user = user;
  }

  /** Whether a call fits, once the pool has learnt from a refusal how much its user holds. Note the user first. */
  admits(units: number, now: number): boolean {
    if (this.hasPlenty(units, now) || this.fits(units, now)) return true;
    return this.report(this.wanted(units, now), now) && this.fits(units, now);
  }

  /** Tells the pool who is calling, for a call that is about to take units. */
  noteUser(now: number): void {
    this.report(0, now);
  }

  /** For a call that takes no units. An idle pool is not told, or two users retrying in turn would each write every time. */
  noteUserIfInUse(now: number): void {
    if (isInUse(this.state, this.limit.key, now)) this.report(0, now);
  }

  /** A copy in which this user counts as active. Counting them in the pool itself would take room from other users. */
  asNextCallFindsIt(now: number): SharedPool {
    const state = copyOf(this.state);
    openPool(state, this.limit, now);
    const owner: PoolOwner = { view: () => state, report: (sighting, at) => applySighting(state, sighting, at) };
    const copy = new SharedPool(owner, this.own === PERSON ? undefined : ALL_AGENTS, this.limit, this.user);
    copy.unspent = this.unspent;
    copy.pending = this.pending;
    copy.noteUser(now);
    return copy;
  }

  /** Whether `units` fit, however much of the pool this user holds. The usual call needs no other check. */
  hasPlenty(units: number, now: number): boolean {
    return units + this.mostHeadroom(units, now) <= this.free(now);
  }

  /** The headroom if this user held all that agents hold of the pool, and `units` more. */
  mostHeadroom(units: number, now: number): number {
    const all = this.agentsHeld(now) + units;
    return this.headroom(all, this.user.tenantHeld === undefined ? 0 : all, now);
  }

  fits(units: number, at: number): boolean {
    const spare = this.free(at) - units;
    if (spare < 0) return false;
    // An empty pool takes a call of any size. Otherwise a very large call could never pass.
    if (this.agentsHeld(at) <= 0) return true;
    const held = this.held(at);
    return (held === 0 && this.isFirstCallExempt(units, at)) || spare >= this.headroomAfter(units, held, at);
  }

  /** What is left for callers like this one, headroom included. */
  free(at: number): number {
    const { state, pool, own, limit } = this;
    if (pool === ABSENT) return limit.allowance;
    return Math.min(limit.allowance, room(state, pool, own, limit, at) + this.unspent);
  }

  /** What the caller can spend now, in one call or many. */
  room(now: number): number {
    const [free, held] = [this.free(now), this.held(now)];
    const enough = Math.max(0, free - this.headroomAfter(free, held, now));
    const tooMuch = firstPassing(enough, free + 1, (units) => units + this.headroomAfter(units, held, now) > free);
    return Math.max(tooMuch - 1, this.fits(1, now) ? 1 : 0);
  }

  /** How long until a call that does not fit now will fit. `Infinity` if it never can. */
  waitMs(units: number, now: number): number {
    if (units > this.limit.allowance || outgrowsCredit(this.state, this.limit, units, now)) return Infinity;
    return firstPassing(now, this.state.lastExpiry(this.pool), (at) => this.fits(units, at)) - now;
  }

  /** The time until the oldest use by callers like this one expires. */
  resetMs(now: number): number {
    return Math.min(this.nextExpiry(this.own, now), expiryOf(this.limit, now)) - now;
  }

  /** If so, the state says nothing until it has been rewound. */
  isAheadOfClock(now: number): boolean {
    return this.pool !== ABSENT && isAheadOfClock(this.state, this.pool, this.limit, now);
  }

  /** Counts an admitted call, where there are no leases. */
  take(units: number, now: number): void {
    take(this.state, this.pool, this.own, this.limit, units, now);
    if (this.state.credit) payFromCredit(this.state, now);
  }

  /** A user's first call needs no headroom. While the pool is refusing users, that holds only for a call of one unit. */
  private isFirstCallExempt(units: number, at: number): boolean {
    const { contention, limit, user } = this;
    return !user.tenantHeld && (units === 1 || !isUnderPressure(contention, limit.perMs, at));
  }

  /** Returns whether it was news to the pool. */
  private report(wanted: number, now: number): boolean {
    const { owner, limit, user } = this;
    if (user.tallyKey === undefined) return false;
    const sighting = sightingOf(this.contention, limit, user.key, wanted, now);
    if (sighting === undefined) return false;
    owner.report(sighting, now);
    this.state = owner.view();
    this.pool = this.state.poolOf(limit);
    this.contention = contentionOf(this.state, limit.key);
    return true;
  }

  private headroomAfter(units: number, held: number, at: number): number {
    const { tenantHeld } = this.user;
    return this.headroom(held + units, tenantHeld === undefined ? 0 : tenantHeld + this.pending + units, at);
  }

  private headroom(userHeld: number, tenantHeld: number, at: number): number {
    if (this.user.tallyKey === undefined) return 0;
    const { kind, ceiling, startsAt, endsAt } = this.limit;
    const { sharedUntil, level } = this.contention;
    // A user who has the pool to itself leaves nothing.
    const held = sharedUntil > at ? userHeld : 0;
    if (kind !== 'calendar') return rollingHeadroom(held, level || FIRST_LEVEL * ceiling, ceiling);
    return budgetHeadroom(held + tenantHeld, Math.max(0, endsAt - at) / (endsAt - startsAt));
  }

  private agentsHeld(at: number): number {
    return this.pool === ABSENT ? 0 : this.state.heldAt(this.pool, AGENTS, at) - this.unspent;
  }

  /**
   * The pool frees a bucket's units together, and the user's units count for exactly as long. If they expired a moment
   * sooner, a looping user would pass for a quiet one, and spend the headroom.
   */
  private held(at: number): number {
    return this.pending + this.tallyAt(bucketStart(this.nextExpiry(AGENTS, at), this.limit.bucketMs) - 1);
  }

  /**
   * What a refused call shows of a rolling pool's level, or 0. It goes by the user's last admitted call, so that retries
   * do not move the level, and with it their own wait.
   */
  private wanted(units: number, now: number): number {
    const { state } = this.user;
    const tally = this.findTally();
    if (tally === ABSENT || this.limit.kind === 'calendar' || this.held(now) === this.pending) return 0;
    const held = this.tallyAt(state.lastExpiry(tally) - this.limit.perMs);
    // Asking is free, so a user who holds little could otherwise set any level by the size of its call.
    if (units > held) return 0;
    const wanted = held + this.pending + units;
    // A full pool refuses quiet users too, so their refusals must not drag the level all the way down.
    return units > this.free(now) ? Math.max(wanted, Math.ceil(FIRST_LEVEL * this.limit.ceiling)) : wanted;
  }

  private findTally(): Pool {
    const { state, tallyKey } = this.user;
    return tallyKey === undefined ? ABSENT : state.findPool(tallyKey);
  }

  private nextExpiry(row: Row, at: number): number {
    return this.pool === ABSENT ? Infinity : this.state.nextExpiry(this.pool, row, at);
  }

  /** A machine is its own user, and so has the person's row. */
  private tallyAt(at: number): number {
    const { state } = this.user;
    const tally = this.findTally();
    return tally === ABSENT ? 0 : state.heldAt(tally, AGENTS, at) + state.heldAt(tally, PERSON, at);
  }
}
