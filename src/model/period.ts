import { firstPassing } from './bisect.ts';
import type { Period } from './limit.ts';

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

export type Calendar = Extract<Period, { kind: 'calendar' }>;

/** One calendar day, week or month, in Unix milliseconds. It includes `startsAt`, and not `endsAt`. */
export interface Span {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** Each has an hour more if the clocks go back in it. */
export const LONGEST_MONTH_MS = 31 * DAY_MS + HOUR_MS;
const LONGEST_MS = { daily: DAY_MS + HOUR_MS, weekly: 7 * DAY_MS + HOUR_MS };

/** The longest that units can be held without being renewed. */
export function lengthOf(period: Period): number {
  if (period.kind !== 'calendar') return period.perMs;
  // A change of the day on which it renews can stretch a month to nearly two.
  return period.resets === 'monthly' ? 2 * LONGEST_MONTH_MS : LONGEST_MS[period.resets];
}

/** The last few spans that were found in each calendar, by its kind and time zone. A search takes about a millisecond. */
const knownSpans = new Map<string, Span[]>();

/**
 * The day, week or month that `at` lies in. A week starts on Monday, and a month on its day `renewsOn`, or on its last day
 * if it has fewer. This searches for the edges, since a day may have 23 or 25 hours.
 */
export function spanAround(period: Calendar, at: number, renewsOn = period.renewsOn ?? 1): Span {
  const { resets, timeZone } = period;
  const calendar = `${resets} ${renewsOn} ${timeZone}`;
  const known = knownSpans.get(calendar) ?? [];
  const found = known.find(({ startsAt, endsAt }) => startsAt <= at && at < endsAt);
  if (found) return found;

  const numberAt = (time: number): number => periodNumber(resets, dateIn(timeZone, time), renewsOn);
  const number = numberAt(at);
  const span = {
    startsAt: firstPassing(at - 32 * DAY_MS, at, (time) => numberAt(time) === number),
    endsAt: firstPassing(at, at + 32 * DAY_MS, (time) => numberAt(time) !== number),
  };
  knownSpans.set(calendar, [span, ...known.slice(0, 7)]);
  return span;
}

export function dayOfMonth({ timeZone }: Calendar, at: number): number {
  return dateIn(timeZone, at)[1];
}

/** A date on the wall calendar. January is 1. */
type LocalDate = [month: number, day: number, year: number];

const dateFormats = new Map<string, Intl.DateTimeFormat>();

function dateIn(timeZone: string, at: number): LocalDate {
  const format = dateFormats.get(timeZone) ?? new Intl.DateTimeFormat('en-US', { timeZone });
  dateFormats.set(timeZone, format);
  return format.format(at).split('/').map(Number) as LocalDate;
}

/** It is the same for all dates of one period, and one more in the next. */
function periodNumber(resets: Calendar['resets'], [month, day, year]: LocalDate, renewsOn: number): number {
  if (resets === 'monthly') {
    const lastDay = new Date(Date.UTC(year, month, 0)).getUTCDate();
    return 12 * year + month - (day < Math.min(renewsOn, lastDay) ? 1 : 0);
  }
  const days = Date.UTC(year, month - 1, day) / DAY_MS;
  // Day 0, 1 January 1970, was three days after a Monday.
  return resets === 'daily' ? days : Math.floor((days + 3) / 7);
}

/** Whether an agent that has spent such a limit is stopped for long, rather than slowed down. */
export function isLasting(period: Period): boolean {
  return period.kind === 'calendar' || (period.kind === 'rolling' && period.perMs >= HOUR_MS);
}
