import { SweptMap } from '../../common/swept-map.ts';
import type { Reading, Violation } from '../../model/decision.ts';
import type { Limit } from '../../model/limit.ts';
import { expiryOf, grainOf } from '../../model/period.ts';
import { AGENTS, type Counter, type Holder, PERSON, type Pool } from '../../model/pool.ts';
import {
  type Charge,
  type Correction,
  isShared,
  type Receipt,
  type SharedClaim,
  type Table,
  type Verdict,
} from '../counters.ts';
import { MemoryCounters } from '../memory/memory-counters.ts';
import { type Answer, type Leased, readPerson } from './protocol.ts';

/** Use is remembered so long, or to its expiry if little is left. Else a monthly limit would keep a month of users. */
const REMEMBER_MS = 3_600_000;

/** Where a call's units were put. */
export interface Place extends Receipt {
  /** In this process's fallback, and not in Redis. */
  readonly local: boolean;
}

/** What Redis last said of one holder under one limit. */
interface Seen {
  readonly holder: Holder;
  limit: Limit;
  at: number;
  /** The first of it expires then, and the last `per` after `at`. */
  firstExpiry: number;
  held: number;
  person: number;
  agents: number;
  isLow: boolean;
}

/** Decides in this process while Redis is away, starting from the use that Redis last showed it. */
export class Fallback {
  readonly counters: MemoryCounters;
  readonly #now: () => number;
  readonly #seen: Readonly<Record<'user' | 'shared', SweptMap<Seen[]>>>;

  constructor(now: () => number) {
    this.#now = now;
    this.counters = new MemoryCounters(now);
    const isOld = ({ limit, at, isLow }: Seen): boolean =>
      now() >= Math.min(expiryOf(limit.period, at), isLow ? Infinity : at + REMEMBER_MS);
    const table = (): SweptMap<Seen[]> =>
      new SweptMap((all) => {
        for (let i = all.length - 1; i >= 0; i--) if (isOld(all[i] as Seen)) all.splice(i, 1);
        return all.length === 0;
      });
    this.#seen = { user: table(), shared: table() };
  }

  saw({ user, holder }: Charge, { at, readings }: Verdict, answer: Answer): void {
    for (let i = 0; i < readings.length; i++) {
      const { limit, allowance, held, used, remaining, resetMs } = readings[i] as Reading;
      const seen = recordOf(this.#seen.user, user, holder, limit, at);
      seen.firstExpiry = at + resetMs;
      seen.held = held;
      seen.person = readPerson(answer, i);
      seen.agents = used - seen.person;
      seen.isLow = remaining * 4 < allowance;
    }
  }

  /** Redis has applied these, so what was last seen is out of date by as much. */
  amended({ user, holder }: Charge, corrections: readonly Correction[]): void {
    const all = this.#seen.user.get(user) ?? [];
    for (const { claim, units } of corrections) {
      for (const seen of all) {
        if (seen.limit.key !== claim.limit.key) continue;
        const total = holder === undefined ? 'person' : 'agents';
        seen[total] = Math.max(0, seen[total] + units);
        if (seen.holder === holder) seen.held = Math.max(0, seen.held + units);
      }
    }
  }

  sawShared({ table, owner, limit }: SharedClaim, { units, ms, person, agents }: Leased, at: number): void {
    const seen = recordOf(this.#seen.shared, `${table} ${owner}`, undefined, limit, at);
    seen.firstExpiry = at + ((units === 0 && ms) || grainOf(limit.period));
    seen.person = person;
    seen.agents = agents;
    seen.isLow = true;
  }

  decide(charge: Charge, mode: 'charge' | 'peek'): Verdict {
    this.recall('user', charge.user);
    return this.counters.decide({ ...charge, shared: [], bookmark: undefined }, mode);
  }

  /** Takes the units, and says when; or says why not. */
  take(claim: SharedClaim): number | Violation {
    this.recall(claim.table, claim.owner);
    const { at, violations } = this.counters.decide(
      { user: '', holder: undefined, claims: [], shared: [claim] },
      'charge',
    );
    return violations[0] ?? at;
  }

  async amend(
    charge: Pick<Charge, 'user' | 'holder'>,
    { at, local }: Place,
    corrections: readonly Correction[],
  ): Promise<Place> {
    for (const correction of corrections) {
      const { claim, units } = correction;
      if (isShared(claim)) this.recall(claim.table, claim.owner);
      else this.recall('user', charge.user);
      // A slot that was taken in Redis is known here only as part of the use last seen.
      const isRecalled = !local && units < 0 && claim.limit.period.kind === 'concurrent';
      const pool = isRecalled ? this.counters.pools.user.open(charge.user, claim.limit.key) : undefined;
      const now = this.#now();
      const heldAt = pool
        ? now + pool.nextExpiry(pool.open(charge.holder), now) - expiryOf(claim.limit.period, now)
        : at;
      if (heldAt !== Infinity) void this.counters.amend(charge, { at: heldAt }, [correction]);
    }
    return { at: this.#now(), local: true };
  }

  /** Brings an owner's local pools up to what was last seen. */
  recall(table: Table, owner: string): void {
    const [records, key] = table === 'user' ? [this.#seen.user, owner] : [this.#seen.shared, `${table} ${owner}`];
    const all = records.get(key);
    if (all === undefined) return;
    records.delete(key);
    // The latest comes first, and only it is right about the totals.
    all.sort((a, b) => b.at - a.at);
    for (const seen of all) {
      const pool = this.counters.pools[table].open(owner, seen.limit.key);
      const isLatest = seen.at === all.find(({ limit }) => limit.key === seen.limit.key)?.at;
      if (seen.holder !== undefined) this.#raise(pool, pool.open(seen.holder), seen.held, seen);
      if (!isLatest) continue;
      this.#raise(pool, PERSON, seen.person, seen);
      this.#raise(pool, AGENTS, seen.agents, seen);
    }
  }

  forget(user: string): void {
    this.#seen.user.delete(user);
    void this.counters.forget(user);
  }

  async close(): Promise<void> {
    for (const records of Object.values(this.#seen)) records.clear();
    await this.counters.close();
  }

  /** Only the first and last expiry are known, so the units are spread evenly between the two. */
  #raise(pool: Pool, counter: Counter, held: number, { limit: { period }, at, firstExpiry }: Seen): void {
    const now = this.#now();
    const units = held - pool.heldAt(counter, at);
    const last = expiryOf(period, at);
    // Redis has been told all of a budget's local use, so it is right about that even when it says less.
    if (period.kind === 'calendar' && units < 0 && last > now) pool.add(counter, units, last, grainOf(period), now);
    const first = period.kind === 'rolling' ? Math.min(firstExpiry, last) : last;
    const steps = Math.min(units, 1 + Math.floor((last - first) / grainOf(period)));
    for (let step = 0; step < steps; step++) {
      const expiresAt = steps === 1 ? first : Math.round(first + ((last - first) * step) / (steps - 1));
      const share = Math.floor((units * (step + 1)) / steps) - Math.floor((units * step) / steps);
      if (expiresAt > now) pool.add(counter, share, expiresAt, grainOf(period), now);
    }
  }
}

/** The record to write in. It is reused, so that the usual call makes no garbage that lasts. */
function recordOf(records: SweptMap<Seen[]>, owner: string, holder: Holder, limit: Limit, at: number): Seen {
  const all = records.get(owner);
  for (const seen of all ?? []) {
    if (seen.holder !== holder || seen.limit.key !== limit.key) continue;
    seen.limit = limit;
    seen.at = at;
    return seen;
  }
  const seen = { holder, limit, at, firstExpiry: at, held: 0, person: 0, agents: 0, isLow: false };
  records.set(owner, (all ?? []).concat(seen));
  return seen;
}
