import type { Limit, Scope, SharedScope } from './limit.ts';

/** Where a caller stands under one of its user's limits, once the call is decided. */
export interface Reading {
  /** The limit, in whose `unit` these figures are. */
  readonly limit: Limit;
  /** The most this caller may hold: the grant's share of the limit, or all of it for the person. */
  readonly allowance: number;
  /** Units held by this caller. */
  readonly held: number;
  /** Units held by the person and all agents together. */
  readonly used: number;
  /** What this caller can spend, in one call or many. It includes what is reserved, unless that refused this call. */
  readonly remaining: number;
  /** If this limit refused the call or has nothing left, the wait; else the time until the caller's oldest use expires. */
  readonly resetMs: number;
}

/** What a limit that spans users would let this caller spend. */
export interface SharedReading {
  /** Whose limit it is. */
  readonly scope: SharedScope;
  /** The limit, in whose `unit` `remaining` is. */
  readonly limit: Limit;
  /** In one call or many, if no other user calls meanwhile. */
  readonly remaining: number;
  /** If nothing remains, the wait; else the time until the limit's oldest use expires. */
  readonly resetMs: number;
}

/** A limit that has no room for the call. */
export interface Violation {
  /** Whose use fills the limit. */
  readonly scope: Scope;
  /** The limit that refused. */
  readonly limit: Limit;
  /** How long until the call fits, or `Infinity` if it never can. */
  readonly waitMs: number;
  /** Set if the call would fit but for what running calls have reserved with `upTo`. The wait is then only a hint. */
  readonly reserved?: true;
}

/**
 * - `exhausted`: a limit has no room now.
 * - `too-costly`: the call can never fit.
 * - `paused`: the user has paused the agent, or given it 0%.
 * - `pending`: the agent waits for its user's approval.
 * - `denied`: the policy denies the operator, or the caller is blocked.
 * - `unavailable`: the user's settings cannot be read, or the counter store is away and `onOutage` is `deny`.
 */
export type Reason = 'exhausted' | 'too-costly' | 'paused' | 'pending' | 'denied' | 'unavailable';

interface Figures {
  /** What this caller can still spend under its tightest rate or budget, in that limit's unit. `Infinity` with none. */
  readonly remaining: number;
  /**
   * The user's enforced limits on this call, tightest first. Concurrency limits come last, unless they refused. A limit in
   * a unit that the cost does not name is here only if it refused. Empty if no counter was asked, as for a paused agent.
   */
  readonly limits: readonly Reading[];
  /** Present if a limit that spans users is tighter than all of `limits`. */
  readonly shared?: SharedReading;
}

/** A call that may go ahead. It has been charged. */
export interface Allowed extends Figures {
  readonly allowed: true;
  /** The refusal that this call would have got, but for shadow mode. */
  readonly shadow?: Refused;
  readonly reason?: undefined;
  readonly scope?: undefined;
  readonly retryAfterMs?: undefined;
}

/** A call that must not go ahead. It has cost nothing. */
export interface Refused extends Figures {
  readonly allowed: false;
  /** Why it was refused. */
  readonly reason: Reason;
  /** The counter that refused; of several, the one with the longest wait. */
  readonly scope: Scope;
  /** How long until a retry passes, if nobody else calls. Present only where waiting helps. */
  readonly retryAfterMs?: number;
  /** Set if it is `denied` by a block. `scope` then says of what: `grant` for a client id, `operator`, `user` or `tenant`. */
  readonly blocked?: true;
  /** Every limit that refused, longest wait first. */
  readonly violations: readonly Violation[];
}

export type Decision = Allowed | Refused;

/** A refusal for which no counter was asked. */
export function refusal(reason: Reason, scope: Scope): Refused {
  return { allowed: false, reason, scope, remaining: 0, limits: [], violations: [] };
}

/**
 * An admitted call whose true cost is not known yet. Only the first `settle` or `release` counts, and a hold that never
 * ends keeps its estimate. After `quotas.close()`, `settle`, `revise` and `detach` reject with the code `closed`.
 */
export interface Held extends Allowed {
  /**
   * Replaces the estimate in each unit given, and frees the call's slots. The cost counts in full, even past a budget.
   */
  settle(cost: number | Readonly<Record<string, number>> | `$${string}`): Promise<void>;
  /** Frees the call's slots and what it has reserved, and keeps the estimate. */
  release(): Promise<void>;
  /** Replaces the cost so far in each unit given, and leaves the call open. */
  revise(cost: number | Readonly<Record<string, number>> | `$${string}`): Promise<void>;
  /** Frees the call's slots and what it has reserved, and leaves it open to be settled later. */
  freeSlots(): Promise<void>;
  /**
   * Saves the hold in the counter store, and gives an id with which any process can settle or release it. The id
   * contains the user's id, encoded but not hidden. This object does nothing from then on. The slots stay taken for
   * `lifetimeMs` (up to a day) at most, whatever becomes of this process. The hold can be settled for a day after that,
   * or until its budgets reset if that is later. Past 10,000 such holds of one user, the oldest keeps its estimate.
   */
  detach(lifetimeMs: number): Promise<string>;
}
