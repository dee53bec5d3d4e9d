import type { Refused } from '../../model/decision.ts';
import type { Limit, Scope } from '../../model/limit.ts';
import type { AgentCaller, Caller } from '../../policy/caller.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { ActiveLoop } from '../../settings/events/store.ts';
import type { WebhookOptions } from '../webhooks/schema.ts';

export type { ActiveLoop };

/** A budget's use has reached one of the `thresholds`. */
export interface Threshold {
  /**
   * Whose budget it is. `agents` is reported only when agents are refused at their ceiling: a user's, or with no `user`
   * a tenant's or the service's.
   */
  readonly scope: Scope;
  /** Absent for a shared pool. */
  readonly user?: string | undefined;
  /** Only for the scope `grant`. */
  readonly agent?: string | undefined;
  readonly tenant?: string | undefined;
  /** Only for the scope `operator`. Absent for the pool of unverified agents. */
  readonly operator?: string | undefined;
  /** The budget. */
  readonly limit: Limit;
  /** The threshold that was reached, such as 80. A budget that refuses a call with a tenth or less left is at 100. */
  readonly percent: number;
  /** How much of `allowance` is used. */
  readonly used: number;
  /** What counts as 100%: the grant's share, the agents' ceiling, or else the limit's size. */
  readonly allowance: number;
  /** When the budget starts afresh, in Unix milliseconds. */
  readonly resetsAtMs: number;
}

/** An agent is refused until its user gives it a share. It is reported at most once in 30 days. */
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

/** A `user` with no `tenant` matches that user in every tenant, and outside any. */
export interface LoopFilter {
  readonly tenant?: string | undefined;
  readonly user?: string | undefined;
}

/** What became of this process's attempt to deliver an event to a webhook. */
export interface WebhookAttempt {
  /** With its query hidden. */
  readonly url: string;
  /** A delivery that has `failed` is tried again, and one that is `dropped` is not. */
  readonly outcome: 'delivered' | 'failed' | 'dropped';
  /** 1, unless the oldest deliveries were dropped from a full backlog. Those have no `id` here. */
  readonly count: number;
  /** The event's id. */
  readonly id?: string | undefined;
  /** Why it failed or was dropped. */
  readonly reason?: string | undefined;
}

/** What one finished call has cost. */
export interface UsageEvent {
  /** It differs for every call. For a detached hold, it is the hold's id. */
  readonly id: string;
  /** For a detached hold, it has only the ids that reports go by. */
  readonly caller: Caller;
  /** The true cost, or the estimate in a unit that was not reported. Money is in `microusd`. */
  readonly units: Amounts;
  /** Only for a metered model call: the model that the request named. */
  readonly model: string | undefined;
  /** When the cost became final, in Unix milliseconds. */
  readonly at: number;
}

/** `threshold`, `loop` and `approval` are each emitted in only one of the processes that share the settings. */
export interface NotifierEvents {
  /** A budget's use has reached one of the `thresholds`. */
  threshold: [threshold: Threshold];
  /** An agent looks stuck in a loop. It is emitted again only after a minute with no refusal. */
  loop: [caller: AgentCaller, loop: Loop];
  /** An agent waits for its user's approval. */
  approval: [approval: Approval];
  /** This process has tried to deliver an event, or has dropped some. */
  webhook: [attempt: WebhookAttempt];
  /**
   * Once for each call that has used anything, in the process where it finishes. A cost that is reported after the
   * event counts in limits and reports, but brings no second event.
   */
  usage: [usage: UsageEvent];
}

export interface EventOptions {
  /** The percentages of a budget at which `threshold` fires. Default: 80 and 100. */
  readonly thresholds?: readonly number[] | undefined;
  /** Where `threshold`, `loop` and `approval` events are sent. Default: nowhere. */
  readonly webhooks?: readonly WebhookOptions[] | undefined;
}

export interface EventMethods {
  /** Replaces both options. If it throws, the old ones stay. */
  setEventOptions(options: EventOptions): void;
  /** The loops going on now in all processes that share the settings, most retries first. */
  loops(filter?: LoopFilter): Promise<ActiveLoop[]>;
}
