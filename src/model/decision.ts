import type { Limit, Scope, SharedScope } from './limit.ts';

/** Where a caller stands under one of its user's limits, once the call is decided. */
export interface Reading {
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
  readonly scope: SharedScope;
  readonly limit: Limit;
  /** In one call or many, if no other user calls meanwhile. */
  readonly remaining: number;
  /** If nothing remains, the wait; else the time until the limit's oldest use expires. */
  readonly resetMs: number;
}

/** A limit that has no room for the call. */
export interface Violation {
  readonly scope: Scope;
  readonly limit: Limit;
  /** `Infinity` if the call can never fit. */
  readonly waitMs: number;
  /** Set if the call would fit but for what running calls have reserved with `upTo`. The wait is then only a hint. */
  readonly reserved?: true;
}

export type Reason = 'exhausted' | 'too-costly' | 'paused' | 'pending' | 'denied' | 'unavailable';

interface Figures {
  /** What this caller can still spend under the tightest of its rates and budgets, in that limit's unit. */
  readonly remaining: number;
  /**
   * The user's enforced limits on this call, tightest first. Concurrency limits come last, unless they refused. A limit in
   * a unit that the cost does not name is here only if it refused. Empty if no counter was asked, as for a paused agent.
   */
  readonly limits: readonly Reading[];
  /** Present if a limit that spans users is tighter than all of `limits`. */
  readonly shared?: SharedReading;
}

export interface Allowed extends Figures {
  readonly allowed: true;
  /** The refusal that this call would have got, but for shadow mode. */
  readonly shadow?: Refused;
  readonly reason?: undefined;
  readonly scope?: undefined;
  readonly retryAfterMs?: undefined;
}

export interface Refused extends Figures {
  readonly allowed: false;
  readonly reason: Reason;
  /** The counter that refused; of several, the one with the longest wait. */
  readonly scope: Scope;
  /** Present only where waiting helps. */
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

/** An admitted call whose true cost is not known yet. Only the first `settle` or `release` counts. */
export interface Held extends Allowed {
  /** Replaces the estimate in each unit given, and frees the call's slots. */
  settle(cost: number | Readonly<Record<string, number>> | `$${string}`): Promise<void>;
  /** Frees the call's slots and what it has reserved, and keeps the estimate. */
  release(): Promise<void>;
  /** Replaces the cost so far in each unit given, and leaves the call open. */
  revise(cost: number | Readonly<Record<string, number>> | `$${string}`): Promise<void>;
  /** Frees the call's slots and what it has reserved, and leaves it open to be settled later. */
  freeSlots(): Promise<void>;
  /**
   * Saves the hold in the counter store, and gives an id with which any process can settle or release it. Its slots
   * stay taken for `lifetimeMs` at most, whatever becomes of this process. This object does nothing from then on.
   */
  detach(lifetimeMs: number): Promise<string>;
}
