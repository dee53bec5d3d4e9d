import type { AppliedLimit } from '../../model/applied-limit.ts';
import type { Violation } from '../../model/decision.ts';
import { MAX_LEASE_MS } from '../../model/lease.ts';
import { waitMs } from '../../model/rules.ts';
import { preview } from '../../model/transaction.ts';
import { type SharedLimit, sharedViolation } from '../counters.ts';
import type { Clock } from './clock.ts';
import { TRUST_MS } from './recent-refusals.ts';
import type { Replica } from './replica.ts';
import type { Replicas } from './replicas.ts';
import { type Leased, LeaseStep, UpdateStep } from './steps.ts';

/** Leased units that a call has taken, though its user's limits may yet refuse it. Call exactly one of the methods. */
export interface Ticket {
  /** The store's time when the units were leased. */
  readonly at: number;
  keep(): void;
  giveBack(units: number): void;
}

/** `undefined` means that the store is away, and nothing may pass meanwhile. An error says why it cannot be used. */
export type Taken = Ticket | Violation | Error | undefined;

/** Units that the store has counted in advance, for calls that begin by `validUntil` on the steady clock. */
interface Block extends Ticket {
  readonly leased: Leased;
  readonly validUntil: number;
  left: number;
}

interface Waiter {
  readonly shared: SharedLimit;
  readonly units: number;
  readonly since: number;
  readonly resolve: (taken: Taken) => void;
}

/**
 * This process's use of one limit that spans users. Asking the store on each call would make that limit a hot key, so
 * the process leases a block of units, spends them on its own, and returns the rest.
 */
export class LeaseHolder {
  /** Whose limit it is. Its size may change, so each call brings its own `SharedLimit`. */
  readonly #pool: Pick<SharedLimit, 'table' | 'owner' | 'holder'>;
  readonly #replicas: Replicas;
  readonly #clock: Clock;
  #block: Block | undefined;
  #timer: NodeJS.Timeout | undefined;
  #waiting: Waiter[] = [];
  #isRenewing = false;
  /** When the request left that last found no room. */
  #refusedAt = -Infinity;
  /** Tickets that may still come back. Nobody is refused while there are any, so a refused call costs others nothing. */
  #undecided = 0;
  #lastSpent = 0;
  #lastEndedAt = -Infinity;

  constructor(pool: SharedLimit, replicas: Replicas, clock: Clock) {
    this.#pool = pool;
    this.#replicas = replicas;
    this.#clock = clock;
  }

  get isIdle(): boolean {
    const isBusy = this.#block !== undefined || this.#isRenewing || this.#undecided > 0;
    return !isBusy && this.#clock.steady() > Math.max(this.#lastEndedAt + MAX_LEASE_MS, this.#refusedAt + TRUST_MS);
  }

  take(shared: SharedLimit, units: number): Taken | Promise<Taken> {
    const since = this.#clock.steady();
    const ticket = this.#waiting.length === 0 ? this.#spend(units, since) : undefined;
    if (ticket) return ticket;
    if (units > this.#limitAt(shared, this.#clock.now()).allowance) return sharedViolation(shared, Infinity);
    return new Promise((resolve) => {
      if (this.#waiting.push({ shared, units, since, resolve }) === 1) this.#serve();
    });
  }

  /** Why a call would not fit, as far as this process knows. It takes nothing, and does not ask the store. */
  preview(shared: SharedLimit, units: number, now: number): Violation | undefined {
    const limit = this.#limitAt(shared, now);
    if (units > limit.allowance) return sharedViolation(shared, Infinity);
    // What is left of this process's block goes back before it asks for more.
    const lacking = units - (this.#block?.left ?? 0);
    if (lacking <= 0) return undefined;
    const state = this.#replica().view();
    if (!preview(state, shared.holder, [limit], [lacking], now)) return undefined;
    const wait = waitMs(state, state.findPool(limit.key), state.findRow(shared.holder), limit, lacking, now);
    return sharedViolation(shared, wait);
  }

  /** Whether a `preview` that finds no room can be the only reason to refuse a call. */
  get isSettled(): boolean {
    return this.#undecided === 0;
  }

  /** Reads the limit's log, unless this process has done so within the last second. */
  refresh(): Promise<unknown> | undefined {
    const replica = this.#replica();
    return Math.abs(this.#clock.steady() - replica.syncedAt) < TRUST_MS ? undefined : replica.sync();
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

  #replica(): Replica {
    return this.#replicas.open(this.#pool.table, this.#pool.owner);
  }

  #limitAt({ limits }: SharedLimit, now: number): AppliedLimit {
    return limits.at(now)[0] as AppliedLimit;
  }

  #spend(units: number, since: number): Ticket | undefined {
    const block = this.#block;
    if (block === undefined || block.left < units || since > block.validUntil) return undefined;
    block.left -= units;
    this.#undecided++;
    return block;
  }

  /** Answers waiting calls in order, for as long as it can. `now` is the store's time. */
  #serve(now = this.#clock.now()): void {
    if (this.#isRenewing) return;
    let served = 0;
    for (const { shared, units, since, resolve } of this.#waiting) {
      const ticket = this.#spend(units, since);
      if (ticket) resolve(ticket);
      else {
        const violation = since < this.#refusedAt + TRUST_MS ? this.preview(shared, units, now) : undefined;
        this.#isRenewing = violation === undefined;
        if (this.#isRenewing || this.#undecided > 0) break;
        resolve(violation);
      }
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
    const keep = (): void => {
      if (--this.#undecided === 0 && this.#waiting.length > 0) this.#serve();
    };
    const giveBack = (units: number): void => {
      const isWanted = this.#waiting.length > 0 || this.#clock.steady() < validUntil;
      if (block === this.#block && isWanted) block.left += units;
      else this.#return(block, units);
      keep();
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
