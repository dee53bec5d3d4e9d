// What `createQuotas` takes and gives. It is put together in create-quotas.ts.
import type { EventEmitter } from 'node:events';
import type { Counters } from '../counters/counters.ts';
import type { ChargeOptions } from '../engine/calls.ts';
import type { DemandReports } from '../history/demand/types.ts';
import type { EventMethods, EventOptions, NotifierEvents } from '../history/events/types.ts';
import type { Reports } from '../history/reports/types.ts';
import type { Decision, Held, Refused } from '../model/decision.ts';
import type { Caller, KnownCaller, MachineCaller, User } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';
import type { Policy } from '../policy/policy.ts';
import type { PolicyInput } from '../policy/schema.ts';
import type { Settings } from '../users/settings.ts';
import type { AdjustmentControls } from './adjustments/controls.ts';
import type { Controls } from './controls.ts';
import type { KeyControls } from './keys.ts';
import type { PoolReports } from './pools.ts';
import type { CutReason } from './streams.ts';
import type { Usage } from './usage.ts';
import type { WaitUntil } from './wait-until.ts';

export interface QuotasOptions extends EventOptions {
  /** Who may use how much. */
  readonly policy: PolicyInput;
  /**
   * Where use is counted. Default: process memory. With SQL settings it is saved there, and only one process may
   * charge.
   */
  readonly counters?: Counters | undefined;
  /**
   * Where shares, pauses, adjustments and reports are kept. Default: process memory. With shared counters, no setting
   * can change until this is given; pass `memorySettings()` if one process is meant.
   */
  readonly settings?: Settings | undefined;
  /** For a host that freezes the process between requests. It is given each call's writes, to finish before that. */
  readonly waitUntil?: WaitUntil | undefined;
  /** The clock, in Unix milliseconds. Stores that are passed in have their own. */
  readonly now?: (() => number) | undefined;
}

export type { ChargeOptions };

export interface QuotaEvents extends NotifierEvents {
  /** Each call that this process allows or refuses. */
  decision: [caller: Caller, decision: Decision];
  /** A server of the counter store has stopped answering. It is emitted once, however long that lasts. */
  outage: [server: string, error: Error];
  /** A server that had an `outage` answers again. */
  recovery: [server: string];
  /** Stored counters could not be read. The message says where. With no listener, it is a process warning. */
  damage: [error: Error];
}

export interface Quotas
  extends Reports,
    DemandReports,
    PoolReports,
    Controls,
    KeyControls,
    AdjustmentControls,
    EventMethods {
  /** The policy in force, with its defaults filled in. */
  readonly policy: Policy;
  /** Whether a restart keeps users' settings. */
  readonly durable: boolean;
  /** Emits decisions, each call's cost, thresholds, loops and outages. */
  readonly events: EventEmitter<QuotaEvents>;
  /** The counter store's servers that do not answer now, and why. */
  readonly outages: ReadonlyMap<string, Error>;
  /** Resolves once the counter store has been tried, and rejects if it is set up wrongly. Calls need not wait for it. */
  ready(): Promise<void>;
  /** Charges a call to all of its counters or to none. A refusal is a value; only a mistake in the arguments rejects. */
  charge(caller: Caller, options?: ChargeOptions): Promise<Decision>;
  /** Like `charge`, but the cost is an estimate, and the call takes a concurrency slot until it is settled or released. */
  hold(caller: Caller, options?: ChargeOptions): Promise<Held | Refused>;
  /**
   * Settles a hold that any process has detached. Resolves to whether it was still open, and only then does the cost
   * count. So it is safe to retry.
   */
  settle(id: string, cost: WrittenCost): Promise<boolean>;
  /** Like `settle`, but the hold keeps its estimate. */
  release(id: string): Promise<boolean>;
  /**
   * A user's settings and limits, and each agent's use. With no `plan`, it is for the plan of the user's latest call.
   * While the counter store is away, the figures are an estimate.
   */
  usage(user: User | MachineCaller): Promise<Usage>;
  /** Erases a user's settings, keys, history and counters. A block stays. With no `tenant`, it does so in every tenant too. */
  forget(user: User | MachineCaller): Promise<void>;
  /**
   * Calls `end` once if any process pauses the grant, blocks the caller or deletes its key, or if `setPolicy` denies the
   * caller's operator. Call what it returns when the response is over.
   */
  onPause(caller: KnownCaller, end: (reason: CutReason) => void): () => void;
  /** Whether this is the first use of a signer's nonce within `lifeMs`, through any process that shares the counters. */
  claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean>;
  /** Applies another policy from the next call on, and keeps use. If it throws, the old one stays. */
  setPolicy(policy: PolicyInput): void;
  /** Frees this process's slots, lets calls under way finish, then closes both stores. Rejects if use was lost. */
  close(): Promise<void>;
}
