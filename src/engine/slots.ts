import { type Charge, type Correction, type Counters, NO_RECEIPT, type Receipt } from '../counters/counters.ts';
import type { Claim } from '../model/rules.ts';
import { SLOT_MS } from '../policy/limits.ts';

const RENEW_MS = SLOT_MS / 3;

interface Slot {
  readonly charge: Charge;
  readonly claims: readonly Claim[];
  /** Where its units are, once any renewal under way has answered. */
  receipt: Receipt | Promise<Receipt>;
  renewedAt: number;
}

/** The concurrency slots that this process holds. It renews them, so that only those of a dead process lapse. */
export class Slots {
  /** In order of `renewedAt`. */
  readonly #held = new Set<Slot>();
  readonly #counters: Counters;
  readonly #now: () => number;
  #timer: NodeJS.Timeout | undefined;

  constructor(counters: Counters, now: () => number) {
    this.#counters = counters;
    this.#now = now;
  }

  /** Returns how to free them. */
  keep(charge: Charge, claims: readonly Claim[], receipt: Receipt): () => Promise<void> {
    const slot = { charge, claims, receipt, renewedAt: this.#now() };
    this.#held.add(slot);
    this.#timer ??= setInterval(() => this.renew(), RENEW_MS / 5).unref();
    return () => this.#free(slot);
  }

  /** Renews those that are due. It takes the new unit before it gives up the old, so the slot is never seen free. */
  renew(): void {
    const now = this.#now();
    for (const slot of this.#held) {
      if (Math.abs(now - slot.renewedAt) < RENEW_MS) return;
      const renewed = this.#counters.amend(slot.charge, NO_RECEIPT, corrections(slot, 1));
      void this.#giveUp(slot);
      slot.receipt = renewed;
      void renewed.then((receipt) => {
        if (slot.receipt === renewed) slot.receipt = receipt;
      });
      slot.renewedAt = now;
      this.#held.delete(slot);
      this.#held.add(slot);
    }
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([...this.#held].map((slot) => this.#free(slot)));
  }

  async #free(slot: Slot): Promise<void> {
    if (!this.#held.delete(slot)) return;
    if (this.#held.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    await this.#giveUp(slot);
  }

  async #giveUp(slot: Slot): Promise<void> {
    const { receipt } = slot;
    await this.#counters.amend(
      slot.charge,
      receipt instanceof Promise ? await receipt : receipt,
      corrections(slot, -1),
    );
  }
}

function corrections({ claims }: Slot, sign: 1 | -1): Correction[] {
  return claims.map((claim) => ({ claim, units: sign * claim.units }));
}
