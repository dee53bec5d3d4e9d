/** An agent's id, or `undefined` for the person. */
export type Holder = string | undefined;

/** Only a user's pool has grants. The others know agents as this one holder. */
export const ALL_AGENTS = '';

/** Names one of a pool's counters, for as long as the pool's `layout` stays the same. */
export type Counter = number;

// A counter is a row of five numbers. One array for a whole pool keeps a decision within a few lines of cache.
const TOTAL = 0;
const OLDEST_EXPIRY = 1;
const NEWEST_EXPIRY = 2;
const NEWEST_UNITS = 3;
const HUNGRY_UNTIL = 4;
const ROW = 5;
const EMPTY_ROW = [0, Infinity, 0, 0, 0];

export const PERSON: Counter = 0;
/** The sum of the grants. It is hungry for as long as any of them is. */
export const AGENTS: Counter = ROW;
const FIRST_GRANT: Counter = 2 * ROW;

let layouts = 0;

/**
 * All use of one limit by one owner, such as a user: a counter for the person, one for all agents, and one for each
 * grant. A counter is a list of entries in order of expiry. Calls whose expiries fall in the same grain of time share
 * an entry, which expires with the last of them: never early, and at most a grain late.
 */
export class Pool {
  private rows = EMPTY_ROW.concat(EMPTY_ROW);
  /** While it stays the same, so does each grant's counter. No two pools have the same. */
  layout = ++layouts;
  private agents: readonly string[] = [];
  /** For each row, the entries before its newest, as `expiresAt, units, expiresAt, units, …`. */
  private older: (readonly number[] | undefined)[] | undefined;

  /** The holder's own counter, which is made if it has none. */
  open(holder: Holder): Counter {
    if (holder === undefined) return PERSON;
    if (holder === ALL_AGENTS) return AGENTS;
    const { agents } = this;
    for (let i = 0; i < agents.length; i++) if (agents[i] === holder) return FIRST_GRANT + i * ROW;
    return this.addGrant(holder);
  }

  grants(): [agent: string, counter: Counter][] {
    return this.agents.map((agent, i) => [agent, FIRST_GRANT + i * ROW]);
  }

  /** A counter's entries, oldest first, as `expiresAt, units, expiresAt, units, …`. */
  entries(counter: Counter): number[] {
    const newest = this.rows.slice(counter + NEWEST_EXPIRY, counter + NEWEST_UNITS + 1);
    return newest[1] === 0 ? [] : (this.older?.[counter / ROW] ?? []).concat(newest);
  }

  /** Units still held at `at`, if nothing is added meanwhile. */
  heldAt(counter: Counter, at: number): number {
    if (at < (this.rows[counter + OLDEST_EXPIRY] as number)) return this.rows[counter + TOTAL] as number;
    return this.heldAfterExpiries(counter, at);
  }

  /** The first time after `at` when units expire, or `Infinity`. */
  nextExpiry(counter: Counter, at: number): number {
    const oldest = this.rows[counter + OLDEST_EXPIRY] as number;
    if (at < oldest) return oldest;
    if (this.lastExpiry(counter) <= at) return Infinity;
    return this.older?.[counter / ROW]?.find((value, i) => i % 2 === 0 && value > at) ?? this.lastExpiry(counter);
  }

  lastExpiry(counter: Counter): number {
    return this.rows[counter + NEWEST_EXPIRY] as number;
  }

  hungryUntil(counter: Counter): number {
    return this.rows[counter + HUNGRY_UNTIL] as number;
  }

  setHungry(counter: Counter, until: number): void {
    this.rows[counter + HUNGRY_UNTIL] = Math.max(until, this.hungryUntil(counter));
  }

  /** Holds `units` until `expiresAt`. Negative units are given back from that grain's entry, down to zero at most. */
  add(counter: Counter, units: number, expiresAt: number, grainMs: number, now: number): void {
    const { rows } = this;
    const newest = rows[counter + NEWEST_EXPIRY] as number;
    if (units <= 0 || newest > expiresAt || newest < Math.floor(expiresAt / grainMs) * grainMs) {
      this.rewrite(counter, units, expiresAt, grainMs, now);
      return;
    }
    (rows[counter + TOTAL] as number) += units;
    (rows[counter + NEWEST_UNITS] as number) += units;
    rows[counter + NEWEST_EXPIRY] = expiresAt;
    if (rows[counter + OLDEST_EXPIRY] === newest) rows[counter + OLDEST_EXPIRY] = expiresAt;
  }

  /** Empties an idle counter, so that it makes no difference whether it has been pruned yet. */
  clearIfIdle(counter: Counter, now: number): void {
    if (!this.isIdle(counter, now)) return;
    for (let i = 0; i < ROW; i++) this.rows[counter + i] = EMPTY_ROW[i] as number;
    if (this.older) this.older[counter / ROW] = undefined;
  }

  /** Forgets idle grants, and says whether the whole pool can be forgotten. */
  prune(now: number): boolean {
    for (let i = this.agents.length - 1; i >= 0; i--) {
      const counter = FIRST_GRANT + i * ROW;
      if (!this.isIdle(counter, now)) continue;
      this.agents = this.agents.toSpliced(i, 1);
      this.rows.splice(counter, ROW);
      this.layout = ++layouts;
      this.older?.splice(counter / ROW, 1);
    }
    return this.isIdle(PERSON, now) && this.isIdle(AGENTS, now);
  }

  isIdle(counter: Counter, now: number): boolean {
    return this.lastExpiry(counter) <= now && this.hungryUntil(counter) <= now;
  }

  private addGrant(agent: string): Counter {
    // Unlike `push`, `concat` leaves no spare room in the array.
    this.agents = this.agents.concat(agent);
    this.rows = this.rows.concat(EMPTY_ROW);
    return this.rows.length - ROW;
  }

  private heldAfterExpiries(counter: Counter, at: number): number {
    if (this.lastExpiry(counter) <= at) return 0;
    const older = this.older?.[counter / ROW] ?? [];
    let held = this.rows[counter + TOTAL] as number;
    for (let i = 0; i < older.length && (older[i] as number) <= at; i += 2) held -= older[i + 1] as number;
    return held;
  }

  private rewrite(counter: Counter, units: number, expiresAt: number, grainMs: number, now: number): void {
    const { rows } = this;
    const entries = this.entries(counter);
    const grainStart = Math.floor(expiresAt / grainMs) * grainMs;
    let i = 0;
    while (i < entries.length && (entries[i] as number) < grainStart) i += 2;
    if (i === entries.length || (entries[i] as number) >= grainStart + grainMs) entries.splice(i, 0, expiresAt, 0);
    if (units > 0) entries[i] = Math.max(entries[i] as number, expiresAt);
    (entries[i + 1] as number) += units;

    // An expired entry stays for one more grain, since the rules look back that far.
    const kept: number[] = [];
    let total = 0;
    for (i = 0; i < entries.length; i += 2) {
      const held = entries[i + 1] as number;
      if (held <= 0 || (entries[i] as number) <= now - grainMs) continue;
      kept.push(entries[i] as number, held);
      total += held;
    }
    rows[counter + TOTAL] = total;
    rows[counter + OLDEST_EXPIRY] = kept[0] ?? Infinity;
    rows[counter + NEWEST_UNITS] = kept.pop() ?? 0;
    rows[counter + NEWEST_EXPIRY] = kept.pop() ?? 0;
    if (kept.length > 0) this.older ??= [];
    if (this.older) this.older[counter / ROW] = kept.slice();
  }
}
