import type { Period } from '../../model/limit.ts';
import type { Time } from '../reports/types.ts';

export interface DemandQuery {
  /** The range is widened to whole days in UTC. Default: seven days before `to`. The last 35 days are kept. */
  readonly from?: Time | undefined;
  /** The first instant that is left out. Default: the end of today. */
  readonly to?: Time | undefined;
  /** Only this tenant's users. */
  readonly tenant?: string | undefined;
  /** Only this plan's limits, or with null the policy's own. Default: all. */
  readonly plan?: string | null | undefined;
  /** Only the limits with this name. */
  readonly name?: string | undefined;
  /** A size to try, in each limit's own unit. The answer is each limit's `asked`. */
  readonly size?: number | undefined;
}

export interface SizeOutcome {
  /** A size for the limit, in its unit. */
  readonly size: number;
  /** How many users would have met a limit of this size: their peak demand was above it. */
  readonly met: number;
}

/**
 * What users wanted of one limit. A user's peak demand is the smallest size that had room for all of their calls.
 *
 * Each limit is measured alone, on the calls that were served. So the figures leave out what an enforced limit refused,
 * what holds only reserved, unknown callers, and how agents would have slowed down if told of a limit.
 */
export interface LimitDemand {
  /** Undefined for the policy's own limits. */
  readonly plan: string | undefined;
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** What the limit counts: `requests`, `microusd` for money, or a unit of your own. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** False for a limit that is enforced now, and was in shadow mode on some of these days. */
  readonly shadow: boolean;
  /** How many users made a call that counts under it. */
  readonly users: number;
  /** For the size in the policy. */
  readonly present: SizeOutcome;
  /** For the query's `size`, if it has one. */
  readonly asked: SizeOutcome | undefined;
  /** Up to 20 round sizes, smallest first. Nobody would have met the last. Empty with no users. */
  readonly sizes: readonly SizeOutcome[];
  /** The smallest sizes that had room for 50, 90, 95, 99, 99.9 and 100 percent of the users. Empty with no users. */
  readonly percentiles: readonly (SizeOutcome & { readonly percent: number })[];
}

export interface Demand {
  /** The start of the whole days that the figures cover, in Unix milliseconds. */
  readonly from: number;
  /** The first instant that is left out. */
  readonly to: number;
  /** Each limit on users that is in shadow mode, or was on these days, in the policy's order. */
  readonly limits: readonly LimitDemand[];
}

export interface DemandReports {
  /** What users wanted of the limits in shadow mode, and how many of them would have met a limit of any size. */
  demand(query?: DemandQuery): Promise<Demand>;
}
