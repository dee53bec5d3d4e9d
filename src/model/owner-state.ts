import { type AppliedLimit, BUCKETS, bucketStart } from './applied-limit.ts';
import type { Credit } from './credit.ts';
import { agentOf, isPortion, isSurplusCaller, judgedAs, SURPLUS } from './holders.ts';
import { isReservedKey } from './limit.ts';

/** Who holds units: an agent as holders.ts names it, or `undefined` for the person. */
export type Holder = string | undefined;

/** Only a user tells agents apart. An operator, a tenant and the service know all agents as this one holder. */
export const ALL_AGENTS = '';

/** All use of one limit by one owner, as its index in `keys`. */
export type Pool = number;

/** A holder's index. Each holder has a counter in each pool. */
export type Row = number;
export const PERSON: Row = 0;
/** The sum of the grants. Its `starvedUntil` is the latest of any grant's. */
export const AGENTS: Row = 1;
export const FIRST_GRANT: Row = 2;

/** The index of a pool or holder that is not there. Such a holder holds nothing. */
export const ABSENT = -1;

/** A hold that any process may settle. The model only keeps `data`, and makes sure that it is settled once. */
export interface SavedHold {
  readonly id: string;
  readonly keepUntil: number;
  readonly data: string;
}

/** What a pool that spans users knows about them. See contention.ts. */
export interface Contention {
  /** The fingerprint of the user that was seen last. */
  readonly lastUser: number;
  /** Until then the pool counts as having several users. */
  readonly sharedUntil: number;
  /** About what a looping user holds, or 0 if nobody has been refused yet. */
  readonly level: number;
  /** Whose refusal set the level, and when. */
  readonly levelUser: number;
  readonly levelAt: number;
}

/** A call that is too large for its agent's fair share. The user's other agents make room for it. */
export interface LargeCall {
  readonly agent: string;
  readonly units: number;
  /**
   * Under a rolling limit it goes ahead even of agents that hold nothing, for one window. Any longer, and their waits
   * would be over a window.
   */
  readonly goesFirstUntil: number;
  readonly until: number;
}

// A counter is three numbers in one array for the whole owner, so a decision reads only a few lines of cache.
const TOTAL = 0;
const OLDEST_EXPIRY = 1;
const NEWEST_EXPIRY = 2;
const EMPTY_COUNTER = [0, Infinity, 0];
const WIDTH = EMPTY_COUNTER.length;

/** Up to so many agents, lists are searched in order and have no spare room. Beyond, they get an index and room. */
const FEW_AGENTS = 8;

const NONE: readonly never[] = [];

const NUMBERS_A_CACHE_LINE = 8;
const MAX_PREFETCHED = 96;
/** The compiler would leave out reads whose result goes nowhere. */
const prefetched = new Float64Array(1);

/**
 * All that one user, operator or tenant has used: a pool for each limit, and in each pool a counter for the person, for
 * all agents together and for each grant. It only keeps the figures; rules.ts says who may add to them.
 *
 * A counter is a list of entries, `expiresAt, units, expiresAt, units, …`, oldest first. Units that expire in the same
 * bucket share an entry, which expires with the last of them: never early, and at most one bucket late.
 */
export class OwnerState {
  /** The key of each pool's limit. */
  keys: readonly string[] = NONE;
  /** The agent of each row from `FIRST_GRANT` on. */
  agents: readonly string[] = NONE;
  /** By then all that it has ever held has expired, so it may be forgotten. A refund does not bring this forward. */
  expiresAt = 0;
  /** By id, oldest first. */
  holds: Map<string, SavedHold> | undefined = undefined;
  /** By the key of the pool's limit. Only an owner that spans users has any. */
  contention: Map<string, Contention> | undefined = undefined;
  /** By the key of the pool's limit. Only a user has any. */
  largeCalls: Map<string, LargeCall> | undefined = undefined;
  /** By agent, the rows that are surplus agents' portions, if there are any. See surplus.ts. */
  portions: Map<string, Row> | undefined = undefined;
  /** Only an owner that has had a top-up has any. */
  credit: Credit | undefined = undefined;
  /** Whether it has a pool of reserved units. See reservations.ts. */
  mayHaveReserved = false;
  private numbers: readonly number[] = NONE;
  /** By counter: the entries before its newest. */
  private older: (readonly number[] | undefined)[] | undefined = undefined;
  private starved: number[] | undefined = undefined;
  private rowsByAgent: Map<string, Row> | undefined = undefined;

  get rowCount(): number {
    return FIRST_GRANT + this.agents.length;
  }

  /**
   * Has the processor fetch the counters from main memory, while it goes on with other work. Among thousands of users
   * they are seldom in its cache, and to wait for them later takes a fifth of a call's time.
   */
  prefetch(): void {
    const { numbers } = this;
    let sum = this.expiresAt;
    for (let i = 0; i < numbers.length && i < MAX_PREFETCHED; i += NUMBERS_A_CACHE_LINE) sum += numbers[i] as number;
    prefetched[0] = sum;
  }

  findPool(key: string): Pool {
    const { keys } = this;
    for (let pool = 0; pool < keys.length; pool++) if (keys[pool] === key) return pool;
    return ABSENT;
  }

  /** Like `findPool`, and with no search if the limit's `offset` is right for this state. */
  poolOf(limit: AppliedLimit): Pool {
    if (limit.offset < this.keys.length && this.keys[limit.offset] === limit.key) return limit.offset;
    const pool = this.findPool(limit.key);
    if (pool !== ABSENT) limit.offset = pool;
    return pool;
  }

  openPool(key: string): Pool {
    const pool = this.findPool(key);
    if (pool !== ABSENT) return pool;
    this.reshape(this.keys.concat(key), this.agents);
    return this.keys.length - 1;
  }

  findRow(holder: Holder): Row {
    if (holder === undefined) return PERSON;
    if (holder === ALL_AGENTS) return AGENTS;
    if (this.rowsByAgent !== undefined) return this.rowsByAgent.get(holder) ?? this.findSurplusRow(holder);
    const { agents } = this;
    for (let i = 0; i < agents.length; i++) if (agents[i] === holder) return FIRST_GRANT + i;
    return this.findSurplusRow(holder);
  }

  /** Adding a grant may drop idle ones, which changes the rows of the others. */
  openRow(holder: Holder, now: number): Row {
    const row = this.findRow(holder);
    return row === ABSENT ? this.addGrant(judgedAs(holder as string), now) : row;
  }

  /** Units still held at `at`, if nothing is added meanwhile. */
  heldAt(pool: Pool, row: Row, at: number): number {
    if (row === ABSENT) return 0;
    const counter = this.counterOf(pool, row);
    const { numbers } = this;
    if (at < (numbers[counter * WIDTH + OLDEST_EXPIRY] as number)) return numbers[counter * WIDTH + TOTAL] as number;
    return this.heldAfterExpiries(counter, at);
  }

  /** What everybody holds of a budget in the period that ends at `expiresAt`. */
  usedUntil(key: string, expiresAt: number): number {
    const pool = this.findPool(key);
    const usedAt = (at: number): number => this.heldAt(pool, PERSON, at) + this.heldAt(pool, AGENTS, at);
    return pool === ABSENT ? 0 : usedAt(expiresAt - 1) - usedAt(expiresAt);
  }

  /** The first time after `at` when units expire, or `Infinity`. */
  nextExpiry(pool: Pool, row: Row, at: number): number {
    const oldest = this.numbers[this.counterOf(pool, row) * WIDTH + OLDEST_EXPIRY] as number;
    if (at < oldest) return oldest;
    return this.entries(pool, row).find((value, i) => i % 2 === 0 && value > at) ?? Infinity;
  }

  /** When all that the pool holds has expired. */
  lastExpiry(pool: Pool): number {
    return Math.max(this.newestExpiry(pool, PERSON), this.newestExpiry(pool, AGENTS));
  }

  /** An agent is starved if it was refused within its own share, because of what others hold. 0 if it never was. */
  starvedUntil(pool: Pool, row: Row): number {
    return this.starved === undefined || row === ABSENT ? 0 : (this.starved[this.counterOf(pool, row)] ?? 0);
  }

  setStarvedUntil(pool: Pool, row: Row, until: number): void {
    this.starved ??= [];
    this.starved[this.counterOf(pool, row)] = until;
    this.keepUntil(until);
  }

  keepUntil(time: number): void {
    if (time > this.expiresAt) this.expiresAt = time;
  }

  entries(pool: Pool, row: Row): readonly number[] {
    const counter = this.counterOf(pool, row);
    const units = this.newestUnits(counter);
    return units === 0 ? NONE : [...this.olderEntries(counter), this.newestExpiry(pool, row), units];
  }

  /** Replaces a counter's entries. Their units must be above 0. */
  setEntries(pool: Pool, row: Row, entries: readonly number[]): void {
    const counter = this.counterOf(pool, row);
    const numbers = this.numbers as number[];
    let total = 0;
    for (let i = 1; i < entries.length; i += 2) total += entries[i] as number;
    const isEmpty = entries.length === 0;
    const newest = isEmpty ? 0 : (entries[entries.length - 2] as number);
    numbers[counter * WIDTH + TOTAL] = total;
    numbers[counter * WIDTH + OLDEST_EXPIRY] = isEmpty ? Infinity : (entries[0] as number);
    numbers[counter * WIDTH + NEWEST_EXPIRY] = newest;
    if (entries.length > 2) this.older ??= new Array(this.rowCount * this.keys.length);
    if (this.older) this.older[counter] = entries.length > 2 ? entries.slice(0, -2) : undefined;
    this.keepUntil(newest);
  }

  /** Holds `units` until `expiresAt`. Negative units are taken from the entry of that bucket, down to zero at most. */
  add(pool: Pool, row: Row, units: number, expiresAt: number, bucketMs: number, now: number): void {
    const numbers = this.numbers as number[];
    const counter = this.counterOf(pool, row);
    const start = counter * WIDTH;
    const newest = numbers[start + NEWEST_EXPIRY] as number;
    const emptiesNewest = units <= 0 && this.newestUnits(counter) + units <= 0;
    const isInNewest = bucketStart(newest, bucketMs) === bucketStart(expiresAt, bucketMs);
    if (emptiesNewest || !isInNewest) {
      // Most holds take the only slot of their counter and then give it back. Neither step needs a list of entries.
      const keepsNothing = this.olderEntries(counter).length === 0 && (isInNewest || numbers[start + TOTAL] === 0);
      if (keepsNothing) this.setOnlyEntry(start, units, expiresAt);
      else this.setEntries(pool, row, withUnits(this.entries(pool, row), units, expiresAt, bucketMs, now));
      return;
    }
    (numbers[start + TOTAL] as number) += units;
    if (units <= 0 || expiresAt <= newest) return;
    numbers[start + NEWEST_EXPIRY] = expiresAt;
    if (numbers[start + OLDEST_EXPIRY] === newest) numbers[start + OLDEST_EXPIRY] = expiresAt;
    this.keepUntil(expiresAt);
  }

  /** Gives the state exactly these pools and grants. Those that it had keep their counters. */
  reshape(keys: readonly string[], agents: readonly string[]): void {
    const before = this.numbers === NONE ? undefined : Object.assign(new OwnerState(), this);
    this.keys = interned(keys);
    this.mayHaveReserved = keys.some(isReservedKey);
    this.agents = agents.length > FEW_AGENTS ? agents.slice() : interned(agents);
    this.numbers = emptyCounters(this.rowCount * keys.length);
    this.older = undefined;
    this.starved = undefined;
    this.portions = undefined;
    for (let i = 0; i < agents.length; i++) this.indexPortion(agents[i] as string, FIRST_GRANT + i);
    this.indexAgents();
    if (before) this.copyCountersFrom(before);
  }

  /** Lets a view read the counters of `source`, without copying them. */
  protected shareCountersOf(source: OwnerState): void {
    this.keys = source.keys;
    this.agents = source.agents;
    this.mayHaveReserved = source.mayHaveReserved;
    this.numbers = source.numbers;
    this.older = source.older;
    this.starved = source.starved;
    this.largeCalls = source.largeCalls;
    this.credit = source.credit;
    this.rowsByAgent = source.rowsByAgent;
  }

  /** For the counter at `start` in `numbers`, which has no older entries. Units of 0 or less leave it empty. */
  private setOnlyEntry(start: number, units: number, expiresAt: number): void {
    const numbers = this.numbers as number[];
    const isEmpty = units <= 0;
    numbers[start + TOTAL] = isEmpty ? 0 : units;
    numbers[start + OLDEST_EXPIRY] = isEmpty ? Infinity : expiresAt;
    numbers[start + NEWEST_EXPIRY] = isEmpty ? 0 : expiresAt;
    if (!isEmpty) this.keepUntil(expiresAt);
  }

  private copyCountersFrom(source: OwnerState): void {
    for (const [from, key] of source.keys.entries()) {
      const pool = this.findPool(key);
      if (pool === ABSENT) continue;
      for (let row = 0; row < this.rowCount; row++) {
        const oldRow = row < FIRST_GRANT ? row : source.findRow(this.agents[row - FIRST_GRANT]);
        if (oldRow === ABSENT) continue;
        this.setEntries(pool, row, source.entries(from, oldRow));
        const until = source.starvedUntil(from, oldRow);
        if (until > 0) this.setStarvedUntil(pool, row, until);
      }
    }
  }

  private addGrant(agent: string, now: number): Row {
    // Idle grants are dropped at 8, 16, 32, … agents, so the search for them costs little for each agent added.
    let count = this.agents.length;
    if (count >= FEW_AGENTS && (count & (count - 1)) === 0) this.dropIdleGrants(now);
    count = this.agents.length;
    this.indexPortion(agent, this.rowCount);
    const counters = emptyCounters(this.keys.length);
    if (this.rowsByAgent === undefined) {
      this.agents = count < FEW_AGENTS ? interned(this.agents.concat(agent)) : this.agents.concat(agent);
      this.numbers = this.numbers.concat(counters);
      this.indexAgents();
    } else {
      this.rowsByAgent.set(agent, this.rowCount);
      (this.agents as string[]).push(agent);
      (this.numbers as number[]).push(...counters);
    }
    return this.rowCount - 1;
  }

  private dropIdleGrants(now: number): void {
    // A grant stays while the agents' counter has its units, so a clock that jumps ahead and comes back drops none.
    const since = this.keys.map((_, pool) => Math.min(now, this.nextExpiry(pool, AGENTS, 0) - 1));
    const isActive = (row: Row): boolean =>
      since.some((time, pool) => this.newestExpiry(pool, row) > time || this.starvedUntil(pool, row) > now);
    const active = this.agents.filter((_, i) => isActive(FIRST_GRANT + i));
    if (active.length < this.agents.length) this.reshape(this.keys, active);
  }

  private indexAgents(): void {
    const { agents } = this;
    this.rowsByAgent = agents.length > FEW_AGENTS ? new Map(agents.map((id, i) => [id, FIRST_GRANT + i])) : undefined;
  }

  private indexPortion(holder: string, row: Row): void {
    if (!isPortion(holder)) return;
    this.portions ??= new Map();
    this.portions.set(agentOf(holder), row);
  }

  private findSurplusRow(holder: string): Row {
    return isSurplusCaller(holder) ? this.findRow(SURPLUS) : ABSENT;
  }

  private counterOf(pool: Pool, row: Row): number {
    return row * this.keys.length + pool;
  }

  private newestExpiry(pool: Pool, row: Row): number {
    return this.numbers[this.counterOf(pool, row) * WIDTH + NEWEST_EXPIRY] as number;
  }

  /** The expiries tell whether there are any, which saves most counters several reads from main memory. */
  private olderEntries(counter: number): readonly number[] {
    const { numbers } = this;
    const hasAny =
      (numbers[counter * WIDTH + OLDEST_EXPIRY] as number) < (numbers[counter * WIDTH + NEWEST_EXPIRY] as number);
    return hasAny ? (this.older?.[counter] ?? NONE) : NONE;
  }

  private newestUnits(counter: number): number {
    const older = this.olderEntries(counter);
    let units = this.numbers[counter * WIDTH + TOTAL] as number;
    for (let i = 1; i < older.length; i += 2) units -= older[i] as number;
    return units;
  }

  private heldAfterExpiries(counter: number, at: number): number {
    if ((this.numbers[counter * WIDTH + NEWEST_EXPIRY] as number) <= at) return 0;
    const older = this.olderEntries(counter);
    let held = this.numbers[counter * WIDTH + TOTAL] as number;
    for (let i = 0; i < older.length && (older[i] as number) <= at; i += 2) held -= older[i + 1] as number;
    return held;
  }
}

/**
 * A counter's entries once `units` are added to the bucket of `expiresAt`.
 *
 * An entry is dropped only if it had expired when the newest entry was made, a window before that one expires. So a
 * clock that jumps ahead and comes back erases nothing. It stays one bucket more, since the rules look back that far.
 */
function withUnits(
  entries: readonly number[],
  units: number,
  expiresAt: number,
  bucketMs: number,
  now: number,
): readonly number[] {
  if (entries.length === 0) return units > 0 ? [expiresAt, units] : NONE;
  // A refund drops nothing, since the newest entry may be one that was made while the clock was ahead.
  const madeAt = units < 0 ? -Infinity : (entries[entries.length - 2] as number) - BUCKETS * bucketMs;
  const dropUpTo = Math.min(now, madeAt) - bucketMs;
  const start = bucketStart(expiresAt, bucketMs);
  const result: number[] = [];
  let isAdded = units <= 0;
  for (let i = 0; i < entries.length; i += 2) {
    let expiry = entries[i] as number;
    let held = entries[i + 1] as number;
    if (expiry >= start && expiry < start + bucketMs) {
      if (units > 0) expiry = Math.max(expiry, expiresAt);
      held += units;
      isAdded = true;
    } else if (!isAdded && expiry > expiresAt) {
      result.push(expiresAt, units);
      isAdded = true;
    }
    if (held > 0 && expiry > dropUpTo) result.push(expiry, held);
  }
  if (!isAdded) result.push(expiresAt, units);
  return result;
}

function emptyCounters(count: number): number[] {
  const numbers = new Array<number>(count * WIDTH);
  for (let i = 0; i < numbers.length; i++) numbers[i] = EMPTY_COUNTER[i % WIDTH] as number;
  return numbers;
}

/**
 * Many users have the same limits, and the same few agents. Keeping one copy of each list saves memory, and keeps them in the
 * processor's cache.
 */
const internedLists = new Map<string, readonly string[]>();
const MAX_INTERNED_LISTS = 1000;

function interned(list: readonly string[]): readonly string[] {
  const name = JSON.stringify(list);
  const known = internedLists.get(name);
  if (known !== undefined) return known;
  if (internedLists.size >= MAX_INTERNED_LISTS) internedLists.clear();
  internedLists.set(name, list);
  return list;
}
