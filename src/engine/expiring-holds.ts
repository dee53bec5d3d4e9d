// A saved hold that nobody settles keeps its estimate, and the store drops it without a word. So while anybody listens for
// `usage`, a process remembers for whom it has saved holds, and releases those that are about to be dropped.

import { Timer } from '../common/time.ts';
import { findHolds } from '../model/update.ts';
import { closeSavedHold, type SavedHoldContext } from './saved-holds.ts';

/** The least time between sweeps. */
const SWEEP_MS = 60_000;
/** A watched hold is kept this much longer, and is released in that time. */
const MARGIN_MS = 5 * SWEEP_MS;

export class ExpiringHolds {
  readonly #context: () => SavedHoldContext;
  /** By user: when the first of their holds is due. */
  readonly #dueAt = new Map<string, number>();
  readonly #timer = new Timer();
  /** The time for which the timer is set. */
  #sweepsAt = 0;
  #isClosed = false;

  constructor(context: () => SavedHoldContext) {
    this.#context = context;
  }

  /** For a hold that can be settled until `endsAt`. Gives the time until which the store must keep it. */
  watch(user: string, endsAt: number): number {
    if (!this.#context().notifier.usage.isOn) return endsAt;
    this.#note(user, endsAt);
    return endsAt + MARGIN_MS;
  }

  close(): void {
    this.#isClosed = true;
    this.#timer.clear();
  }

  #note(user: string, dueAt: number): void {
    this.#dueAt.set(user, Math.min(dueAt, this.#dueAt.get(user) ?? Infinity));
    this.#sweepBy(dueAt);
  }

  #sweepBy(dueAt: number): void {
    if (this.#isClosed || (this.#timer.isSet && this.#sweepsAt <= dueAt + SWEEP_MS)) return;
    const now = this.#context().counters.now();
    // A timer drifts from the clock, as when a machine sleeps, so it is set for only half of the time that is left.
    this.#sweepsAt = now + Math.max((dueAt - now) / 2, SWEEP_MS);
    this.#timer.set(this.#sweepsAt - now, () => this.#sweep());
  }

  async #sweep(): Promise<void> {
    const now = this.#context().counters.now();
    const due = [...this.#dueAt].flatMap(([user, dueAt]) => (dueAt <= now ? user : []));
    await Promise.all(due.map((user) => this.#release(user, now).catch(() => this.#note(user, now))));
    for (const dueAt of this.#dueAt.values()) this.#sweepBy(dueAt);
  }

  /** Any process may have saved these holds. Only the first to close one emits its event. */
  async #release(user: string, now: number): Promise<void> {
    const context = this.#context();
    this.#dueAt.delete(user);
    const { views, outage } = await context.counters.read([{ table: 'user', owner: user }], { beforeWrite: true });
    if (outage) throw outage;
    const closing = views
      .flatMap(({ state }) => findHolds(state, '', now))
      .map((saved) => {
        const dueAt = saved.keepUntil - MARGIN_MS;
        return dueAt <= now ? closeSavedHold(user, saved, undefined, context) : this.#note(user, dueAt);
      });
    await Promise.all(closing);
  }
}
