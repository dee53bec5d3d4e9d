import type { Erasure } from '../../policy/erasure.ts';
import { coversKey, userOfKey } from '../../policy/erasure.ts';
import { ALLOWED, getOrInsert, REFUSED, type UseIds } from './use.ts';

/** The account of use that has no user: that of unknown callers, and whatever a full table had no room for. */
export const NOBODY = '[null]';

export interface SubtotalKey {
  /** A `userKey`, or `NOBODY`. */
  readonly account: string;
  readonly agent: string | undefined;
  readonly operator: string | undefined;
  /** Since 1970. */
  readonly hour: number;
}

interface UnitCount {
  readonly unit: string | undefined;
  amount: number;
  readonly nextUnit: UnitCount | undefined;
}

/**
 * Counts allowed calls on behalf of a subtotal. A grant does this, since its calls have fetched it from memory already,
 * and fetching the subtotal too would make a plain charge about 5% slower.
 */
export interface CallCounter {
  subtotal: Subtotal | undefined;
  /** The hour whose calls it may count. None if the next call must ask for a subtotal. */
  subtotalHour: number | undefined;
  /** Calls that the subtotal has yet to collect. */
  allowed: number;
}

/** One caller's use in one hour. To save memory and fetches from it, it is itself the first in its linked list of units. */
export class Subtotal implements SubtotalKey, UnitCount {
  /** False once it has left its table, after which nothing may be added. */
  isOpen = true;
  unit: string | undefined = undefined;
  amount = 0;
  nextUnit: UnitCount | undefined = undefined;
  /** Without those that `counter` has. */
  allowed = 0;
  refused = 0;
  readonly account: string;
  readonly agent: string | undefined;
  readonly operator: string | undefined;
  readonly hour: number;
  /** Another subtotal of the same account and hour. */
  next: Subtotal | undefined;
  private counter: CallCounter | undefined = undefined;

  constructor({ account, agent, operator, hour }: SubtotalKey, next?: Subtotal) {
    this.account = account;
    this.agent = agent;
    this.operator = operator;
    this.hour = hour;
    this.next = next;
  }

  get ids(): UseIds {
    return { ...userOfKey(this.account), agent: this.agent, operator: this.operator };
  }

  get allAllowed(): number {
    return this.allowed + (this.counter?.allowed ?? 0);
  }

  /** A subtotal has at most one counter, and a counter one subtotal. */
  attach(counter: CallCounter): void {
    this.detach();
    counter.subtotal?.detach();
    this.counter = counter;
    counter.subtotal = this;
    counter.subtotalHour = this.hour;
  }

  detach(): void {
    const { counter } = this;
    if (counter === undefined) return;
    this.allowed += counter.allowed;
    this.counter = undefined;
    counter.allowed = 0;
    counter.subtotal = undefined;
    counter.subtotalHour = undefined;
  }

  /** `amount` is below 0 where a true cost was less than its estimate. */
  add(unit: string, amount: number): void {
    if (amount === 0) return;
    this.unit ??= unit;
    let count: UnitCount | undefined = this;
    while (count !== undefined && count.unit !== unit) count = count.nextUnit;
    if (count === undefined) this.nextUnit = { unit, amount, nextUnit: this.nextUnit };
    else count.amount += amount;
  }

  addAll(other: Subtotal): void {
    this.allowed += other.allAllowed;
    this.refused += other.refused;
    for (const [unit, amount] of other.units()) this.add(unit, amount);
  }

  measures(): [measure: string, amount: number][] {
    const measures: [string, number][] = [[ALLOWED, this.allAllowed], [REFUSED, this.refused], ...this.units()];
    return measures.filter(([, amount]) => amount !== 0);
  }

  private units(): [unit: string, amount: number][] {
    const units: [string, number][] = [];
    for (let count: UnitCount | undefined = this; count?.unit !== undefined; count = count.nextUnit)
      units.push([count.unit, count.amount]);
    return units;
  }
}

/** An account may have thousands of agents. Past this many a second subtotal is made, which adds up to the same. */
const MAX_SEARCHED = 16;

/** Subtotals by hour and account. Once it has `capacity` of them, further callers' use is counted as `NOBODY`'s. */
export class SubtotalTable {
  size = 0;
  readonly #capacity: number;
  readonly #hours = new Map<number, Map<string, Subtotal>>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get hours(): number[] {
    return [...this.#hours.keys()].sort((a, b) => a - b);
  }

  has(hour: number): boolean {
    return this.#hours.has(hour);
  }

  open(key: SubtotalKey): Subtotal {
    const accounts = this.#hours.get(key.hour) ?? getOrInsert(this.#hours, key.hour, () => new Map<string, Subtotal>());
    const first = accounts.get(key.account);
    for (let subtotal = first, n = 0; subtotal !== undefined && n < MAX_SEARCHED; subtotal = subtotal.next, n++)
      if (subtotal.agent === key.agent && subtotal.operator === key.operator) return subtotal;
    if (this.size >= this.#capacity && key.account !== NOBODY) return this.open(nobodyIn(key.hour));
    const subtotal = new Subtotal(key, first);
    accounts.set(key.account, subtotal);
    this.size++;
    return subtotal;
  }

  /** An hour's subtotals: all, or one account's. */
  *in(hour: number, account?: string): Generator<Subtotal> {
    for (const first of this.#firstSubtotals(hour, account))
      for (let subtotal: Subtotal | undefined = first; subtotal !== undefined; subtotal = subtotal.next) yield subtotal;
  }

  /** Removes up to `most` subtotals, the longest waiting first: anybody's, or those of `accounts`. */
  take(most: number, accounts?: readonly string[]): Subtotal[] {
    const taken: Subtotal[] = [];
    for (const hour of this.hours)
      for (const account of accounts ?? [undefined]) taken.push(...this.takeFrom(hour, most - taken.length, account));
    return taken;
  }

  takeFrom(hour: number, most: number, account?: string): Subtotal[] {
    const taken: Subtotal[] = [];
    for (const first of this.#firstSubtotals(hour, account)) {
      let subtotal: Subtotal | undefined = first;
      for (; subtotal !== undefined && taken.length < most; subtotal = this.#removeFirst(subtotal))
        taken.push(subtotal);
      if (subtotal !== undefined) break;
    }
    return taken;
  }

  /** Up to `count` accounts with the most calls in one subtotal. */
  busiest(count: number): string[] {
    const callsOf = ({ allAllowed, refused }: Subtotal): number => allAllowed + refused;
    let top: Subtotal[] = [];
    let least = 0;
    const trim = (): Subtotal[] => top.sort((a, b) => callsOf(b) - callsOf(a)).slice(0, count);
    for (const accounts of this.#hours.values()) {
      for (const first of accounts.values()) {
        for (let subtotal: Subtotal | undefined = first; subtotal !== undefined; subtotal = subtotal.next) {
          if (callsOf(subtotal) <= least || top.push(subtotal) < 2 * count) continue;
          top = trim();
          least = callsOf(top[count - 1] as Subtotal);
        }
      }
    }
    return trim().map(({ account }) => account);
  }

  erase(erasure: Erasure): void {
    for (const [hour, accounts] of this.#hours)
      for (const account of accounts.keys()) if (coversKey(erasure, account)) this.takeFrom(hour, Infinity, account);
  }

  #firstSubtotals(hour: number, account: string | undefined): Iterable<Subtotal> {
    const accounts = this.#hours.get(hour);
    if (account === undefined) return accounts?.values() ?? [];
    const first = accounts?.get(account);
    return first ? [first] : [];
  }

  /** Gives the subtotal that is now its account's first. */
  #removeFirst(subtotal: Subtotal): Subtotal | undefined {
    const { hour, account, next } = subtotal;
    const accounts = this.#hours.get(hour) as Map<string, Subtotal>;
    if (next) accounts.set(account, next);
    else accounts.delete(account);
    if (accounts.size === 0) this.#hours.delete(hour);
    subtotal.detach();
    subtotal.isOpen = false;
    subtotal.next = undefined;
    this.size--;
    return next;
  }
}

export function nobodyIn(hour: number): SubtotalKey {
  return { account: NOBODY, agent: undefined, operator: undefined, hour };
}
