import type { Counters } from '../counters/counters.ts';
import type { User } from '../policy/caller.ts';
import { coversKey, type Erasure, erasureOf } from '../policy/erasure.ts';
import type { Settings } from '../users/settings.ts';

/**
 * A link in the list of erasures. A hold keeps the link that was last when it opened, and follows `next` to find later
 * erasures. No link points back, so the links that no hold can reach are garbage-collected.
 */
export interface ErasureMark {
  next: { readonly erasure: Erasure; readonly mark: ErasureMark } | undefined;
}

export function isErasedSince(mark: ErasureMark, userKey: string): boolean {
  for (let next = mark.next; next !== undefined; next = next.mark.next)
    if (coversKey(next.erasure, userKey)) return true;
  return false;
}

/** Erases users from both stores, and lets open holds find out, so that settling one brings no use back. */
export class Erasures {
  /** The present. A hold keeps the mark from when it was opened. */
  mark: ErasureMark = { next: undefined };
  readonly #counters: Counters;
  readonly #settings: Settings;
  readonly #dropPending: (erasure: Erasure) => void;
  readonly #running = new Set<Promise<void>>();
  readonly #unsubscribe: () => void;

  /** `dropPending` drops what else this process keeps of the erased users. */
  constructor(counters: Counters, settings: Settings, dropPending: (erasure: Erasure) => void) {
    this.#dropPending = dropPending;
    this.#counters = counters;
    this.#settings = settings;
    this.#unsubscribe = settings.onErasedElsewhere((erasure) => {
      this.#note(erasure);
      dropPending(erasure);
      // The process that is erasing checks the outcome, and reports a failure.
      this.#track(counters.onErasedElsewhere(erasure)).catch(() => {});
    });
  }

  forget(user: User): Promise<void> {
    return this.#track(this.#erase(user));
  }

  async close(): Promise<void> {
    this.#unsubscribe();
    await Promise.allSettled(this.#running);
  }

  async #erase(user: User): Promise<void> {
    this.#note(erasureOf(user));
    // In this order, so that a failure never leaves an agent that was paused free to call.
    await this.#counters.erase(user, async () => {
      this.#dropPending(erasureOf(user));
      await this.#settings.forget(user);
      return this.#settings.store.durable;
    });
    await this.#settings.purge();
  }

  #note(erasure: Erasure): void {
    const mark = { next: undefined };
    this.mark.next = { erasure, mark };
    this.mark = mark;
  }

  #track(work: Promise<void>): Promise<void> {
    this.#running.add(work);
    return work.finally(() => this.#running.delete(work));
  }
}
