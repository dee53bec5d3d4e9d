import type { User } from '../../policy/caller.ts';

/** Five weeks, so that a monthly budget's last day is still there when its month is over. */
export const KEPT_DAYS = 35;

/** The smallest size of one limit that had room for a user's calls on one day. */
export interface Peak {
  readonly account: User;
  /** As `demandKeyOf` spells it. */
  readonly key: string;
  /** Days since 1970, in UTC. */
  readonly day: number;
  readonly size: number;
}

export interface PeakQuery {
  readonly key: string;
  /** Both are included, and lie within the last `KEPT_DAYS`. */
  readonly firstDay: number;
  readonly lastDay: number;
  readonly tenant: string | undefined;
}

/** Each user's peak demand by day. A peak is stored only if it is above the one that is there. */
export interface DemandStore {
  /** For each user with a peak on these days, the highest. They are in no order. */
  highest(query: PeakQuery): Promise<number[]>;
}
