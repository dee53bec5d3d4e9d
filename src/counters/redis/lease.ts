import type { Violation } from '../../model/decision.ts';
import { type SharedClaim, sharedViolation } from '../counters.ts';
import type { Arrears } from './arrears.ts';
import type { Fallback, Place } from './fallback.ts';
import type { Links } from './links.ts';
import { isBudget, type Request, readLease, readVerdict } from './protocol.ts';
import { REMEMBER_MS } from './refusals.ts';
import { MAX_LEASE_MS } from './script/requests.ts';

/** Units of a shared counter, taken for a call that its user's limits may yet refuse. It gets exactly one of the two. */
export interface Ticket extends Place {
  keep(): void;
  giveBack(units: number): void;
}

/** `undefined` means that Redis is away. */
export type Taken = Ticket | Violation | undefined;

/** Units that Redis has charged in advance, for calls that begin by `validUntil`. */
interface Block extends Ticket {
  readonly claim: SharedClaim;
  readonly size: number;
  readonly validUntil: number;
  left: number;
}

interface Waiter {
  readonly claim: SharedClaim;
  readonly since: number;
  readonly resolve: (taken: Taken | Promise<Taken>) => void;
}

/** Redis's last word that it has no room for `units`. */
interface Shortage {
  readonly units: number;
  readonly room: number;
  readonly validUntil: number;
  readonly retryAt: number;
}

export interface LeaseParts {
  readonly links: Links;
  readonly fallback: Fallback;
  readonly arrears: Arrears;
}

/** This process's draw on one shared counter: it leases blocks of units, spends them locally, and returns the rest. */
export class Lease {
  readonly #links: Links;
  readonly #key: string;
  readonly #fallback: Fallback;
  readonly #arrears: Arrears;
  #block: Block | undefined;
  #timer: NodeJS.Timeout | undefined;
  #shortage: Shortage | undefined;
  #waiting: Waiter[] = [];
  #renewing = false;
  #reliefs = 0;
  /** Tickets that may still come back. Nobody is refused while there are any, so a refused call costs others nothing. */
  #undecided = 0;
  #lastSpent = 0;
  #lastEndedAt = -Infinity;

  constructor(key: string, { links, fallback, arrears }: LeaseParts) {
    this.#arrears = arrears;
    this.#links = links;
    this.#key = key;
    this.#fallback = fallback;
  }

  get idle(): boolean {
    const busy = this.#block !== undefined || this.#renewing || this.#undecided > 0;
    return !busy && this.#links.clock() > Math.max(this.#lastEndedAt + MAX_LEASE_MS, this.#shortage?.validUntil ?? 0);
  }

  take(claim: SharedClaim): Taken | Promise<Taken> {
    if (claim.units > claim.allowance) return sharedViolation(claim, Infinity);
    const since = this.#links.clock();
    const ticket = this.#waiting.length === 0 ? this.#spend(claim.units, since) : undefined;
    if (ticket) return ticket;
    return new Promise((resolve) => {
      if (this.#waiting.push({ claim, since, resolve }) === 1) this.#serve();
    });
  }

  /** Why the claim would not fit, for a call that is refused anyway. It takes nothing that another call could miss. */
  async check(claim: SharedClaim): Promise<Violation | undefined> {
    if (claim.units > claim.allowance) return sharedViolation(claim, Infinity);
    const now = this.#links.clock();
    if (this.#block && now <= this.#block.validUntil && claim.units <= this.#block.left) return undefined;
    const shortage = this.#shortage;
    if (shortage?.units === claim.units && now < shortage.validUntil) {
      return sharedViolation(claim, Math.max(1, Math.ceil(shortage.retryAt - now)));
    }
    const answer = await this.#links.ask(this.#request('peek', claim));
    const [violation] = answer ? readVerdict(answer, [claim]).violations : [];
    return violation && sharedViolation(claim, violation.waitMs);
  }

  /** For when units have gone back to Redis. */
  relieve(): void {
    this.#reliefs++;
    this.#shortage = undefined;
  }

  /** Ends the present block, and returns what is left of it. */
  end(): void {
    const block = this.#block;
    if (block === undefined) return;
    clearTimeout(this.#timer);
    this.#block = undefined;
    this.#lastSpent = block.size - block.left;
    this.#lastEndedAt = Math.min(this.#links.clock(), block.validUntil);
    this.#return(block, block.left);
  }

  #spend(units: number, since: number): Ticket | undefined {
    const block = this.#block;
    if (block === undefined || block.left < units || since > block.validUntil) return undefined;
    block.left -= units;
    this.#undecided++;
    return block;
  }

  /** Answers waiting calls in order, for as long as it can. */
  #serve(): void {
    if (this.#renewing) return;
    let served = 0;
    for (const { claim, since, resolve } of this.#waiting) {
      const ticket = this.#spend(claim.units, since);
      const shortage = this.#shortage;
      if (ticket) {
        resolve(ticket);
      } else if (shortage && since < shortage.validUntil && claim.units > shortage.room) {
        if (this.#undecided > 0) break;
        // A wait is true for one cost only, so a call of another cost asks for its own.
        resolve(this.check(claim).then((violation) => violation ?? sharedViolation(claim, 1)));
      } else {
        this.#renewing = true;
        break;
      }
      served++;
    }
    if (served > 0) this.#waiting = this.#waiting.slice(served);
    if (this.#renewing) void this.#renew((this.#waiting[0] as Waiter).claim);
  }

  async #renew(claim: SharedClaim): Promise<void> {
    this.end();
    const recent = this.#links.clock() - this.#lastEndedAt < MAX_LEASE_MS ? this.#lastSpent : 0;
    const waiting = this.#waiting.reduce((sum, waiter) => sum + waiter.claim.units, 0);
    const request = this.#request('lease', { ...claim, waiting, wanted: 2 * recent });
    const reliefs = this.#reliefs;
    const answer = await this.#links.ask(request);
    this.#renewing = false;
    if (answer === undefined) {
      // A block that never arrived was never spent.
      if (isBudget(claim)) this.#arrears.undo(request, [{ limit: claim.limit }]);
      for (const { resolve } of this.#waiting.splice(0)) resolve(undefined);
      return;
    }

    // Redis's times are taken to start when the request left, so that nothing outlives them here.
    const leased = readLease(answer);
    const { units, ms, room } = leased;
    this.#fallback.sawShared(claim, leased, answer.at);
    if (units === 0) {
      const validUntil = answer.sentAt + Math.min(ms, REMEMBER_MS);
      // Units that went back after the request left are not in its answer, which then calls for another.
      const isCurrent = reliefs === this.#reliefs;
      this.#shortage = isCurrent
        ? { units: claim.units, room, validUntil, retryAt: answer.receivedAt + ms }
        : undefined;
    } else {
      this.#shortage = undefined;
      this.#open(claim, units, answer.at, answer.sentAt + ms);
    }
    this.#serve();
  }

  #open(claim: SharedClaim, size: number, at: number, validUntil: number): void {
    const keep = (): void => {
      if (--this.#undecided === 0 && this.#waiting.length > 0) this.#serve();
    };
    const giveBack = (units: number): void => {
      const isWanted = this.#waiting.length > 0 || this.#links.clock() < validUntil;
      if (block === this.#block && isWanted) block.left += units;
      else this.#return(block, units);
      keep();
    };
    const block: Block = { claim, at, local: false, size, validUntil, left: size, keep, giveBack };
    this.#block = block;
    this.#timer = setTimeout(() => this.end(), Math.max(1, validUntil - this.#links.clock())).unref();
  }

  #return({ claim, at }: Block, units: number): void {
    if (units === 0) return;
    this.relieve();
    const refund = { ...claim, units: -units, at };
    if (isBudget(claim)) this.#arrears.owe({ key: this.#key, holder: claim.holder }, [refund], at);
    else void this.#links.ask(this.#request('amend', refund));
  }

  #request(op: Request['op'], claim: SharedClaim & Request['claims'][number]): Request {
    return { op, key: this.#key, holder: claim.holder, claims: [claim] };
  }
}
