import { Bag, type Place } from '../common/bag.ts';
import { Timer } from '../common/time.ts';
import { SLOT_MS } from '../policy/limits.ts';

const RENEW_MS = SLOT_MS / 3;

export interface SlotHolder {
  renewSlots(): void;
  finish(): unknown;
}

/**
 * The holds of this process that have slots, or a reported cost that is not counted yet. It renews their slots, so that
 * only the slots of a dead process lapse, and finishes them when it is closed.
 *
 * Counters in memory have it renew just before they are used. So it needs a timer only if other processes can see the slots.
 */
export class SlotRenewer {
  readonly #now: () => number;
  /** All of them are renewed together, at most `RENEW_MS` after they came. Most are gone long before. */
  readonly #holders = new Bag<SlotHolder>();
  #renewedAt = 0;
  readonly #timer: Timer | undefined;

  constructor(now: () => number, isSeenElsewhere: boolean) {
    this.#now = now;
    this.#timer = isSeenElsewhere ? new Timer() : undefined;
  }

  add(holder: SlotHolder): Place<SlotHolder> {
    if (this.#timer?.isSet === false) this.#start();
    return this.#holders.add(holder);
  }

  delete(place: Place<SlotHolder>): void {
    this.#holders.delete(place);
  }

  /** Call this before taking a slot. A process that was stopped must not find its own slots lapsed, and take them again. */
  renewIfDue(now?: number): void {
    if (now === undefined && this.#holders.size === 0) return;
    now ??= this.#now();
    if (Math.abs(now - this.#renewedAt) < RENEW_MS) return;
    this.#renewedAt = now;
    for (const holder of this.#holders.items) holder.renewSlots();
  }

  async close(): Promise<void> {
    this.#timer?.clear();
    await Promise.all(this.#holders.items.map((holder) => holder.finish()));
  }

  #start(): void {
    if (this.#holders.size === 0) this.#renewedAt = this.#now();
    this.#timer?.set(RENEW_MS / 5, () => {
      this.renewIfDue();
      queueMicrotask(() => this.#holders.size > 0 && this.#start());
    });
  }
}
