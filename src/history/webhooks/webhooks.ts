import { randomUUID } from 'node:crypto';
import type { StoredEvent } from '../../settings/events/store.ts';
import { bodyOf } from './request.ts';
import type { EventType, WebhookOptions } from './schema.ts';
import { Sender, type SenderParts } from './sender.ts';

/** How long `close` goes on sending. */
const GRACE_MS = 2000;

/** The webhooks of the present config. A stored delivery to any other URL has no sender, and so is never sent. */
export class Webhooks {
  /** The events that some webhook wants. */
  readonly wants: Record<EventType, boolean> = { threshold: false, loop: false, approval: false };
  readonly #parts: SenderParts;
  readonly #senders = new Map<string, Sender>();
  #removed: Promise<unknown> | undefined;

  constructor(parts: SenderParts) {
    this.#parts = parts;
  }

  set(webhooks: readonly WebhookOptions[]): void {
    for (const [url, sender] of this.#senders) {
      if (webhooks.some((webhook) => webhook.url === url)) continue;
      this.#senders.delete(url);
      this.#removed = Promise.all([this.#removed, sender.close(0)]);
    }
    for (const webhook of webhooks) {
      const sender = this.#senders.get(webhook.url) ?? new Sender(webhook, this.#parts);
      sender.configure(webhook);
      this.#senders.set(webhook.url, sender);
    }
    for (const type of Object.keys(this.wants) as EventType[]) this.wants[type] = this.#urlsFor(type).length > 0;
    this.poll();
  }

  /** An event has one id, for every webhook and every attempt. */
  deliveriesOf(type: EventType, data: object): StoredEvent['deliveries'] {
    const [id, body] = [`msg_${randomUUID()}`, bodyOf(type, data, this.#parts.now())];
    return this.#urlsFor(type).map((url) => ({ id, url, body }));
  }

  poll(): void {
    for (const sender of this.#senders.values()) sender.poll();
  }

  async flush(): Promise<void> {
    await Promise.all(Array.from(this.#senders.values(), (sender) => sender.flush()));
  }

  async close(): Promise<void> {
    await Promise.all([this.#removed, ...Array.from(this.#senders.values(), (sender) => sender.close(GRACE_MS))]);
  }

  #urlsFor(type: EventType): string[] {
    const wanting = [...this.#senders.values()].filter(({ webhook }) => webhook.events?.includes(type) ?? true);
    return wanting.map(({ webhook }) => webhook.url);
  }
}
