import { Timer } from '../common/time.ts';

/** Twice this and two queries must fit in the second within which other processes' changes apply. */
const POLL_MS = 250;
/** Calls wait for a poll once the last successful poll began longer ago than this. */
const MAX_AGE_MS = 1000;
/** Calls stop waiting for a poll that has run for this long. */
const MAX_WAIT_MS = 2000;
/** A poll is timed by counting ticks of this length, which leaves out any time for which the process was frozen. */
const TICK_MS = 100;
/** A poll is taken to have been frozen if the clock moved this much further than its ticks. */
const FROZEN_MS = 500;
/** A call may wait for a poll from before a freeze, for the next poll, and for another if that was frozen too. */
const MAX_POLLS_PER_CALL = 3;

export interface PollerOptions {
  /** A wall clock. A monotonic clock stands still while the machine is suspended. */
  readonly now: () => number;
  /** Brings the cache up to date with all changes that were committed before it was called. */
  readonly poll: () => Promise<void>;
  /** Called after each poll, with the error if the store is failing. */
  readonly onResult: (error: Error | undefined) => void;
}

/** Polls for other processes' changes, one poll at a time, and knows when the cache is too old to judge a call by. */
export class Poller {
  readonly #options: PollerOptions;
  /** When the last successful poll began. */
  #polledAt: number;
  /** Infinite while there is no use in waiting for the store. */
  #maxAgeMs = MAX_AGE_MS;
  /** Resolves when the poll in flight ends, or has run for `MAX_WAIT_MS`. */
  #running: Promise<void> | undefined;
  #lastFailureIgnored = false;
  readonly #timer = new Timer();
  #stopped = false;

  constructor(options: PollerOptions) {
    this.#options = options;
    this.#polledAt = options.now();
    this.#schedule();
  }

  /** Whether a call must wait for `catchUp`, as after a freeze. A clock that has stepped back counts too. */
  isOverdue(): boolean {
    return Math.abs(this.#options.now() - this.#polledAt) > this.#maxAgeMs;
  }

  /** Resolves once the cache is up to date, or the store has proved too slow or failing. It never rejects. */
  async catchUp(): Promise<void> {
    for (let polls = 0; polls < MAX_POLLS_PER_CALL && this.isOverdue(); polls++) await this.#start();
  }

  /** Like `catchUp`, but with a poll that begins after this call, however recent the last one was. */
  async pollNow(): Promise<void> {
    if (Number.isFinite(this.#maxAgeMs)) await this.#running;
    if (Number.isFinite(this.#maxAgeMs)) await this.#start();
  }

  stop(): void {
    this.#stopped = true;
    this.#maxAgeMs = Number.POSITIVE_INFINITY;
    this.#timer.clear();
  }

  #schedule(): void {
    this.#timer.set(POLL_MS, () => this.#start());
  }

  #start(): Promise<void> {
    this.#timer.clear();
    this.#running ??= new Promise((releaseCalls) => void this.#run(releaseCalls));
    return this.#running;
  }

  async #run(releaseCalls: () => void): Promise<void> {
    const { now, poll, onResult } = this.#options;
    const startedAt = now();
    let ranMs = 0;
    let isOver = false;
    const ticker = new Timer();
    const tick = (): void => {
      queueMicrotask(() => isOver || ticker.set(TICK_MS, tick));
      ranMs += TICK_MS;
      if (ranMs <= MAX_WAIT_MS) return;
      this.#maxAgeMs = Number.POSITIVE_INFINITY;
      releaseCalls();
    };
    ticker.set(TICK_MS, tick);
    const error = await poll().then(
      () => undefined,
      (error: Error) => error,
    );
    isOver = true;
    ticker.clear();
    this.#running = undefined;
    // The calls go on only once the rest of this method has run.
    releaseCalls();
    if (this.#stopped) return;
    this.#schedule();

    // A freeze makes the poll in flight miss its deadline, which says nothing about the store. A very busy process
    // loses ticks too, so a second failure in a row always counts.
    const wasFrozen = now() - startedAt - ranMs > FROZEN_MS;
    this.#lastFailureIgnored = error !== undefined && wasFrozen && !this.#lastFailureIgnored;
    if (this.#lastFailureIgnored) return;

    if (error === undefined) this.#polledAt = startedAt;
    // A slow store must not make every call wait. If polls take 600 ms, the next poll ends 600 + 250 + 600 ms after
    // this poll began, so the cache may get that old, and 250 ms more.
    this.#maxAgeMs = error ? Number.POSITIVE_INFINITY : Math.max(MAX_AGE_MS, 2 * (ranMs + POLL_MS));
    onResult(error);
  }
}
