import { getOrInsert } from '../../common/get-or-insert.ts';
import { SweptMap } from '../../common/swept-map.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Account } from '../rows.ts';
import {
  type Delivery,
  type EventStore,
  KEEP_DELIVERY_MS,
  keysOf,
  LOOP_REST_MS,
  type Retries,
  type RetriesFilter,
  type StoredEvent,
} from './store.ts';

interface Fired {
  readonly account: Account | undefined;
  expiresAt: number;
}

interface Queued extends Delivery {
  readonly account: Account | undefined;
  attempts: number;
  dueAt: number;
}

/** Events in this process's memory. */
export class MemoryEventStore implements EventStore {
  readonly #events: SweptMap<Fired>;
  readonly #retries: SweptMap<Retries>;
  /** By URL and then by id, oldest first. */
  readonly #queues = new Map<string, Map<string, Queued>>();

  constructor(now: () => number) {
    const isExpired = ({ expiresAt }: { readonly expiresAt: number }): boolean => expiresAt <= now();
    this.#events = new SweptMap<Fired>(isExpired);
    this.#retries = new SweptMap<Retries>(isExpired);
  }

  /** Gives the events that are no duplicates. */
  add(events: readonly StoredEvent[], now: number): StoredEvent[] {
    const added: StoredEvent[] = [];
    for (const event of events) {
      const { key, account, expiresAt, deliveries } = event;
      if ((this.#events.get(key)?.expiresAt ?? 0) > now) continue;
      this.#events.set(key, { account, expiresAt });
      for (const delivery of deliveries)
        this.#queueOf(delivery.url).set(delivery.id, { ...delivery, account, createdAt: now, attempts: 0, dueAt: now });
      added.push(event);
    }
    return added;
  }

  saveRetries(all: readonly Retries[], now: number): void {
    for (const retries of all) {
      this.#retries.set(retries.process + retries.key, retries);
      for (const event of keysOf(retries.key).map((key) => this.#events.get(key)))
        if (event && event.expiresAt > now) event.expiresAt = Math.max(event.expiresAt, retries.lastMs + LOOP_REST_MS);
    }
  }

  async findRetries({ tenant, user, keys }: RetriesFilter, now: number): Promise<Retries[]> {
    const wanted = keys && new Set(keys);
    return Array.from(this.#retries.entries(), ([, found]) => found).filter(
      (found) =>
        found.expiresAt > now &&
        (tenant === undefined || found.tenant === tenant) &&
        (user === undefined || found.user === user) &&
        (wanted === undefined || wanted.has(found.key)),
    );
  }

  async lease(url: string, count: number, until: number, now: number): Promise<Delivery[]> {
    const queue = this.#queueOf(url);
    const leased: Delivery[] = [];
    for (const queued of queue.values()) {
      if (leased.length === count) break;
      if (queued.dueAt > now) continue;
      queued.dueAt = until;
      queued.attempts++;
      if (queued.createdAt + KEEP_DELIVERY_MS <= now) queue.delete(queued.id);
      else leased.push({ ...queued });
    }
    return leased;
  }

  async postpone({ url, id, attempts }: Delivery, dueAt: number): Promise<void> {
    const queued = this.#queueOf(url).get(id);
    if (queued?.attempts === attempts) queued.dueAt = dueAt;
  }

  async remove({ url, id }: Delivery): Promise<void> {
    this.#queueOf(url).delete(id);
  }

  async trim(url: string, keep: number): Promise<number> {
    const queue = this.#queueOf(url);
    const excess = Math.max(0, queue.size - keep);
    for (const id of queue.keys()) {
      if (queue.size <= keep) break;
      queue.delete(id);
    }
    return excess;
  }

  isEmpty(url: string): boolean {
    return this.#queueOf(url).size === 0;
  }

  erase(erasure: Erasure): void {
    for (const [key, retries] of this.#retries.entries()) if (erasure(retries)) this.#retries.delete(key);
    for (const table of [this.#events, ...this.#queues.values()])
      for (const [key, { account }] of table.entries()) if (account && erasure(account)) table.delete(key);
  }

  clear(): void {
    for (const table of [this.#events, this.#retries, this.#queues]) table.clear();
  }

  #queueOf(url: string): Map<string, Queued> {
    return getOrInsert(this.#queues, url, () => new Map());
  }
}
