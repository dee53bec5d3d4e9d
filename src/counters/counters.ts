import type { Reading, Violation } from '../quota/decision.ts';
import type { Limit, SharedScope } from '../quota/limit.ts';
import { ALL_AGENTS, type Holder } from '../quota/pool.ts';
import type { Claim } from '../quota/rules.ts';

/** Where a store may note what it looked up for an owner, to spare itself the next look-up. */
export interface Bookmark {
  mark: unknown;
}

/** A claim on a counter that spans users. */
export interface SharedClaim extends Claim, Bookmark {
  readonly scope: SharedScope;
  /** Whose pool it is, such as `operator:acme`. */
  readonly owner: string;
}

/** Everything that one call asks for, so that a store can grant all of it or none. */
export interface Charge {
  /** Whose pools `claims` are on, as `userKey` spells it. */
  readonly user: string;
  readonly holder: Holder;
  readonly claims: readonly Claim[];
  readonly shared: readonly SharedClaim[];
  readonly bookmark?: Bookmark | undefined;
}

export interface Verdict {
  /** The store's time. */
  readonly at: number;
  /** One for each of the charge's `claims`, in order. */
  readonly readings: readonly Reading[];
  /** The call was charged unless one of these is enforced. A shadow limit among them was not charged either way. */
  readonly violations: readonly Violation[];
}

/** Units held in one of a user's pools. */
export interface PoolUse {
  readonly person: number;
  readonly grants: ReadonlyMap<string, number>;
}

/** Where use is counted. Every implementation passes the same contract suite. */
export interface Counters {
  /** Whether other processes see the same counts. */
  readonly shared: boolean;
  /** Resolves once the store has been tried, and rejects if it is set up wrongly. */
  ready(): Promise<void>;
  charge(charge: Charge): Verdict | Promise<Verdict>;
  /** One for each of `limits`, in order. */
  usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]>;
  close(): Promise<void>;
}

export const NO_VIOLATIONS: readonly Violation[] = [];

export function isEnforced(violation: Violation): boolean {
  return !violation.limit.shadow;
}

/** A shared pool tells people from agents, but not one agent from another. */
export function sharedHolder(holder: Holder): Holder {
  return holder === undefined ? undefined : ALL_AGENTS;
}
