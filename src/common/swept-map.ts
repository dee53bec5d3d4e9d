/**
 * Each sweep checks `BATCH` entries. Sweeps come often enough to check all entries within `ROUND_MS`: every 250 ms up
 * to 50,000 entries, and every 12.5 ms at a million.
 */
const BATCH = 500;
const ROUND_MS = 25_000;
const MAX_WAIT_MS = 250;
/**
 * Past this size the entries are split over `SHARDS` maps. A `Map` copies itself in one go to grow or shrink, which at
 * a million entries stops the process for too long.
 */
const MAX_UNSHARDED = 30_000;
const SHARDS = 64;

/**
 * A map that forgets entries once they are idle, and never before: evicting a live counter would hand out fresh quota.
 * One timer checks the entries in batches, so there is no timer per key and no long pause.
 */
export class SweptMap<Value> {
  readonly #isIdle: (value: Value) => boolean;
  #shards = [new Map<string, Value>()];
  #cursor = this.entries();
  #timer: NodeJS.Timeout | undefined;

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
    this.#timer ??= setTimeout(() => this.#tick(), MAX_WAIT_MS).unref();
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
    clearTimeout(this.#timer);
    this.#timer = undefined;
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
    // If most of this batch was idle, the next batch probably is too, so sweep again at once.
    const waitMs = before - size > BATCH / 2 ? 1 : Math.min(MAX_WAIT_MS, (ROUND_MS * BATCH) / size);
    if (size === 0) this.clear();
    else this.#timer = setTimeout(() => this.#tick(), waitMs).unref();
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
