/**
 * The units that one owner holds, as plain numbers, laid out as Redis stores them:
 *
 *     [total, hungryUntil, expiresAt, units, expiresAt, units, …]
 *
 * Entries are in order of expiry. Calls whose expiries fall in the same grain of time share an entry, which expires
 * with the last of them: never early, and at most a grain late. `total` sums all entries, expired ones included.
 */
export type Counter = [total: number, hungryUntil: number, ...entries: number[]];

const TOTAL = 0;
export const HUNGRY_UNTIL = 1;
const FIRST = 2;

export function newCounter(): Counter {
  return [0, 0];
}

/** Units still held at `at`, if nothing is added meanwhile. */
export function heldAt(counter: Counter, at: number): number {
  let held = counter[TOTAL];
  for (let i = FIRST; i < counter.length && (counter[i] as number) <= at; i += 2) held -= counter[i + 1] as number;
  return held;
}

/** The first time after `at` when units expire, if there is one. */
export function nextExpiry(counter: Counter, at: number): number | undefined {
  let i = FIRST;
  while (i < counter.length && (counter[i] as number) <= at) i += 2;
  return i < counter.length ? counter[i] : undefined;
}

export function lastExpiry(counter: Counter): number {
  return counter.length > FIRST ? (counter[counter.length - 2] as number) : 0;
}

/** Whether forgetting the counter would change nothing from `now` on. */
export function isIdle(counter: Counter, now: number): boolean {
  return lastExpiry(counter) <= now && counter[HUNGRY_UNTIL] <= now;
}

/** Holds `units` until `expiresAt`. Negative units are given back from that grain's entry, down to zero at most. */
export function add(counter: Counter, units: number, expiresAt: number, grainMs: number, now: number): void {
  while (counter.length > FIRST && (counter[FIRST] as number) <= now) {
    counter[TOTAL] -= counter[FIRST + 1] as number;
    counter.splice(FIRST, 2);
  }

  const grainStart = Math.floor(expiresAt / grainMs) * grainMs;
  let i = counter.length - 2;
  while (i >= FIRST && (counter[i] as number) >= grainStart + grainMs) i -= 2;

  if (i >= FIRST && (counter[i] as number) >= grainStart) {
    const before = counter[i + 1] as number;
    const after = Math.max(0, before + units);
    counter[TOTAL] += after - before;
    counter[i + 1] = after;
    if (after === 0) counter.splice(i, 2);
    else if (units > 0) counter[i] = Math.max(counter[i] as number, expiresAt);
  } else if (units > 0) {
    counter[TOTAL] += units;
    counter.splice(i + 2, 0, expiresAt, units);
  }
}
