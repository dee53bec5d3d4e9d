import { Bag, type Place } from '../common/bag.ts';
import { SLOT_MS } from '../policy/limits.ts';

const RENEW_MS = SLOT_MS / 3;

export interface SlotHolder {
  renewSlots(): void;
  finish(): unknown;
}

/**
 * The holds of this process that have slots, or a reported cost that is not counted yet. It renews their slots, so that
 * only the slots of a dead process lapse, and finishes them when it is closed.
 */
export class SlotRenewer {
  readonly #now: () => number;
  /** All of them are renewed together, at most `RENEW_MS` after they came. Most are gone long before. */
  readonly #holders = new Bag<SlotHolder>();
  #renewedAt = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(now: () => number) {
    this.#now = now;
  }

  add(holder: SlotHolder): Place<SlotHolder> {
    if (this.#timer === undefined) this.#start();
    return this.#holders.add(holder);
  }

  delete(place: Place<SlotHolder>): void {
    this.#holders.delete(place);
  }

  /** Call this before taking a slot. A process that was stopped must not find its own slots lapsed, and take them again. */
  renewIfDue(): void {
    if (this.#holders.size === 0) return;
    const now = this.#now();
    if (Math.abs(now - this.#renewedAt) < RENEW_MS) return;
    this.#renewedAt = now;
    for (const holder of this.#holders.items) holder.renewSlots();
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all(this.#holders.items.map((holder) => holder.finish()));
  }

  #start(): void {
    this.#renewedAt = this.#now();
    this.#timer = setInterval(() => this.#tick(), RENEW_MS / 5).unref();
  }

  #tick(): void {
    this.renewIfDue();
    if (this.#holders.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
