import { BatchReader } from '../common/batch-reader.ts';
import { SweptMap } from '../common/swept-map.ts';
import type { Erasure } from '../policy/erasure.ts';
import { READ_MS, unavailable, within } from '../settings/deadline.ts';
import type { KeyRow, KeyStore } from '../settings/keys/store.ts';

const KEYS_PER_READ = 500;
/** Once a second has had so many look-ups of wrong keys, each further read rests first, and so gathers a larger batch. */
const MISSES_PER_SECOND = 100;
const REST_MS = 50;
/** With so many look-ups waiting, any more fail at once. */
const MAX_WAITING = 10_000;

interface Entry {
  readonly key: KeyRow;
  usedAt: number;
}

/**
 * The keys that this process has met, by id. Each is read once, and stays until it is deleted or falls idle. A flood of
 * wrong keys costs the store some 140 reads a second at most, and delays the first call of a good key by one rest.
 */
export class KeyCache {
  readonly #entries: SweptMap<Entry>;
  readonly #reader: BatchReader<string, KeyRow | undefined>;
  readonly #now: () => number;
  readonly #listeners = new Set<() => void>();
  /** Rises whenever keys are dropped. A read that was under way then may have found one of them, and is repeated. */
  #version = 0;
  #waiting = 0;
  #misses = { second: 0, count: 0 };

  constructor(store: KeyStore, now: () => number, isIdle: (usedAt: number) => boolean) {
    this.#now = now;
    this.#entries = new SweptMap(({ usedAt }) => isIdle(usedAt));
    this.#reader = new BatchReader(async (ids) => {
      if (this.#missesNow().count >= MISSES_PER_SECOND) await new Promise((resolve) => setTimeout(resolve, REST_MS));
      const keys = await store.find(ids);
      this.#missesNow().count += keys.filter((key) => key === undefined).length;
      return keys;
    }, KEYS_PER_READ);
  }

  get(id: string): KeyRow | undefined {
    const entry = this.#entries.get(id);
    if (entry) entry.usedAt = this.#now();
    return entry?.key;
  }

  load(id: string): Promise<KeyRow | undefined> {
    if (this.#waiting >= MAX_WAITING)
      return Promise.reject(unavailable('read', new Error('too many unknown keys are waiting to be looked up')));
    this.#waiting++;
    const reading = this.#read(id).finally(() => this.#waiting--);
    return within(READ_MS, 'read', reading);
  }

  /** For keys that have been deleted, or may have been. */
  drop(ids: readonly string[]): void {
    this.#version++;
    for (const id of ids) this.#entries.delete(id);
    for (const listener of this.#listeners) listener();
  }

  dropWhere(isDropped: Erasure): void {
    this.drop([...this.#entries.entries()].flatMap(([id, { key }]) => (isDropped(key) ? id : [])));
  }

  /** Returns a function that unsubscribes. */
  onDrop(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  clear(): void {
    this.#entries.clear();
  }

  async #read(id: string): Promise<KeyRow | undefined> {
    const version = this.#version;
    const key = await this.#reader.read(id);
    if (key === undefined) return undefined;
    if (version !== this.#version) return this.#read(id);
    return this.#entries.set(id, { key, usedAt: this.#now() }).key;
  }

  #missesNow(): { count: number } {
    const second = Math.floor(this.#now() / 1000);
    if (second !== this.#misses.second) this.#misses = { second, count: 0 };
    return this.#misses;
  }
}
