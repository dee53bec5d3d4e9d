import { QuotaError } from '../../common/errors.ts';
import { DAY_MS } from '../../model/period.ts';
import type { User } from '../../policy/caller.ts';
import type { Measures, ReportBy, UseIds } from './use.ts';

/** For how long use is kept by the hour, and not only by the day. It covers all of last month, in any time zone. */
export const HOURLY_DAYS = 64;

/** Any 13 months. */
export const DEFAULT_REPORT_DAYS = 397;
export const MAX_REPORT_DAYS = 3660;
export const REPORT_DAYS_RULE = `must be a whole number of days from 1 to ${MAX_REPORT_DAYS}`;

export interface RetentionOptions {
  /** For how many days use is kept for reports. Default: what the database was last given, or else 397 (13 months). */
  readonly reportDays?: number | undefined;
}

export function reportDaysOf({ reportDays }: RetentionOptions): number | undefined {
  if (reportDays === undefined) return undefined;
  if (Number.isInteger(reportDays) && reportDays >= 1 && reportDays <= MAX_REPORT_DAYS) return reportDays;
  throw new QuotaError('invalid-options', `settings: reportDays ${REPORT_DAYS_RULE}`);
}

export type Step = 'hour' | 'day';

/** The number of the hour or day that contains `hour`. All are counted from 1970, in UTC. */
export const periodOf = (hour: number, step: Step): number => (step === 'hour' ? hour : Math.floor(hour / 24));

/** The first hour that is kept apart from the rest of its day. */
export const firstHourlyAt = (now: number): number => (Math.floor(now / DAY_MS) - HOURLY_DAYS) * 24;

/** The use that has all of `ids`, in the hours from `first` to `last`. It has part of a day only if that day `hasHours`. */
export interface Selection {
  readonly ids: UseIds;
  readonly first: number;
  readonly last: number;
}

/** A time in Unix milliseconds, which does not include `to`. */
export interface TimeRange {
  readonly from: number;
  readonly to: number;
}

export interface Ranking extends Selection {
  readonly by: ReportBy;
  /** Rows are ranked by the sum of these measures, which must be above 0. */
  readonly sortBy: readonly string[];
  readonly search: string | undefined;
  readonly limit: number | undefined;
}

export interface RankedRow {
  readonly ids: UseIds;
  readonly measures: Measures;
}

/** By the number of the hour or day. */
export type Timeline = Map<number, Measures>;

/** What to add to one caller's use in one hour. Unknown callers' use has no ids. */
export interface UseRow {
  readonly ids: UseIds;
  /** Since 1970. */
  readonly hour: number;
  /** An amount is below 0 where a true cost was less than its estimate. */
  readonly amounts: readonly [measure: string, amount: number][];
}

/** Everybody's use over time. */
export interface UseStore {
  /** The first day whose use is kept. */
  firstDay(): Promise<number>;
  /** Whether a day of the last `HOURLY_DAYS` has all its use by the hour. */
  hasHours(day: number): Promise<boolean>;
  /** For each process that has use to write, or ended with some: from its `Batch.unwrittenSince` to its last write. */
  unwritten(): Promise<TimeRange[]>;
  /** The row with the highest sum comes first. */
  rank(ranking: Ranking): Promise<RankedRow[]>;
  timeline(selection: Selection, step: Step): Promise<Timeline>;
  /** By agent. An account with no tenant has only the use that had none. */
  history(account: User, firstHour: number, lastHour: number): Promise<Map<string, Timeline>>;
}
