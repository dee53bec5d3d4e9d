const TICK_MS = 250;

/**
 * A map that forgets entries once they are idle, and never before: evicting a live counter would hand out fresh
 * quota. One timer walks it a slice at a time, so there is no timer per key and no long pause.
 */
export class SweptMap<Value> {
  readonly #entries = new Map<string, Value>();
  readonly #isIdle: (value: Value) => boolean;
  #cursor = this.#entries.entries();
  #timer: NodeJS.Timeout | undefined;

  constructor(isIdle: (value: Value) => boolean) {
    this.#isIdle = isIdle;
  }

  get size(): number {
    return this.#entries.size;
  }

  get(key: string): Value | undefined {
    return this.#entries.get(key);
  }

  set(key: string, value: Value): Value {
    // Each addition pays for some sweeping, so that a flood of new keys cannot outrun the timer.
    this.#sweep(2);
    this.#entries.set(key, value);
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS).unref();
    return value;
  }

  delete(key: string): void {
    this.#entries.delete(key);
  }

  entries(): MapIterator<[string, Value]> {
    return this.#entries.entries();
  }

  clear(): void {
    this.#entries.clear();
    this.#cursor = this.#entries.entries();
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #tick(): void {
    this.#sweep(Math.max(500, this.size / 100));
    if (this.size === 0) this.clear();
  }

  #sweep(steps: number): void {
    for (let step = 0; step < steps; step++) {
      const next = this.#cursor.next();
      if (next.done) {
        this.#cursor = this.#entries.entries();
        return;
      }
      if (this.#isIdle(next.value[1])) this.#entries.delete(next.value[0]);
    }
  }
}
