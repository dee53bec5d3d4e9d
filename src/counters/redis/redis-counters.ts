import { setTimeout as sleep } from 'node:timers/promises';
import type { Violation } from '../../quota/decision.ts';
import type { Limit } from '../../quota/limit.ts';
import type { Holder } from '../../quota/pool.ts';
import { SweptMap } from '../../swept-map.ts';
import {
  type Charge,
  type Counters,
  isEnforced,
  NO_VIOLATIONS,
  type PoolUse,
  type SharedClaim,
  sharedHolder,
  type Verdict,
} from '../counters.ts';
import { MemoryCounters } from '../memory.ts';
import { Lease, type Ticket } from './lease.ts';
import type { Link } from './link.ts';
import { changedPools, keyOf, readUsage, readVerdict } from './protocol.ts';
import { type Refusal, Refusals, replay } from './refusals.ts';

/**
 * Counters in Redis. A call first takes its units of the shared counters from this process's leases. One script call
 * then judges and charges all of its user's counters, and if those refuse, the leased units go back.
 */
export class RedisCounters implements Counters {
  readonly shared = true;
  readonly #link: Link;
  readonly #prefix: string;
  readonly #leases = new SweptMap<Lease>((lease) => lease.idle);
  readonly #refusals: Refusals;
  /** Decides while Redis is away. */
  readonly #local: MemoryCounters;

  constructor(link: Link, prefix: string) {
    this.#link = link;
    this.#prefix = prefix;
    this.#refusals = new Refusals(link.clock);
    this.#local = new MemoryCounters(() => link.now());
  }

  async ready(): Promise<void> {
    await this.#link.started;
    this.#checkSetUp();
  }

  charge(charge: Charge): Verdict | Promise<Verdict> {
    const refusal = this.#refusals.find(charge);
    if (refusal === undefined) return this.#decide(charge);
    const now = this.#link.clock();
    if (now < refusal.validUntil) return replay(refusal, now);
    return now < refusal.likelyUntil ? this.#recheck(refusal) : this.#decide(charge);
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const claims = limits.map((limit) => ({ limit, units: 0, allowance: 0 }));
    const answer = await this.#link.ask({ op: 'usage', key: this.#userKey(user), holder: undefined, claims });
    this.#checkSetUp();
    return answer ? readUsage(answer) : this.#local.usage(user, limits);
  }

  async close(): Promise<void> {
    do {
      for (const [, lease] of this.#leases.entries()) lease.end();
      await sleep(1);
    } while (!this.#link.idle);
    this.#link.close();
    this.#leases.clear();
    this.#refusals.clear();
    await this.#local.close();
  }

  async #decide(charge: Charge): Promise<Verdict> {
    const { user, holder, claims, shared } = charge;
    const tickets: (Ticket | undefined)[] = [];
    let short = NO_VIOLATIONS;
    for (const claim of shared) {
      const taking = this.#leaseFor(claim, holder).take(claim);
      const taken = (taking instanceof Promise ? await taking : taking) ?? this.#takeLocally(claim, holder);
      if ('waitMs' in taken) short = [...short, taken];
      tickets.push('waitMs' in taken ? undefined : taken);
    }

    // Even when a shared counter has refused, the user's limits have a say in the remainder and the wait.
    const op = short.some(isEnforced) ? 'peek' : 'charge';
    const answer = await this.#link.ask({ op, key: this.#userKey(user), holder, claims });
    let verdict = answer ? readVerdict(answer, claims) : this.#local.decide({ ...charge, shared: [] }, op);
    if (short.length > 0) verdict = { ...verdict, violations: [...verdict.violations, ...short] };

    const refused = verdict.violations.some(isEnforced);
    for (let i = 0; i < tickets.length; i++) {
      if (refused) tickets[i]?.giveBack((shared[i] as SharedClaim).units);
      else tickets[i]?.keep();
    }
    if (answer === undefined || changedPools(answer)) this.#refusals.forget(user);
    if (answer === undefined) this.#checkSetUp();
    else if (refused) this.#refusals.remember(charge, verdict, answer);
    return verdict;
  }

  /** A call that is likely to be refused again takes no leased units, and all its retries share one trip. */
  async #recheck(refusal: Refusal): Promise<Verdict> {
    refusal.recheck ??= this.#peek(refusal);
    return (await refusal.recheck) ?? this.#decide(refusal.charge);
  }

  async #peek({ charge, verdict: before }: Refusal): Promise<Verdict | undefined> {
    const { user, holder, claims, shared } = charge;
    if (before.violations.some(({ limit }) => shared.some((claim) => claim.limit === limit))) return undefined;
    const answer = await this.#link.ask({ op: 'peek', key: this.#userKey(user), holder, claims });
    const verdict = answer && readVerdict(answer, claims);
    if (!answer || !verdict?.violations.some(isEnforced)) return undefined;
    if (changedPools(answer)) this.#refusals.forget(user);
    this.#refusals.remember(charge, verdict, answer);
    return verdict;
  }

  #leaseFor({ owner, limit }: SharedClaim, holder: Holder): Lease {
    const id = `${holder === undefined ? 'p' : 'a'} ${limit.key} ${owner}`;
    const lease = this.#leases.get(id);
    return lease ?? this.#leases.set(id, new Lease(this.#link, keyOf(this.#prefix, owner), sharedHolder(holder)));
  }

  #takeLocally(claim: SharedClaim, holder: Holder): Ticket | Violation {
    const { at, violations } = this.#local.decide({ user: '', holder, claims: [], shared: [claim] }, 'charge');
    return violations[0] ?? { keep() {}, giveBack: (units) => this.#local.amendShared(claim, holder, -units, at) };
  }

  #userKey(user: string): string {
    return keyOf(this.#prefix, `user:${user}`);
  }

  #checkSetUp(): void {
    if (this.#link.fault) throw this.#link.fault;
  }
}
