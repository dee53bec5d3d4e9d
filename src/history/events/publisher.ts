import { LRUCache } from 'lru-cache';
import type { Erasure } from '../../policy/erasure.ts';
import { keyFor, type StoredEvent } from '../../settings/events/store.ts';
import type { Batch } from '../../settings/store.ts';
import type { Unwritten, Writer } from '../../users/writer.ts';
import type { EventType } from '../webhooks/schema.ts';
import type { Webhooks } from '../webhooks/webhooks.ts';

/** How many events a process remembers having noticed. A forgotten event costs a write, but never fires twice. */
const MAX_KNOWN = 100_000;
/** How many events may wait for a store that is failing. Further ones are noticed again by a later call. */
const MAX_PENDING = 10_000;

/** An event that this process has noticed. Another may have been first. */
export interface Noticed extends Omit<StoredEvent, 'deliveries'> {
  readonly type: EventType;
  /** What webhooks are told. */
  readonly data: object;
  /** Tells this process's listeners. */
  emit(): void;
}

export interface PublisherParts {
  readonly writer: Writer;
  readonly webhooks: Webhooks;
  hasListener(type: EventType): boolean;
}

/** What is stored for one audience of an event. */
type AudienceEvent = StoredEvent & { readonly onStored: () => void };

/**
 * Fires each event once for all processes. The first process with a listener to store it tells its listeners, and the
 * first with webhooks queues its deliveries, so a process with only listeners keeps no webhook from firing.
 */
export class Publisher implements Unwritten {
  isQueued = false;
  readonly #parts: PublisherParts;
  /** By key. */
  readonly #pending = new Map<string, readonly AudienceEvent[]>();
  /** Its own events in the batch that is being written. */
  #writing = new Set<AudienceEvent>();
  #known: LRUCache<string, Pick<StoredEvent, 'account' | 'expiresAt'>> | undefined;

  constructor(parts: PublisherParts) {
    this.#parts = parts;
  }

  /** Whether a listener or a webhook of this process would hear of such an event. */
  wants(type: EventType): boolean {
    return this.#parts.webhooks.wants[type] || this.#parts.hasListener(type);
  }

  /** Whether this process has published the event already, so that the store need not be asked. */
  knows(key: string, now: number): boolean {
    return (this.#known?.get(key)?.expiresAt ?? 0) > now;
  }

  /** False if too many events wait for the store. */
  publish(event: Noticed): boolean {
    const { key, account, expiresAt } = event;
    if (this.#pending.size >= MAX_PENDING) return false;
    this.#pending.set(key, this.#audienceEventsOf(event));
    // With `maxSize` the cache grows as it fills, where `max` would allocate all of it now.
    this.#known ??= new LRUCache({ maxSize: MAX_KNOWN, sizeCalculation: () => 1 });
    this.#known.set(key, { account, expiresAt });
    this.#parts.writer.addSoon(this, true);
    return true;
  }

  takeChanges(batch: Batch): void {
    this.#writing = new Set([...this.#pending.values()].flat());
    for (const event of this.#writing) batch.events.push(event);
    this.#pending.clear();
  }

  onWritten(stored: readonly StoredEvent[]): void {
    // A listener that throws must not stop the others' events.
    for (const event of stored as readonly AudienceEvent[])
      if (this.#writing.has(event)) queueMicrotask(event.onStored);
    this.#writing.clear();
  }

  erase(erasure: Erasure): void {
    const isErased = ({ account }: Pick<StoredEvent, 'account'>): boolean => account !== undefined && erasure(account);
    for (const [key, known] of [...(this.#known?.entries() ?? [])]) if (isErased(known)) this.#known?.delete(key);
    for (const [key, events] of this.#pending) if (events.some(isErased)) this.#pending.delete(key);
  }

  #audienceEventsOf({ key, account, expiresAt, type, data, emit }: Noticed): AudienceEvent[] {
    const { webhooks, hasListener } = this.#parts;
    const events: AudienceEvent[] = [];
    if (hasListener(type))
      events.push({ key: keyFor('listeners', key), account, expiresAt, deliveries: [], onStored: emit });
    if (webhooks.wants[type]) {
      const deliveries = webhooks.deliveriesOf(type, data);
      events.push({ key: keyFor('webhooks', key), account, expiresAt, deliveries, onStored: () => webhooks.poll() });
    }
    return events;
  }
}
