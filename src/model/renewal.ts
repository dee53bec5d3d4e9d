// A user's monthly budget starts afresh on a day that its callers name, and they may name another at any time. So that
// this creates no quota, periods follow one another: one in progress runs to its end, and the next is at least a month.
//
// Use expires when its period ends, so the use itself says when that is, and on which day the user renews. Only a short
// month can hide the day: 28 February may stand for the 28th, 29th, 30th or 31st. Such a hidden day is stored beside
// the use.
//
// So the day is forgotten with the use: 31 days after the last period ended, or if Redis loses its data between two
// periods. A call with no `renewsOn` then starts a calendar month.

import type { AppliedLimit } from './applied-limit.ts';
import type { Limit } from './limit.ts';
import { ABSENT, type OwnerState, PERSON } from './owner-state.ts';
import { type Calendar, dayOfMonth, LONGEST_MONTH_MS, type Span, spanAround } from './period.ts';

/** Whether a user's limit has months of the user's own. A tally follows the calendar, as does the limit that it counts. */
export function renews({ period, tallyOf }: Limit): boolean {
  return period.kind === 'calendar' && period.resets === 'monthly' && tallyOf === undefined;
}

/** When the last period ends, or ended, in which the budget with this key was used. 0 if that has no bearing on `now`. */
export function lastPeriodEnd(state: OwnerState, key: string, now: number): number {
  const pool = state.findPool(key);
  const endsAt = pool === ABSENT ? 0 : state.lastExpiry(pool);
  // No period is two months long, so a later end comes from a clock that was wrong.
  return now - LONGEST_MONTH_MS < endsAt && endsAt < now + 2 * LONGEST_MONTH_MS ? endsAt : 0;
}

/** A hidden day is the one entry of a pool of its own, and expires with the period whose end hides it. No rule counts it. */
const dayKeyOf = (key: string): string => `${key}/day`;

/** The user's `day`, if a period that renews on it must end earlier, at `endsAt`, because that month is too short. */
export function dayHiddenBy(calendar: Calendar, endsAt: number, day: number): number | undefined {
  return day > dayOfMonth(calendar, endsAt) && spanAround(calendar, endsAt, day).startsAt === endsAt ? day : undefined;
}

export function storeHiddenDay(state: OwnerState, { key, endsAt }: AppliedLimit, day: number): void {
  state.setEntries(state.openPool(dayKeyOf(key)), PERSON, [endsAt, day]);
}

/** The day that the budget's `lastPeriodEnd` hides, if any. It stands in for a `renewsOn` that a caller leaves out. */
export function storedHiddenDay(state: OwnerState, key: string, now: number): number | undefined {
  const pool = state.findPool(dayKeyOf(key));
  if (pool === ABSENT) return undefined;
  const [endsAt, day] = state.entries(pool, PERSON);
  return endsAt === lastPeriodEnd(state, key, now) ? day : undefined;
}

/**
 * The period of a user's budget that `now` lies in, given its `lastPeriodEnd`. With no `renewsOn`, a monthly budget keeps
 * the day of that end. From a period that ended on 1 March, a change to the 10th gives one from 1 March to 10 April.
 */
export function periodAround(calendar: Calendar, lastEnd: number, renewsOn: number | undefined, now: number): Span {
  if (calendar.resets !== 'monthly' || calendar.renewsOn !== undefined) return spanAround(calendar, now);
  const lastDay = lastEnd === 0 ? undefined : dayOfMonth(calendar, lastEnd);
  // An end that is not at midnight is from before the policy changed its time zone.
  if (lastDay === undefined || spanAround(calendar, lastEnd, lastDay).startsAt !== lastEnd) {
    return spanAround(calendar, now, renewsOn);
  }
  if (now < lastEnd) return { startsAt: spanAround(calendar, now, lastDay).startsAt, endsAt: lastEnd };
  const day = renewsOn ?? lastDay;
  const month = spanAround(calendar, now, day);
  if (month.startsAt >= lastEnd) return month;
  return { startsAt: lastEnd, endsAt: spanAround(calendar, month.endsAt, day).endsAt };
}

/**
 * Whether a limit's period is right for this state. A process may have applied the limit before it had read of the user's
 * last period. This needs no time-zone data, so every process that replays a log agrees on it.
 */
export function followsLastPeriod(
  state: OwnerState,
  { key, follows, startsAt, endsAt }: AppliedLimit,
  now: number,
): boolean {
  if (follows === undefined) return true;
  const lastEnd = lastPeriodEnd(state, key, now);
  return lastEnd === endsAt || lastEnd === follows || (follows === 0 && lastEnd === startsAt);
}

/** A user's state is kept until then after a call under this limit, since the next period depends on this one's end. */
export function rememberedUntil({ follows, endsAt }: AppliedLimit): number {
  return follows === undefined ? 0 : endsAt + LONGEST_MONTH_MS;
}
