import type { User } from '../../policy/caller.ts';
import type { TimeRange } from '../../settings/reports/store.ts';
import type { ReportBy, Use, UseIds } from '../../settings/reports/use.ts';

export type { ReportBy, Use, UseIds };

/** A `Date`, Unix milliseconds, or ISO 8601 text such as `2027-01-31` (UTC) or `2027-01-31T09:00Z`. */
export type Time = Date | number | string;

/**
 * Each id that is given must match. `from` and `to` are moved back to the start of their hour or, if they are more than
 * 64 days ago, of their UTC day. The last second of an hour, such as 23:59:59, stands for that hour's end.
 */
export interface UseFilter extends UseIds {
  /** Default: the start of the UTC day 30 days before `to`. */
  readonly from?: Time | undefined;
  /** The first moment that is left out. Default: up to and including now. */
  readonly to?: Time | undefined;
}

/** A time from which a report lacks use, or may. */
export interface Gap extends TimeRange {
  /**
   * - `expired`: it is older than `reportDays`, so the report begins later than was asked.
   * - `unwritten`: a process has not written all that it counted. If that process has ended, this stays.
   * - `unfinished`: it is not over, or only just.
   */
  readonly reason: 'expired' | 'unwritten' | 'unfinished';
}

/**
 * The range that a report covers. With nothing `missing`, the report has every call that began in that range, except
 * those that a process took while cut off from the database and has not yet written. An open hold has its estimate.
 */
export interface Coverage extends TimeRange {
  /** The times in that range from which use is missing, or may be. */
  readonly missing: readonly Gap[];
}

/** The rows of a report. `coverage` is not enumerable, so a copy of the array does not have it. */
export type Report<Row> = Row[] & { readonly coverage: Coverage };

export interface ReportOptions extends UseFilter {
  /** What each row is for. */
  readonly by: ReportBy;
  /** `calls` (the default), `allowed`, `refused` or a unit. The most comes first, and rows with none are left out. */
  readonly sort?: string | undefined;
  /**
   * Keeps the rows whose id contains this text, in either case of A to Z. For a grant, the user's or the agent's id.
   */
  readonly search?: string | undefined;
  /** The most rows to give. Default: all. */
  readonly limit?: number | undefined;
}

/**
 * A row has the id named by `by`. A user also has their `tenant`, and a grant has every id that applies. Erased users
 * share the id `(erased)`, and agents that were refused before they were listed share `(unlisted)`.
 */
export interface ReportRow extends UseIds, Use {}

export interface TimelineRow extends Use {
  /** The hour or day, or the part of it that is in the range, in Unix milliseconds. */
  readonly start: number;
  /** The first moment that is left out. */
  readonly end: number;
}

/** An agent's use in the hour that starts at `hour`, in Unix milliseconds. */
export interface HistoryRow extends Use {
  readonly hour: number;
}

export interface UseRecord extends UseIds, Partial<Use> {
  /** When the use took place. */
  readonly at: Time;
  readonly user: string;
}

export interface Reports {
  /** Ranks agents, users, operators, tenants or grants by their use. */
  report(options: ReportOptions): Promise<Report<ReportRow>>;
  /**
   * Use in every UTC day of the range, or every hour if it begins in the last 48, oldest first. Unknown callers count
   * here and in no ranking.
   */
  timeline(filter?: UseFilter): Promise<Report<TimelineRow>>;
  /** Each agent's use by the hour, oldest first, for up to 30 days. Hours with none are left out. Default: 24 hours. */
  history(user: User, options?: { readonly hours?: number }): Promise<Map<string, HistoryRow[]>>;
  /** Adds past use to reports, as for a demo, and charges no limit. `requests` defaults to `allowed`. */
  importUse(records: Iterable<UseRecord>): Promise<void>;
}
