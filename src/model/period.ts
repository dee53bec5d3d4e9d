import type { Period } from './limit.ts';

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

type Calendar = Extract<Period, { kind: 'calendar' }>;

/** One calendar day or month, in Unix milliseconds. It includes `startsAt`, and not `endsAt`. */
export interface Span {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** The longest that units can be held without being renewed. */
export function lengthOf(period: Period): number {
  if (period.kind !== 'calendar') return period.perMs;
  return (period.resets === 'daily' ? 25 : 31 * 24 + 1) * HOUR_MS;
}

/** The last few spans that were found in each calendar, by its kind and time zone. A search takes about a millisecond. */
const knownSpans = new Map<string, Span[]>();

/** The day or month that `at` lies in. It searches for the edges, since a day may have 23 or 25 hours. */
export function spanAround({ resets, timeZone }: Calendar, at: number): Span {
  const calendar = `${resets} ${timeZone}`;
  const known = knownSpans.get(calendar) ?? [];
  const found = known.find(({ startsAt, endsAt }) => startsAt <= at && at < endsAt);
  if (found) return found;

  const day = resets === 'daily' ? 'numeric' : undefined;
  const { format } = new Intl.DateTimeFormat('en-US', { timeZone, month: 'numeric', day });
  const date = format(at);
  const span = {
    startsAt: firstTime(at - 32 * DAY_MS, at, (time) => format(time) === date),
    endsAt: firstTime(at, at + 32 * DAY_MS, (time) => format(time) !== date),
  };
  knownSpans.set(calendar, [span, ...known.slice(0, 7)]);
  return span;
}

/** The first millisecond after `after`, and `latest` at most, that passes a test which stays passed from then on. */
export function firstTime(after: number, latest: number, passes: (time: number) => boolean): number {
  let early = after;
  let late = latest;
  while (late - early > 1) {
    const middle = early + Math.floor((late - early) / 2);
    if (passes(middle)) late = middle;
    else early = middle;
  }
  return late;
}
