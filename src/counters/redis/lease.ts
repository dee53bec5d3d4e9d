import type { Violation } from '../../quota/decision.ts';
import type { Holder } from '../../quota/pool.ts';
import type { SharedClaim } from '../counters.ts';
import type { Link } from './link.ts';
import { readLease, readVerdict } from './protocol.ts';
import { REMEMBER_MS } from './refusals.ts';
import { MAX_LEASE_MS } from './script/requests.ts';

/** Units of a shared counter, taken for a call that its user's limits may yet refuse. It gets exactly one of the two. */
export interface Ticket {
  keep(): void;
  giveBack(units: number): void;
}

/** `undefined` means that Redis is away. */
export type Taken = Ticket | Violation | undefined;

/** Units that Redis has charged in advance, for calls that begin by `validUntil`. */
interface Block extends Ticket {
  readonly claim: SharedClaim;
  readonly at: number;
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

/** This process's draw on one shared counter: it leases blocks of units, spends them locally, and returns the rest. */
export class Lease {
  readonly #link: Link;
  readonly #key: string;
  readonly #holder: Holder;
  #block: Block | undefined;
  #timer: NodeJS.Timeout | undefined;
  #shortage: Shortage | undefined;
  #waiting: Waiter[] = [];
  #renewing = false;
  /** Tickets that may still come back. Nobody is refused while there are any, so a refused call costs others nothing. */
  #undecided = 0;
  #lastSpent = 0;
  #lastEndedAt = -Infinity;

  constructor(link: Link, key: string, holder: Holder) {
    this.#link = link;
    this.#key = key;
    this.#holder = holder;
  }

  get idle(): boolean {
    const busy = this.#block !== undefined || this.#renewing || this.#undecided > 0;
    return !busy && this.#link.clock() > Math.max(this.#lastEndedAt + MAX_LEASE_MS, this.#shortage?.validUntil ?? 0);
  }

  take(claim: SharedClaim): Taken | Promise<Taken> {
    if (claim.units > claim.allowance) return violation(claim, Infinity);
    const since = this.#link.clock();
    const ticket = this.#waiting.length === 0 ? this.#spend(claim.units, since) : undefined;
    if (ticket) return ticket;
    return new Promise((resolve) => {
      if (this.#waiting.push({ claim, since, resolve }) === 1) this.#serve();
    });
  }

  /** Ends the present block, and returns what is left of it. */
  end(): void {
    const block = this.#block;
    if (block === undefined) return;
    clearTimeout(this.#timer);
    this.#block = undefined;
    this.#lastSpent = block.size - block.left;
    this.#lastEndedAt = Math.min(this.#link.clock(), block.validUntil);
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
        resolve(this.#refuse(claim, shortage));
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
    const recent = this.#link.clock() - this.#lastEndedAt < MAX_LEASE_MS ? this.#lastSpent : 0;
    const wanted = Math.max(claim.units * this.#waiting.length, 2 * recent);
    const claims = [{ ...claim, wanted }];
    const answer = await this.#link.ask({ op: 'lease', key: this.#key, holder: this.#holder, claims });
    this.#renewing = false;
    if (answer === undefined) {
      for (const { resolve } of this.#waiting.splice(0)) resolve(undefined);
      return;
    }

    // Redis's times are taken to start when the request left, so that nothing outlives them here.
    const { units, ms, room } = readLease(answer);
    if (units === 0) {
      const validUntil = answer.sentAt + Math.min(ms, REMEMBER_MS);
      this.#shortage = { units: claim.units, room, validUntil, retryAt: answer.receivedAt + ms };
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
      if (block === this.#block) block.left += units;
      else this.#return(block, units);
      keep();
    };
    const block: Block = { claim, at, size, validUntil, left: size, keep, giveBack };
    this.#block = block;
    this.#timer = setTimeout(() => this.end(), Math.max(1, validUntil - this.#link.clock())).unref();
  }

  #return({ claim, at }: Block, units: number): void {
    if (units === 0) return;
    this.#shortage = undefined;
    const claims = [{ ...claim, units: -units, at }];
    void this.#link.ask({ op: 'amend', key: this.#key, holder: this.#holder, claims });
  }

  /** A wait is true for one cost only, so a call of another cost asks for its own. */
  async #refuse(claim: SharedClaim, { units, retryAt }: Shortage): Promise<Violation> {
    let waitMs = Math.ceil(retryAt - this.#link.clock());
    if (claim.units !== units) {
      const answer = await this.#link.ask({ op: 'peek', key: this.#key, holder: this.#holder, claims: [claim] });
      if (answer) waitMs = readVerdict(answer, [claim]).violations[0]?.waitMs ?? 1;
    }
    return violation(claim, Math.max(1, waitMs));
  }
}

function violation({ scope, limit }: SharedClaim, waitMs: number): Violation {
  return { scope, limit, waitMs };
}
