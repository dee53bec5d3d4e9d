import type { Reason } from '../model/decision.ts';
import type { Scope } from '../model/limit.ts';
import type { Caller } from '../policy/caller.ts';
import type { QuotaError, Server } from './transport.ts';

/** A number of requests, amounts by unit, or dollars such as `$0.01`. */
export type Cost = number | Readonly<Record<string, number>> | `$${string}`;

export interface ClientOptions {
  /** The gateway's admin address. */
  readonly url: string;
  /** `admin.chargeSecret`, or `admin.secret`. */
  readonly secret: string;
  /** What a call gets while the gateway is away. Default `deny`. */
  readonly onOutage?: 'deny' | 'allow' | undefined;
  /** The deadline of a call with all its retries, beyond a hold's `waitMs`. Default 5,000. */
  readonly timeoutMs?: number | undefined;
  readonly fetch?: Server['fetch'] | undefined;
}

/** As in the library, but for `lifetimeMs`. */
export interface HoldOptions {
  readonly cost?: Cost | undefined;
  readonly upTo?: Exclude<Cost, number> | undefined;
  readonly reports?: readonly string[] | undefined;
  readonly waitMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
  /** How long the hold keeps its slot if it is never settled. Default five minutes. */
  readonly lifetimeMs?: number | undefined;
}

interface Figures {
  /** `Infinity` if no limit applies. */
  readonly remaining: number;
  /** For your response. */
  readonly headers: Record<string, string>;
  /** Set if the gateway was away, so that the call was not judged and `onOutage` decided. */
  readonly outage?: QuotaError;
}

export interface Allowed extends Figures {
  readonly allowed: true;
  readonly shadow?: { readonly reason: Reason; readonly scope: Scope };
}

/** Answer your caller with `new Response(refused.body, refused)`. */
export interface Refused extends Figures {
  readonly allowed: false;
  readonly reason: Reason;
  readonly scope: Scope;
  readonly retryAfterMs?: number;
  readonly status: number;
  readonly body: string;
}

export type Decision = Allowed | Refused;

/** Only the first `settle` or `release` that arrives counts. One that rejects may be called again. */
export interface Held extends Allowed {
  /** For `settle` or `release` from another process. Absent in an outage. */
  readonly id?: string;
  settle(cost: Cost): Promise<void>;
  release(): Promise<void>;
}

export interface Client {
  charge(caller: Caller, options?: Pick<HoldOptions, 'cost'>): Promise<Decision>;
  hold(caller: Caller, options?: HoldOptions): Promise<Held | Refused>;
  /** Resolves to whether the hold was still open. That is also false if an earlier try counted, and its reply was lost. */
  settle(id: string, cost: Cost): Promise<boolean>;
  release(id: string): Promise<boolean>;
}
