import { setImmediate } from 'node:timers/promises';
import { beforeExit } from './before-exit.ts';
import { Mutex } from './mutex.ts';

export interface WriteBufferOptions<Item> {
  /** How long an item waits for a flush, and how long a failed write waits for the next try. */
  readonly delayMs: number;
  readonly batchSize: number;
  /** The most items that wait. Default: no bound. */
  readonly capacity?: number;
  /** It may be given an item again, if it failed or the item has changed. */
  write(batch: readonly Item[]): Promise<void>;
}

/**
 * Keeps the latest item for each key, and writes the items in batches: after a delay, on `flush`, or as the program ends.
 * What fails is kept for the next try.
 */
export class WriteBuffer<Item> {
  readonly #options: WriteBufferOptions<Item>;
  /** Each `set` makes a new entry, which tells whether an item has changed while it was being written. */
  readonly #entries = new Map<string, { readonly item: Item }>();
  readonly #flushing = new Mutex();
  /** The flush that has not begun yet, which all who ask meanwhile share. */
  #nextFlush: Promise<void> | undefined;
  #batchWritten: Promise<void> | undefined;
  #stopTimer: (() => void) | undefined;
  #isFailing = false;
  #isClosed = false;

  constructor(options: WriteBufferOptions<Item>) {
    this.#options = options;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** Whether the latest write failed. */
  get isFailing(): boolean {
    return this.#isFailing;
  }

  get(key: string): Item | undefined {
    return this.#entries.get(key)?.item;
  }

  /** False if the buffer is full or closed, and so has not taken the item. */
  set(key: string, item: Item): boolean {
    const { capacity = Infinity } = this.#options;
    if (this.#isClosed || (this.size >= capacity && !this.#entries.has(key))) return false;
    this.#entries.set(key, { item });
    this.#stopTimer ??= this.#startTimer();
    return true;
  }

  /** Resolves once no write under way has any of the dropped items. */
  async drop(isDropped: (item: Item) => boolean): Promise<void> {
    for (const [key, { item }] of this.#entries) if (isDropped(item)) this.#entries.delete(key);
    await this.#batchWritten?.catch(() => {});
  }

  /** Writes all that waits now. It rejects at the first write that fails. */
  flush(): Promise<void> {
    this.#nextFlush ??= this.#flushing.run(() => {
      this.#nextFlush = undefined;
      return this.#writeAll();
    });
    return this.#nextFlush;
  }

  close(): Promise<void> {
    this.#isClosed = true;
    this.#stopTimer?.();
    return this.flush();
  }

  #startTimer(): () => void {
    const cancelExitSave = beforeExit(() => this.flush());
    const timer = setTimeout(async () => {
      // The settings' poll for changes is what reports a failing store.
      await this.flush().catch(() => {});
      cancelExitSave();
      this.#stopTimer = this.size > 0 && !this.#isClosed ? this.#startTimer() : undefined;
    }, this.#options.delayMs).unref();
    return () => {
      clearTimeout(timer);
      cancelExitSave();
    };
  }

  async #writeAll(): Promise<void> {
    const { batchSize, write } = this.#options;
    const keys = [...this.#entries.keys()];
    for (let start = 0; start < keys.length; start += batchSize) {
      // SQLite writes on the event loop, so calls get a turn between batches.
      if (start > 0) await setImmediate();
      const batch = keys.slice(start, start + batchSize).flatMap((key) => {
        const entry = this.#entries.get(key);
        return entry ? [{ key, entry }] : [];
      });
      if (batch.length === 0) continue;
      try {
        this.#batchWritten = write(batch.map(({ entry }) => entry.item));
        await this.#batchWritten;
        this.#isFailing = false;
      } catch (error) {
        this.#isFailing = true;
        throw error;
      }
      for (const { key, entry } of batch) if (this.#entries.get(key) === entry) this.#entries.delete(key);
    }
  }
}
