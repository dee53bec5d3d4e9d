import { Pool } from '../quota/pool.ts';
import { SweptMap } from '../swept-map.ts';
import type { Bookmark } from './counters.ts';

/** An owner's pools are a chain, one for each counter key. Most owners have one, and then a list would double the cost. */
export class KeptPool extends Pool {
  readonly key: string;
  next: KeptPool | undefined = undefined;
  /** Set on the first of a chain for as long as it is kept, so that a stale bookmark is never believed. */
  keeper: Pools | undefined = undefined;

  /** Set on the first of a chain while it waits to be saved. */
  touched = false;

  constructor(key: string) {
    super();
    this.key = key;
  }
}

/** Pools by owner and counter key. An owner is forgotten once all that it holds has expired. */
export class Pools {
  /** If it is set, the owners whose pools have been opened since it was last emptied. */
  touched: string[] | undefined = undefined;
  private readonly chains: SweptMap<KeptPool>;

  constructor(now: () => number) {
    this.chains = new SweptMap((first) => {
      let idle = true;
      for (let pool: KeptPool | undefined = first; pool; pool = pool.next) idle = pool.prune(now()) && idle;
      if (idle) first.keeper = undefined;
      return idle;
    });
  }

  get size(): number {
    return this.chains.size;
  }

  /** Opening a new owner's pool may prune and forget those of other owners. */
  open(owner: string, key: string, bookmark?: Bookmark): Pool {
    let pool = bookmark?.mark as KeptPool | undefined;
    if (pool?.keeper !== this) pool = this.first(owner, key, bookmark);
    if (this.touched !== undefined && !pool.touched) {
      pool.touched = true;
      this.touched.push(owner);
    }
    while (pool.key !== key) {
      pool.next ??= new KeptPool(key);
      pool = pool.next;
    }
    return pool;
  }

  /** An owner's pools, for saving. The next change touches it anew. */
  collect(owner: string): KeptPool[] {
    const pools: KeptPool[] = [];
    for (let pool = this.chains.get(owner); pool; pool = pool.next) {
      pool.touched = false;
      pools.push(pool);
    }
    return pools;
  }

  delete(owner: string): void {
    const first = this.chains.get(owner);
    if (first) first.keeper = undefined;
    this.chains.delete(owner);
    this.touched?.push(owner);
  }

  clear(): void {
    this.chains.clear();
  }

  private first(owner: string, key: string, bookmark: Bookmark | undefined): KeptPool {
    const first = this.chains.get(owner) ?? this.chains.set(owner, new KeptPool(key));
    first.keeper = this;
    if (bookmark) bookmark.mark = first;
    return first;
  }
}
