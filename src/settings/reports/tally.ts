import type { Erasure } from '../../policy/erasure.ts';
import { coversKey, userOfKey } from '../../policy/erasure.ts';
import { ALLOWED, entryOf, REFUSED, type UseIds } from './use.ts';

/** The account of use that has no user: that of unknown callers, and whatever a full table had no room for. */
export const NOBODY = '[null]';

export interface TallyKey {
  /** A `userKey`, or `NOBODY`. */
  readonly account: string;
  readonly agent: string | undefined;
  readonly operator: string | undefined;
  /** Since 1970. */
  readonly hour: number;
}

interface UnitCount {
  readonly unit: string;
  amount: number;
  readonly next: UnitCount | undefined;
}

/** One caller's use in one hour. Calls add to it directly. Linked lists take far less memory than arrays or maps. */
export class Tally implements TallyKey {
  readonly account: string;
  readonly agent: string | undefined;
  readonly operator: string | undefined;
  readonly hour: number;
  allowed = 0;
  refused = 0;
  /** False once it has left its table, after which nothing may be added. */
  isOpen = true;
  /** Another tally of the same account and hour. */
  next: Tally | undefined;
  private units: UnitCount | undefined = undefined;

  constructor({ account, agent, operator, hour }: TallyKey, next?: Tally) {
    this.account = account;
    this.agent = agent;
    this.operator = operator;
    this.hour = hour;
    this.next = next;
  }

  get ids(): UseIds {
    return { ...userOfKey(this.account), agent: this.agent, operator: this.operator };
  }

  /** `amount` is below 0 where a true cost was less than its estimate. */
  add(unit: string, amount: number): void {
    if (amount === 0) return;
    let count = this.units;
    while (count !== undefined && count.unit !== unit) count = count.next;
    if (count === undefined) this.units = { unit, amount, next: this.units };
    else count.amount += amount;
  }

  addAll(other: Tally): void {
    this.allowed += other.allowed;
    this.refused += other.refused;
    for (let count = other.units; count !== undefined; count = count.next) this.add(count.unit, count.amount);
  }

  measures(): [measure: string, amount: number][] {
    const measures: [string, number][] = [
      [ALLOWED, this.allowed],
      [REFUSED, this.refused],
    ];
    for (let count = this.units; count !== undefined; count = count.next) measures.push([count.unit, count.amount]);
    return measures.filter(([, amount]) => amount !== 0);
  }
}

/** An account may have thousands of agents. Past this many a second tally is made, which adds up to the same. */
const MAX_SEARCHED = 16;

/** Tallies by hour and account. Once it has `capacity` of them, further callers' use is counted as `NOBODY`'s. */
export class TallyTable {
  size = 0;
  readonly #capacity: number;
  readonly #hours = new Map<number, Map<string, Tally>>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get hours(): number[] {
    return [...this.#hours.keys()].sort((a, b) => a - b);
  }

  has(hour: number): boolean {
    return this.#hours.has(hour);
  }

  open(key: TallyKey): Tally {
    const accounts = this.#hours.get(key.hour) ?? entryOf(this.#hours, key.hour, () => new Map<string, Tally>());
    const first = accounts.get(key.account);
    for (let tally = first, n = 0; tally !== undefined && n < MAX_SEARCHED; tally = tally.next, n++)
      if (tally.agent === key.agent && tally.operator === key.operator) return tally;
    if (this.size >= this.#capacity && key.account !== NOBODY) return this.open(nobodyIn(key.hour));
    const tally = new Tally(key, first);
    accounts.set(key.account, tally);
    this.size++;
    return tally;
  }

  /** An hour's tallies: all, or one account's. */
  *in(hour: number, account?: string): Generator<Tally> {
    for (const first of this.#firstTallies(hour, account))
      for (let tally: Tally | undefined = first; tally !== undefined; tally = tally.next) yield tally;
  }

  /** Removes up to `most` tallies, the longest waiting first: anybody's, or those of `accounts`. */
  take(most: number, accounts?: readonly string[]): Tally[] {
    const taken: Tally[] = [];
    for (const hour of this.hours)
      for (const account of accounts ?? [undefined]) taken.push(...this.takeFrom(hour, most - taken.length, account));
    return taken;
  }

  takeFrom(hour: number, most: number, account?: string): Tally[] {
    const taken: Tally[] = [];
    for (const first of this.#firstTallies(hour, account)) {
      let tally: Tally | undefined = first;
      for (; tally !== undefined && taken.length < most; tally = this.#removeFirst(tally)) taken.push(tally);
      if (tally !== undefined) break;
    }
    return taken;
  }

  /** Up to `count` accounts with the most calls in one tally. */
  busiest(count: number): string[] {
    const callsOf = ({ allowed, refused }: Tally): number => allowed + refused;
    let top: Tally[] = [];
    let least = 0;
    const trim = (): Tally[] => top.sort((a, b) => callsOf(b) - callsOf(a)).slice(0, count);
    for (const accounts of this.#hours.values()) {
      for (const first of accounts.values()) {
        for (let tally: Tally | undefined = first; tally !== undefined; tally = tally.next) {
          if (callsOf(tally) <= least || top.push(tally) < 2 * count) continue;
          top = trim();
          least = callsOf(top[count - 1] as Tally);
        }
      }
    }
    return trim().map(({ account }) => account);
  }

  erase(erasure: Erasure): void {
    for (const [hour, accounts] of this.#hours)
      for (const account of accounts.keys()) if (coversKey(erasure, account)) this.takeFrom(hour, Infinity, account);
  }

  #firstTallies(hour: number, account: string | undefined): Iterable<Tally> {
    const accounts = this.#hours.get(hour);
    if (account === undefined) return accounts?.values() ?? [];
    const first = accounts?.get(account);
    return first ? [first] : [];
  }

  /** Gives the tally that is now its account's first. */
  #removeFirst(tally: Tally): Tally | undefined {
    const { hour, account, next } = tally;
    const accounts = this.#hours.get(hour) as Map<string, Tally>;
    if (next) accounts.set(account, next);
    else accounts.delete(account);
    if (accounts.size === 0) this.#hours.delete(hour);
    tally.isOpen = false;
    tally.next = undefined;
    this.size--;
    return next;
  }
}

export function nobodyIn(hour: number): TallyKey {
  return { account: NOBODY, agent: undefined, operator: undefined, hour };
}
