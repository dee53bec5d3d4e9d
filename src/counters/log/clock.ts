/** For this long a process goes by what a store last said, such as a log's state or a refusal, without asking again. */
export const TRUST_MS = 1000;

/** A reply that took longer may have waited unread, as in a process that was stopped, and says little about the time. */
const SLOW_REPLY_MS = 1000;

/** This process's steady clock, and its estimate of the store's. */
export class Clock {
  /** In milliseconds, from any start. */
  readonly steady: () => number;
  readonly #replacesStore: boolean;
  /** The store's time less the steady clock's. */
  #offsetMs: number;

  /** `now` replaces both clocks, for tests. */
  constructor(now: (() => number) | undefined) {
    this.steady = now ?? (() => performance.now());
    this.#replacesStore = now !== undefined;
    this.#offsetMs = now ? 0 : Date.now() - this.steady();
  }

  /** It runs behind the store's clock by the time that the last reply took to arrive, so a wait is never too short. */
  now(): number {
    return Math.floor(this.steady() + this.#offsetMs);
  }

  /** The time that the store must use in place of its own, if any. */
  override(): number | undefined {
    return this.#replacesStore ? this.now() : undefined;
  }

  /** Takes the store's time from the reply to a request that left at `sentAt`. */
  adjust(storeTime: number, sentAt: number): void {
    const steady = this.steady();
    if (!this.#replacesStore && steady - sentAt < SLOW_REPLY_MS) this.#offsetMs = storeTime - steady;
  }
}
