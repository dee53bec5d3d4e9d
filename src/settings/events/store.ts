import type { Reason } from '../../model/decision.ts';
import type { Scope } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import type { User } from '../../policy/caller.ts';

/** A delivery is given up after three days. One whose URL no process has any more is deleted a day later. */
export const RETRY_FOR_MS = 3 * DAY_MS;
export const KEEP_DELIVERY_MS = RETRY_FOR_MS + DAY_MS;

const AUDIENCES = ['listeners', 'webhooks'] as const;

/** An event is stored once for each audience, since a process may have listeners and no webhooks, or the reverse. */
export const keyFor = (audience: (typeof AUDIENCES)[number], key: string): string => `${audience} ${key}`;
export const keysOf = (key: string): string[] => AUDIENCES.map((audience) => keyFor(audience, key));

/** Something that has happened, which several processes may notice. */
export interface StoredEvent {
  /** The same in every process that notices it. */
  readonly key: string;
  /** The user whose erasure removes it, unless it is about a shared pool. */
  readonly account: User | undefined;
  /** Until then, another event with this key is a duplicate. */
  readonly expiresAt: number;
  readonly deliveries: readonly Pick<Delivery, 'id' | 'url' | 'body'>[];
}

/** One event on its way to one webhook. */
export interface Delivery {
  readonly id: string;
  readonly url: string;
  readonly body: string;
  readonly createdAt: number;
  /** How many times it has been leased. */
  readonly attempts: number;
}

/** A loop that is going on now, summed over every process that refuses its calls. */
export interface ActiveLoop {
  readonly user: string;
  readonly tenant?: string | undefined;
  readonly agent: string;
  /** How many of its refused calls came too soon after an earlier refusal. */
  readonly retries: number;
  /** When it began, in Unix milliseconds. */
  readonly sinceMs: number;
  /** When it was last refused. */
  readonly lastMs: number;
  /** The latest refusal. `limit` is the name of the limit that refused, if one did. */
  readonly refusal: { readonly reason: Reason; readonly scope: Scope; readonly limit?: string | undefined };
}

/** A grant's loop is reported again only after a rest this long. */
export const LOOP_REST_MS = 60_000;

/**
 * What one process has seen of an agent's retries. Storing it replaces what that process stored before, and keeps the
 * loop's event, if it has fired, until `LOOP_REST_MS` after `lastMs`.
 */
export interface Retries extends ActiveLoop {
  /** The key of the event that reports this grant's loop, before `keyFor`. */
  readonly key: string;
  readonly process: string;
  /** With no further retry, they no longer count after this time. */
  readonly expiresAt: number;
}

export interface RetriesFilter {
  readonly tenant?: string | undefined;
  readonly user?: string | undefined;
  /** A few hundred at most. */
  readonly keys?: readonly string[] | undefined;
}

/** What processes share so that each event fires once, and its deliveries outlast a restart. */
export interface EventStore {
  /** Every process's retries that have not expired. */
  findRetries(filter: RetriesFilter, now: number): Promise<Retries[]>;
  /** Takes up to `count` of the deliveries that are due. No other process gets them before `until`. */
  lease(url: string, count: number, until: number, now: number): Promise<Delivery[]>;
  /** Sets the time of the next attempt, unless the delivery has been leased again meanwhile. */
  postpone(delivery: Delivery, dueAt: number): Promise<void>;
  remove(delivery: Delivery): Promise<void>;
  /** Drops the oldest deliveries to a URL, so that `keep` remain. Resolves to how many it dropped. */
  trim(url: string, keep: number): Promise<number>;
  /** Whether no delivery to a URL waits. Only a store that no other process writes to has this. */
  isEmpty?(url: string): boolean;
}
