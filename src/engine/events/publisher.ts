import { LRUCache } from 'lru-cache';
import { beforeExit } from '../../common/before-exit.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { BATCH, type EventStore, type StoredEvent } from '../../settings/events/store.ts';
import type { EventType } from '../webhooks/schema.ts';
import type { Webhooks } from '../webhooks/webhooks.ts';

/** How many events a process remembers having noticed. One that it has forgotten costs a write, and is no duplicate. */
const MAX_KNOWN = 100_000;
/** How many events may wait for a store that is failing. Further ones are noticed again by a later call. */
const MAX_PENDING = 10_000;
const RETRY_MS = 1000;

/** An event that this process has noticed. Another may have been first. */
export interface Noticed extends Omit<StoredEvent, 'deliveries'> {
  readonly type: EventType;
  /** What webhooks are told. */
  readonly data: object;
  /** Tells this process's listeners. */
  emit(): void;
}

/** Fires each event once for all processes: the one that stores it first tells its listeners, and queues its deliveries. */
export class Publisher {
  readonly #store: EventStore;
  readonly #webhooks: Webhooks;
  readonly #now: () => number;
  #known: LRUCache<string, Pick<StoredEvent, 'account' | 'expiresAt'>> | undefined;
  readonly #pending = new Map<string, Noticed & StoredEvent>();
  #writing: Promise<void> | undefined;
  #retryTimer: NodeJS.Timeout | undefined;
  #cancelExitSave: (() => void) | undefined;
  #isClosed = false;

  constructor(store: EventStore, webhooks: Webhooks, now: () => number) {
    this.#store = store;
    this.#webhooks = webhooks;
    this.#now = now;
  }

  /** Whether this process has published the event already, so that the store need not be asked. */
  knows(key: string, now: number): boolean {
    return (this.#known?.get(key)?.expiresAt ?? 0) > now;
  }

  publish(event: Noticed): void {
    const { key, account, expiresAt, type, data } = event;
    if (this.#pending.size >= MAX_PENDING || this.#isClosed) return;
    // With `maxSize` the cache grows as it fills, where `max` would allocate all of it now.
    this.#known ??= new LRUCache({ maxSize: MAX_KNOWN, sizeCalculation: () => 1 });
    this.#known.set(key, { account, expiresAt });
    this.#pending.set(key, { ...event, deliveries: this.#webhooks.deliveriesOf(type, data) });
    if (this.#retryTimer === undefined) void this.flush();
  }

  /** Stores what is pending. It never rejects: what fails is tried again in a second. */
  async flush(): Promise<void> {
    await this.#write().catch(() => {
      if (this.#isClosed || this.#retryTimer !== undefined) return;
      this.#cancelExitSave ??= beforeExit(() => this.#write());
      this.#retryTimer = setTimeout(() => {
        this.#retryTimer = undefined;
        void this.flush();
      }, RETRY_MS).unref();
    });
  }

  /** Resolves once no write under way can bring the erased users back. */
  async erase(erasure: Erasure): Promise<void> {
    for (const table of [this.#pending, this.#known]) {
      const erased = [...(table?.entries() ?? [])].filter(([, { account }]) => account && erasure(account));
      for (const [key] of erased) table?.delete(key);
    }
    await this.#writing?.catch(() => {});
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#retryTimer);
    this.#cancelExitSave?.();
    await this.flush();
  }

  async #write(): Promise<void> {
    while (this.#pending.size > 0) {
      this.#writing ??= this.#writeBatch().finally(() => {
        this.#writing = undefined;
      });
      await this.#writing;
    }
  }

  async #writeBatch(): Promise<void> {
    const batch: (Noticed & StoredEvent)[] = [];
    for (const event of this.#pending.values()) if (batch.push(event) === BATCH) break;
    const added = await this.#store.add(batch, this.#now());
    for (const event of batch) if (this.#pending.get(event.key) === event) this.#pending.delete(event.key);
    // A listener that throws must not stop the others' events.
    for (const { emit } of added) queueMicrotask(emit);
    if (added.length > 0) this.#webhooks.poll();
  }
}
