/** The guess at Redis's time gains so little with each reply, unless Redis's clock has been set. */
const DRIFT_MS = 0.1;
const STEP_MS = 1000;

/** This process's steady clock, and its best guess at Redis's. */
export class Clock {
  /** In milliseconds, from any start. */
  readonly steady: () => number;
  /** Whether `steady` replaces Redis's own clock. */
  readonly setsTime: boolean;
  readonly #timeoutMs: number;
  #offsetMs: number;

  constructor(now: (() => number) | undefined, timeoutMs: number) {
    this.steady = now ?? (() => performance.now());
    this.setsTime = now !== undefined;
    this.#timeoutMs = timeoutMs;
    this.#offsetMs = now ? 0 : Date.now() - this.steady();
  }

  /** Redis's time less `steady()`. */
  get offsetMs(): number {
    return this.#offsetMs;
  }

  now(): number {
    return Math.floor(this.steady() + this.#offsetMs);
  }

  /** A reply's offset errs high, by the way there. A slow one must not move the clock on, which would expire units early. */
  hear(offsetMs: number, isServersFirst: boolean): void {
    const isStep = isServersFirst || offsetMs - this.#offsetMs > STEP_MS + this.#timeoutMs;
    this.#offsetMs = isStep ? offsetMs : Math.min(offsetMs, this.#offsetMs + DRIFT_MS);
  }
}
