import { LONGEST_WAIT_MS, Timer } from './time.ts';

/**
 * Each sweep checks `BATCH` entries. Sweeps come often enough to check all entries within `ROUND_MS`: every 250 ms at
 * 50,000 entries, and every 12.5 ms at a million. While nothing is added, each round takes twice as long as the last.
 */
const BATCH = 500;
const ROUND_MS = 25_000;
/**
 * Past this size the entries are split over `SHARDS` maps. A `Map` copies itself in one go to grow or shrink, which at
 * a million entries stops the process for too long.
 */
const MAX_UNSHARDED = 30_000;
const SHARDS = 64;

/**
 * A map that forgets entries once they are idle, and never before: evicting a live counter would hand out fresh quota.
 * Each addition checks two entries, which is all that a small map needs. A map of more than one batch also has a timer,
 * which gives its memory back after a flood. There is no timer per key and no long pause.
 */
export class SweptMap<Value> {
  readonly #isIdle: (value: Value) => boolean;
  #shards = [new Map<string, Value>()];
  #cursor = this.entries();
  readonly #timer = new Timer();
  #roundMs = ROUND_MS;
  /** How many entries the timer has checked since the last addition, or since its rounds last grew longer. */
  #checked = 0;

  constructor(isIdle: (value: Value) => boolean) {
    this.#isIdle = isIdle;
  }

  get size(): number {
    return this.#shards.reduce((sum, { size }) => sum + size, 0);
  }

  get(key: string): Value | undefined {
    return this.#shardOf(key).get(key);
  }

  set(key: string, value: Value): Value {
    // Each addition pays for some sweeping, so that a flood of new keys cannot outrun the timer.
    this.#sweep(2);
    if (this.#shardOf(key).set(key, value).size > MAX_UNSHARDED && this.#shards.length === 1) this.#split();
    this.#checked = 0;
    if (this.#roundMs > ROUND_MS || !this.#timer.isSet) this.#sweepLater(ROUND_MS);
    return value;
  }

  delete(key: string): void {
    this.#shardOf(key).delete(key);
  }

  /** Yields every entry that is present throughout. Entries added or deleted meanwhile may or may not be yielded. */
  *entries(): Generator<[string, Value]> {
    for (const shard of this.#shards) yield* shard;
  }

  clear(): void {
    this.#shards = [new Map()];
    this.#cursor = this.entries();
    this.stopSweeping();
  }

  /** Until the next `set`. The timer then no longer keeps the entries from being garbage-collected. */
  stopSweeping(): void {
    this.#timer.clear();
  }

  #shardOf(key: string): Map<string, Value> {
    const shards = this.#shards;
    return shards[shards.length === 1 ? 0 : hashOf(key) % SHARDS] as Map<string, Value>;
  }

  #split(): void {
    const [all = []] = this.#shards;
    this.#shards = Array.from({ length: SHARDS }, () => new Map());
    for (const [key, value] of all) this.#shardOf(key).set(key, value);
    this.#cursor = this.entries();
  }

  #tick(): void {
    const before = this.size;
    this.#sweep(BATCH);
    const { size } = this;
    if (size === 0) this.clear();
    // If most of this batch was idle, the next batch probably is too, so sweep again at once.
    else if (before - size > Math.min(before, BATCH) / 2) this.#timer.set(1, () => this.#tick());
    else {
      this.#checked = this.#checked + BATCH < size ? this.#checked + BATCH : 0;
      this.#sweepLater(this.#checked === 0 ? 2 * this.#roundMs : this.#roundMs);
    }
  }

  #sweepLater(roundMs: number): void {
    const { size } = this;
    const waitMs = (roundMs * BATCH) / size;
    this.#roundMs = roundMs;
    if (size > BATCH && waitMs <= LONGEST_WAIT_MS) this.#timer.set(waitMs, () => this.#tick());
  }

  #sweep(steps: number): void {
    for (let step = 0; step < steps; step++) {
      const next = this.#cursor.next();
      if (next.done) {
        this.#cursor = this.entries();
        return;
      }
      if (this.#isIdle(next.value[1])) this.delete(next.value[0]);
    }
  }
}

function hashOf(key: string): number {
  let hash = 0;
  for (let i = 0; i < key.length; i++) hash = (31 * hash + key.charCodeAt(i)) & 0xfffff;
  return hash ^ (hash >> 10);
}
