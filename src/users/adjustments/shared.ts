import { Mutex } from '../../common/mutex.ts';
import type { SharedAdjustmentStore, StoredAdjustment } from '../../settings/adjustments/store.ts';
import { Adjustments } from './adjustments.ts';

/** Adjustments that other processes change too. While the store fails, those that were last read apply. */
export class SharedAdjustments extends Adjustments {
  readonly #store: SharedAdjustmentStore;
  readonly #refreshing = new Mutex();
  /** The keys that must be read again. */
  #stale: Set<string> | 'all' = 'all';
  /** The keys that this process has written since the present read began. What that read has of them may be older. */
  #written: Set<string> | undefined;

  constructor(store: SharedAdjustmentStore, now: () => number) {
    super(store, now);
    this.#store = store;
  }

  invalidate(keys: Iterable<string> | 'all'): void {
    if (keys === 'all') this.#stale = 'all';
    else if (this.#stale !== 'all') for (const key of keys) this.#stale.add(key);
  }

  /** Reads what is stale, which at first is everything. */
  refresh(): Promise<void> {
    return this.#refreshing.run(async () => {
      const stale = this.#stale === 'all' ? 'all' : [...this.#stale];
      if (stale.length === 0) return;
      const written = new Set<string>();
      [this.#stale, this.#written] = [new Set(), written];
      try {
        const found = await this.#store.read(stale);
        for (const key of stale === 'all' ? new Set([...this.inForce.keys(), ...found.keys()]) : stale) {
          if (!written.has(key)) this.inForce.set(key, found.get(key));
        }
      } catch (error) {
        this.invalidate(stale);
        throw error;
      } finally {
        this.#written = undefined;
      }
    });
  }

  /** Another process may have written the same key just afterwards, so it is read again. */
  protected override onWritten(key: string, adjustment: StoredAdjustment | undefined): void {
    super.onWritten(key, adjustment);
    this.#written?.add(key);
    this.invalidate([key]);
  }
}
