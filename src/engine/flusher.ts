import { QuotaError } from '../common/errors.ts';
import { Mutex } from '../common/mutex.ts';
import type { Counters } from '../counters/counters.ts';
import type { PeakWriter } from '../history/demand/peak-writer.ts';
import type { Notifier } from '../history/events/notifier.ts';
import type { Account } from '../settings/store.ts';
import type { Settings } from '../users/settings.ts';

/** A host's way to keep a function running after its response, until the promise has settled. */
export type WaitUntil = (promise: Promise<void>) => void;

/**
 * For a process that is frozen between requests, where timers do not run. It keeps the process awake until a call is
 * over, and the stores have written what they would otherwise leave to a timer.
 */
export class Flusher {
  readonly #waitUntil: WaitUntil;
  readonly #counters: Counters;
  readonly #settings: Settings;
  readonly #peaks: PeakWriter;
  readonly #notifier: Notifier;
  readonly #flushing = new Mutex();
  /** The flush that has not begun yet. All calls that end before it begins share it. */
  #next: { readonly accounts: Account[]; readonly done: Promise<unknown> } | undefined;
  #hasWarned = false;
  #isClosed = false;

  constructor(waitUntil: WaitUntil, counters: Counters, settings: Settings, peaks: PeakWriter, notifier: Notifier) {
    if (typeof waitUntil !== 'function') {
      throw new QuotaError('invalid-options', "createQuotas: waitUntil must be a function, such as Next.js's `after`");
    }
    this.#waitUntil = waitUntil;
    this.#counters = counters;
    this.#settings = settings;
    this.#peaks = peaks;
    this.#notifier = notifier;
  }

  /**
   * Flushes once `work` has settled. Call it as the work begins, since a host knows the request by its async context.
   * `account` is that of the agent that called, if one did.
   */
  after(work: unknown, account?: Account): void {
    const flushed = Promise.allSettled([work]).then(() => this.#flush(account));
    try {
      // Called as a plain function, as the host's docs call it.
      this.#waitUntil.call(undefined, flushed);
    } catch (error) {
      // Some hosts throw outside a request. The call has been charged, so it must still get its answer.
      if (!this.#hasWarned) process.emitWarning(`grantquota: waitUntil threw, so a freeze may lose use: ${error}`);
      this.#hasWarned = true;
    }
  }

  /** Resolves once no flush is under way. None follows, since closing the stores writes everything. */
  close(): Promise<void> {
    this.#isClosed = true;
    return this.#flushing.idle();
  }

  /** It never rejects. A store reports its own failures, and keeps what it could not write for the next try. */
  async #flush(account: Account | undefined): Promise<void> {
    if (this.#isClosed) return;
    this.#next ??= { accounts: [], done: this.#flushing.run(() => this.#flushStores()) };
    if (account) this.#next.accounts.push(account);
    // A slow webhook must not hold up the next flush of the stores.
    await Promise.all([this.#next.done, this.#notifier.flush()]);
  }

  #flushStores(): Promise<unknown> {
    const accounts = this.#next?.accounts ?? [];
    this.#next = undefined;
    return Promise.allSettled([this.#counters.flush?.(), this.#settings.flush?.(accounts), this.#peaks.flush()]);
  }
}
