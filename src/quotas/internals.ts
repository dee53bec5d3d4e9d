// What this package's own gateway, middleware and pages need beyond the public `Quotas`.

import type { Counters } from '../counters/counters.ts';
import type { ChargeOptions } from '../engine/calls.ts';
import type { Hold } from '../engine/hold.ts';
import type { Observers, RequestHeaders } from '../engine/observers.ts';
import type { Client } from '../engine/waiters.ts';
import type { Decision, Held, Refused } from '../model/decision.ts';
import type { Block } from '../policy/adjustment.ts';
import type { AgentCaller, Caller, Grant, User } from '../policy/caller.ts';
import type { Subject } from '../policy/target.ts';
import type { AdministratorControls } from './administrator.ts';
import type { TrialCall } from './dry-run.ts';
import type { Quotas } from './quotas.ts';
import type { Status } from './status.ts';

/** What this package's ways in know of a call, beyond its options. */
export interface Via {
  /** The hold stops waiting when its client leaves, and is refused. */
  readonly client?: Client | undefined;
  readonly request?: RequestHeaders | undefined;
  /** See `Request.isMetered`. */
  readonly isMetered?: boolean | undefined;
  /**
   * For MCP: the key under which `Hold.suspend` saved the call that this one claims to continue. It then takes a slot, and
   * counts as overhead. If the caller has no such call, it is an ordinary hold.
   */
  readonly resumes?: string | undefined;
}

export interface Internals {
  /** For the decision API, which keeps its replies there. */
  readonly counters: Counters;
  /**
   * For the gateway, ahead of a call whose price is not known yet. It is a hold that takes no slot, and history and
   * listeners hear of it only if it is refused, so that the call itself is not counted twice.
   */
  preflight(caller: Caller, options: ChargeOptions, via?: Via): Promise<Hold | Refused>;
  /** For the gateway, middleware and MCP. */
  hold(caller: Caller, options: ChargeOptions, via: Via): Promise<Held | Refused>;
  charge(caller: Caller, options: ChargeOptions, via: Via): Promise<Decision>;
  /** For metrics, spans and the gateway's logs. */
  readonly observers: Observers;
  /** For metrics: see `Writer.backlogMs`. */
  backlogMs(): number;
  /** For a gateway that is shutting down: calls that wait are refused, and no more begin to. */
  stopWaiting(): void;
  /** For the account page: what the limits would say to each call if it were the user's next. Nothing is counted. */
  dryRun(user: User, calls: readonly TrialCall[]): Promise<Decision[]>;
  /** For the status endpoint and the MCP status tool: what a caller has left. It costs nothing, and is no decision. */
  status(caller: Caller): Promise<Status>;
  /** For the console: what a tenant's administrator may do. */
  readonly administrator: AdministratorControls;
  /** For the console: takes on the changes that other processes have stored so far. It never rejects. */
  pollNow(): Promise<void>;
  /** For the console: the block on a user, tenant, operator or client id, or else that on its tenant or operator. */
  blockOf(subject: Subject): Block | undefined;
  /** For the gateway and middleware: false only if the grant is known, without waiting, to have its own allowance. */
  isSurplus(grant: Grant): boolean;
  /** For the gateway and middleware: like `Quotas.callerOfKey`, with no promise for a key that this process has met. */
  callerOfKey(secret: string): AgentCaller | undefined | Promise<AgentCaller | undefined>;
}

/** The key of `Internals` on a `Quotas`. It is a registered symbol, since a bundler may load this package twice. */
export const INTERNALS: unique symbol = Symbol.for('grantquota.internals');

export function internalsOf(quotas: Quotas): Internals {
  return (quotas as Quotas & { readonly [INTERNALS]: Internals })[INTERNALS];
}
