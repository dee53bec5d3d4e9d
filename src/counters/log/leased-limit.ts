import type { AppliedLimit } from '../../model/applied-limit.ts';
import type { Sighting } from '../../model/contention.ts';
import type { Violation } from '../../model/decision.ts';
import { MAX_LEASE_MS } from '../../model/lease.ts';
import { ABSENT, AGENTS, type OwnerState } from '../../model/owner-state.ts';
import { type PoolOwner, type PoolUser, SharedPool } from '../../model/shared-pool.ts';
import { type LeasedUnits, type SharedLimit, sharedViolation } from '../counters.ts';
import { type Clock, TRUST_MS } from './clock.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { type Leased, LeaseStep, UpdateStep } from './steps.ts';

/** A lease, as a call sees it that has taken some of its units. The call must then keep them, or give them back. */
export interface OpenLease {
  /** The store's time when the units were leased. */
  readonly at: number;
  keep(units: number): void;
  giveBack(units: number): void;
}

/** The call that wants the units. */
export interface Requester {
  /** Whether what it knows of its user's use is recent enough to work out headroom. */
  isFresh(limit: LeasedLimit): boolean;
  userOf(shared: SharedLimit, now: number): PoolUser;
}

/** The answer depends on how much the user holds, so the logs must be read first. */
export const STALE = 'stale';

/** `undefined` means that the store is away, and nothing may pass meanwhile. An error says why it cannot be used. */
export type Taken = OpenLease | Violation | typeof STALE | Error | undefined;

/** The call needs a new block. */
const RENEW = 'renew';
/** The call must wait for the calls under way to keep their units or give them back. */
const WAIT = 'wait';

/** Units that the store has counted in advance, for calls that begin by `validUntil` on the steady clock. */
interface Block extends OpenLease {
  readonly leased: Leased;
  readonly validUntil: number;
  left: number;
}

/** A call's claim to units of this limit. */
interface Claim {
  readonly shared: SharedLimit;
  readonly units: number;
  readonly requester: Requester;
  /** When the call began, on the steady clock. */
  readonly since: number;
}

interface Waiter extends Claim {
  readonly resolve: (taken: Taken) => void;
}

/**
 * This process's use of one limit that spans users. Asking the store on each call would make that limit a hot key, so
 * the process leases a block of units, spends them on its own, and returns the rest.
 */
export class LeasedLimit implements PoolOwner {
  /** Whose limit it is. Its size may change, so each call brings its own `SharedLimit`. */
  readonly #pool: Pick<SharedLimit, 'table' | 'owner' | 'holder'>;
  readonly #replicas: Replicas;
  readonly #clock: Clock;
  #cachedReplica: Replica | undefined;
  #block: Block | undefined;
  #timer: NodeJS.Timeout | undefined;
  #waiting: Waiter[] = [];
  #isRenewing = false;
  /** On the steady clock: when the last request for a lease was sent, if it found no room. */
  #refusedAt = -Infinity;
  /** Units of calls that their users' limits may yet refuse. Nobody is refused for want of these units. */
  #pending = 0;
  /** What calls took of the last block. The next lease asks for twice that. */
  #lastSpent = 0;
  #lastEndedAt = -Infinity;

  constructor(pool: SharedLimit, replicas: Replicas, clock: Clock) {
    this.#pool = pool;
    this.#replicas = replicas;
    this.#clock = clock;
  }

  get isIdle(): boolean {
    const isBusy = this.#block !== undefined || this.#isRenewing || this.#pending > 0;
    return !isBusy && this.#clock.steady() > Math.max(this.#lastEndedAt + MAX_LEASE_MS, this.#refusedAt + TRUST_MS);
  }

  get units(): LeasedUnits {
    return { unspent: this.#block?.left ?? 0, pending: this.#pending };
  }

  /** Whether the limit's log has been read within the last second. */
  get isFresh(): boolean {
    return this.#replica().isFresh;
  }

  take(shared: SharedLimit, units: number, requester: Requester): Taken | Promise<Taken> {
    const now = this.#clock.now();
    if (units > this.#limitAt(shared, now).allowance) return sharedViolation(shared, Infinity);
    const claim = { shared, units, requester, since: this.#clock.steady() };
    const taken = this.#waiting.length === 0 && this.#block ? this.#answer(claim, now) : WAIT;
    if (taken !== WAIT && taken !== RENEW) return taken;
    return new Promise((resolve) => {
      if (this.#waiting.push({ ...claim, resolve }) === 1) this.#serve();
    });
  }

  /** Why a call would not fit, as far as this process knows. It takes nothing, and does not wait for the store. */
  preview(shared: SharedLimit, units: number, user: PoolUser, now: number): Violation | undefined {
    if (units > this.#limitAt(shared, now).allowance) return sharedViolation(shared, Infinity);
    const pool = this.poolFor(shared, user, now);
    if (pool.isAheadOfClock(now)) return undefined;
    pool.noteUserIfInUse(now);
    if (pool.admits(units, now)) return undefined;
    return sharedViolation(shared, pool.waitMs(units, now));
  }

  /** Whether a call that does not fit now might, if the calls under way are refused and give their units back. */
  mayYetFit(shared: SharedLimit, units: number, user: PoolUser, now: number): boolean {
    if (this.#pending === 0) return false;
    const pool = this.poolFor(shared, user, now);
    [pool.unspent, pool.pending] = [pool.unspent + pool.pending, 0];
    return pool.fits(units, now);
  }

  /** The limit as this process knows it. */
  poolFor(shared: SharedLimit, user: PoolUser, now: number): SharedPool {
    const pool = new SharedPool(this, shared.holder, this.#limitAt(shared, now), user);
    pool.unspent = this.#block?.left ?? 0;
    pool.pending = this.#pending;
    return pool;
  }

  /** What agents' admitted calls hold of the limit. */
  agentsHeld({ limit }: SharedLimit, now: number): number {
    const state = this.view();
    const pool = state.findPool(limit.key);
    if (pool === ABSENT) return 0;
    return Math.max(0, state.heldAt(pool, AGENTS, now) - (this.#block?.left ?? 0) - this.#pending);
  }

  view(): OwnerState {
    return this.#replica().view();
  }

  report(sighting: Sighting): void {
    this.#replica().submit(new UpdateStep({ holder: this.#pool.holder, changes: [], sighting }));
  }

  /** Reads the limit's log, unless this process has done so within the last second. False if the store is away. */
  refresh(): true | Promise<boolean> {
    return this.#replica().refresh();
  }

  /** Ends the present block, and returns what is left of it. */
  end(): void {
    const block = this.#block;
    if (block === undefined) return;
    clearTimeout(this.#timer);
    this.#block = undefined;
    this.#lastSpent = block.leased.units - block.left;
    this.#lastEndedAt = Math.min(this.#clock.steady(), block.validUntil);
    this.#return(block, block.left);
  }

  /** Like `end`, for a process that may be frozen next. Its next lease asks for no spare units, so it returns none. */
  endAndReset(): void {
    this.end();
    this.#lastSpent = 0;
  }

  #replica(): Replica {
    if (this.#cachedReplica?.isDropped !== false)
      this.#cachedReplica = this.#replicas.open(this.#pool.table, this.#pool.owner);
    return this.#cachedReplica;
  }

  #limitAt({ limits }: SharedLimit, now: number): AppliedLimit {
    return limits.at(now)[0] as AppliedLimit;
  }

  /** A call that the limit has room for is served from the present block, or needs a new one. */
  #answer(claim: Claim, now: number): Taken | typeof RENEW | typeof WAIT {
    return this.#obstacleTo(claim, now) ?? this.#spend(claim) ?? RENEW;
  }

  /** What keeps a call from its units, as far as this process knows. `now` is the store's time. */
  #obstacleTo(claim: Claim, now: number): Violation | typeof STALE | typeof RENEW | typeof WAIT | undefined {
    const { shared, units, requester } = claim;
    const user = requester.userOf(shared, now);
    const pool = this.poolFor(shared, user, now);
    pool.noteUser(now);
    if (pool.hasPlenty(units, now) || pool.isAheadOfClock(now)) return undefined;
    if (pool.mostHeadroom(units, now) > 0 && !requester.isFresh(this)) return STALE;
    // Another process may have given units back since the log was read.
    if (units > pool.free(now) && !this.#wasJustRefused(claim)) return RENEW;
    return !pool.fits(units, now) && this.mayYetFit(shared, units, user, now) ? WAIT : this.#refusal(claim, user, now);
  }

  /** Whether the store found no room within the second before this call began. */
  #wasJustRefused({ since }: Claim): boolean {
    return since < this.#refusedAt + TRUST_MS;
  }

  #refusal({ shared, units }: Claim, user: PoolUser, now: number): Violation | undefined {
    const violation = this.preview(shared, units, user, now);
    // What is left of the block is headroom, which people and other processes may need.
    if (violation !== undefined && this.#waiting.length <= 1) this.end();
    return violation;
  }

  #spend({ units, since }: Claim): OpenLease | undefined {
    const block = this.#block;
    if (block === undefined || block.left < units || since > block.validUntil) return undefined;
    block.left -= units;
    this.#pending += units;
    return block;
  }

  /** Answers waiting calls in order, for as long as it can. `now` is the store's time. */
  #serve(now = this.#clock.now()): void {
    if (this.#isRenewing) return;
    let served = 0;
    for (const waiter of this.#waiting) {
      const taken = this.#answer(waiter, now);
      this.#isRenewing = taken === RENEW;
      if (taken === RENEW || taken === WAIT) break;
      waiter.resolve(taken);
      served++;
    }
    if (served > 0) this.#waiting = this.#waiting.slice(served);
    if (this.#isRenewing) void this.#renew(this.#waiting[0] as Waiter);
  }

  async #renew({ shared, units: least }: Waiter): Promise<void> {
    this.end();
    const sentAt = this.#clock.steady();
    const waiting = this.#waiting.reduce((sum, { units }) => sum + units, 0);
    const expected = sentAt - this.#lastEndedAt < MAX_LEASE_MS ? 2 * this.#lastSpent : 0;
    const leased = await new Promise<Leased | Error | undefined>((resolve) => {
      this.#replica().submit(new LeaseStep(shared, { least, waiting, expected }, resolve));
    });
    this.#isRenewing = false;
    if (leased === undefined || leased instanceof Error) {
      for (const { resolve } of this.#waiting.splice(0)) resolve(leased);
      return;
    }
    this.#refusedAt = leased.units === 0 ? sentAt : -Infinity;
    // The lease's time is taken to start when the request left, so that it never lasts longer here than in the store.
    if (leased.units > 0) this.#open(leased, sentAt + leased.lastsMs);
    this.#serve(leased.at);
  }

  #open(leased: Leased, validUntil: number): void {
    const keep = (units: number): void => {
      this.#pending -= units;
      if (this.#pending === 0 && this.#waiting.length > 0) this.#serve();
    };
    const giveBack = (units: number): void => {
      const isWanted = this.#waiting.length > 0 || this.#clock.steady() < validUntil;
      if (block === this.#block && isWanted) block.left += units;
      else this.#return(block, units);
      keep(units);
    };
    const block: Block = { at: leased.at, leased, validUntil, left: leased.units, keep, giveBack };
    this.#block = block;
    this.#timer = setTimeout(() => this.end(), Math.max(1, validUntil - this.#clock.steady())).unref();
  }

  #return({ leased: { limit, expiresAt } }: Block, units: number): void {
    if (units === 0) return;
    this.#replica().submit(
      new UpdateStep({ holder: this.#pool.holder, changes: [{ limit, expiresAt, units: -units }] }),
    );
  }
}
