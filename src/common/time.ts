// The clock and background timers, made so that an application's tests may turn fake timers on and off at any moment.

import { scheduler } from 'node:timers/promises';

/** Node runs a timer with a longer wait at once. This is almost 25 days. */
export const LONGEST_WAIT_MS = 2 ** 31 - 1;

/** The default for every `now` option. `Date.now` as a value would stay with the clock of the moment it was taken. */
export const wallClock = (): number => Date.now();

/** Resolves in the next turn of the event loop. Fake timers would hold up `setImmediate` until a test advanced them. */
export const nextTurn = (): Promise<void> => scheduler.yield();

interface Pending {
  readonly handle: NodeJS.Timeout;
  /** The globals at the time. Fake timers replace them. */
  readonly setTimeout: unknown;
  readonly Date: unknown;
}

/**
 * A timer for background work, which keeps no process alive. It counts as not set once fake timers have been turned on or
 * off, since it may then never fire.
 *
 * Work that repeats sets it again after an `await`, and only while there is more to do. So a test that moves a month
 * ahead in one step runs that work once.
 */
export class Timer {
  #pending: Pending | undefined;

  get isSet(): boolean {
    const pending = this.#pending;
    return pending !== undefined && pending.setTimeout === setTimeout && pending.Date === Date;
  }

  /** Replaces whatever it was set for. */
  set(waitMs: number, run: () => unknown): void {
    this.clear();
    const fire = (): void => {
      if (this.#pending !== pending) return;
      this.#pending = undefined;
      run();
    };
    const pending = { handle: setTimeout(fire, Math.min(waitMs, LONGEST_WAIT_MS)).unref(), setTimeout, Date };
    this.#pending = pending;
  }

  clear(): void {
    const handle = this.#pending?.handle;
    // The mock timers of node:test have no id, and to clear one after a reset breaks the mock. They fire and do nothing.
    if (handle !== undefined && Symbol.toPrimitive in handle) clearTimeout(handle);
    this.#pending = undefined;
  }
}
