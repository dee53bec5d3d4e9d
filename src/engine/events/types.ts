import type { Reason, Refused } from '../../model/decision.ts';
import type { Limit, Scope } from '../../model/limit.ts';

/** A budget's use has reached one of the `thresholds`. */
export interface Threshold {
  /** Whose budget it is. `agents` is reported only when the user's agents are refused for their ceiling. */
  readonly scope: Scope;
  /** Absent for a shared pool. */
  readonly user?: string | undefined;
  /** Only for the scope `grant`. */
  readonly agent?: string | undefined;
  readonly tenant?: string | undefined;
  /** Only for the scope `operator`. Absent for the pool of unverified agents. */
  readonly operator?: string | undefined;
  readonly limit: Limit;
  /** The threshold that was reached, such as 80. */
  readonly percent: number;
  readonly used: number;
  /** What counts as 100%: the grant's share, the agents' ceiling, or else the limit's size. */
  readonly allowance: number;
  /** When the budget starts afresh, in Unix milliseconds. */
  readonly resetsAtMs: number;
}

/** An agent is refused until its user gives it a share. */
export interface Approval {
  readonly user: string;
  readonly tenant?: string | undefined;
  readonly agent: string;
  /** The agent's own word, so show it only as text. */
  readonly agentName?: string | undefined;
}

/** An agent that keeps calling although it has been told to wait, or that waiting cannot help. */
export interface Loop {
  /** How many of its refused calls came too soon after an earlier refusal. */
  readonly retries: number;
  /** When it began, in Unix milliseconds. */
  readonly sinceMs: number;
  /** The latest refusal. */
  readonly refusal: Refused;
}

/** A loop that is going on now, summed over every process that refuses its calls. */
export interface ActiveLoop {
  readonly user: string;
  readonly tenant?: string | undefined;
  readonly agent: string;
  readonly retries: number;
  /** When it began, and when it was last refused, in Unix milliseconds. */
  readonly sinceMs: number;
  readonly lastMs: number;
  /** The latest refusal. `limit` is the name of the limit that refused, if one did. */
  readonly refusal: { readonly reason: Reason; readonly scope: Scope; readonly limit?: string | undefined };
}

/** A `user` with no `tenant` matches that user in every tenant, and outside any. */
export interface LoopFilter {
  readonly tenant?: string | undefined;
  readonly user?: string | undefined;
}

export interface EventMethods {
  /** The loops going on now in all processes that share the settings, most retries first. */
  loops(filter?: LoopFilter): Promise<ActiveLoop[]>;
}
