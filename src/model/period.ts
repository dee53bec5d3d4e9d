import type { Period } from './limit.ts';

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

type Calendar = Extract<Period, { kind: 'calendar' }>;

/** When the units of a call admitted at `at` expire. */
export function expiryOf(period: Period, at: number): number {
  if (period.kind === 'calendar') return periodEnd(period, at);
  return period.kind === 'rolling' && period.aligned ? grainEnd(at + period.perMs, grainOf(period)) : at + period.perMs;
}

function grainEnd(at: number, grainMs: number): number {
  return (Math.floor(at / grainMs) + 1) * grainMs - 1;
}

/** The longest that units can be held without being renewed. */
export function lengthOf(period: Period): number {
  if (period.kind !== 'calendar') return period.perMs;
  return (period.resets === 'daily' ? 25 : 31 * 24 + 1) * HOUR_MS;
}

/** A rolling counter keeps one entry per twentieth of its window, which bounds its size and wastes 5% at most. */
export function grainOf(period: Period): number {
  return period.kind === 'calendar' ? 1 : Math.floor(period.perMs / 20);
}

/** The last few answers for each calendar: every time from `from` up to `end` has that end. */
const knownEnds = new WeakMap<Calendar, { from: number; end: number }[]>();

/** The first instant after `at` with another local date (or month). A search, since a day may have 23 or 25 hours. */
function periodEnd(period: Calendar, at: number): number {
  const known = knownEnds.get(period) ?? [];
  for (const { from, end } of known) if (from <= at && at < end) return end;

  const day = period.resets === 'daily' ? 'numeric' : undefined;
  const { format } = new Intl.DateTimeFormat('en-US', { timeZone: period.timeZone, month: 'numeric', day });
  const current = format(at);
  const end = firstTime(at, at + 32 * DAY_MS, (time) => format(time) !== current);
  knownEnds.set(period, [{ from: at, end }, ...known.slice(0, 7)]);
  return end;
}

/** The first millisecond in (`after`, `latest`] that passes a test which, once passed, stays passed. */
export function firstTime(after: number, latest: number, passes: (time: number) => boolean): number {
  let [early, late] = [after, latest];
  while (late - early > 1) {
    const middle = early + Math.floor((late - early) / 2);
    if (passes(middle)) late = middle;
    else early = middle;
  }
  return late;
}
