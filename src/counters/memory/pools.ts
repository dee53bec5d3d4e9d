import { SweptMap } from '../../common/swept-map.ts';
import { Pool } from '../../model/pool.ts';
import type { Bookmark } from '../counters.ts';

/** An owner's pools are a chain, one for each counter key. Most owners have one, and then a list would double the cost. */
export class KeptPool extends Pool {
  readonly key: string;
  /** Set on the first of a chain for as long as it is kept, so that a stale bookmark is never believed. */
  keeper: Pools | undefined = undefined;
  /** The first of a chain has it for them all. */
  state: 'saved' | 'unsaved' | 'deleted' = 'saved';
  next: KeptPool | undefined = undefined;
  readonly owner: string;

  constructor(owner: string, key: string) {
    super();
    this.key = key;
    this.owner = owner;
  }
}

/** Pools by owner and counter key. An owner is forgotten once all that it holds has expired. */
export class Pools {
  /** If it is set, the first of each chain that has been opened since it was saved. */
  unsaved: KeptPool[] | undefined = undefined;
  savesFail = false;
  private readonly chains: SweptMap<KeptPool>;

  constructor(now: () => number) {
    this.chains = new SweptMap((first) => {
      let idle = true;
      for (let pool: KeptPool | undefined = first; pool; pool = pool.next) idle = pool.prune(now()) && idle;
      // A refund may have emptied it, which must be saved too. But an outage must not keep every owner that it sees.
      if (!idle || (first.state === 'unsaved' && !this.savesFail)) return false;
      drop(first);
      return true;
    });
  }

  get size(): number {
    return this.chains.size;
  }

  *owners(): Generator<string> {
    for (const [owner] of this.chains.entries()) yield owner;
  }

  /** For reading only. */
  find(owner: string, key: string): Pool | undefined {
    let pool = this.chains.get(owner);
    while (pool !== undefined && pool.key !== key) pool = pool.next;
    return pool;
  }

  /** Opening a new owner's pool may prune and forget those of other owners. */
  open(owner: string, key: string, bookmark?: Bookmark): Pool {
    let pool = bookmark?.found as KeptPool | undefined;
    if (pool?.keeper !== this) pool = this.first(owner, key, bookmark);
    if (this.unsaved !== undefined) this.note(pool);
    while (pool.key !== key) {
      pool.next ??= new KeptPool(owner, key);
      pool = pool.next;
    }
    return pool;
  }

  /** Has an owner saved again, if it has any pools. */
  touch(owner: string): void {
    const first = this.chains.get(owner);
    if (first) this.note(first);
  }

  /** Each counts as saved from when it is given. Those that are not asked for stay unsaved. */
  *takeUnsaved(): Generator<KeptPool> {
    let due = this.unsaved?.splice(0) ?? [];
    if (due.length > 2 * this.size) due = due.filter(({ state }) => state !== 'deleted');
    let taken = 0;
    try {
      for (const first of due) {
        taken++;
        if (first.state === 'deleted') continue;
        first.state = 'saved';
        yield first;
      }
    } finally {
      this.unsaved &&= due.slice(taken).concat(this.unsaved);
    }
  }

  delete(owner: string): void {
    const first = this.chains.get(owner);
    if (first) drop(first);
    this.chains.delete(owner);
  }

  clear(): void {
    this.chains.clear();
  }

  private note(first: KeptPool): void {
    if (first.state !== 'saved') return;
    first.state = 'unsaved';
    this.unsaved?.push(first);
  }

  private first(owner: string, key: string, bookmark: Bookmark | undefined): KeptPool {
    const first = this.chains.get(owner) ?? this.chains.set(owner, new KeptPool(owner, key));
    first.keeper = this;
    if (bookmark) bookmark.found = first;
    return first;
  }
}

function drop(first: KeptPool): void {
  first.keeper = undefined;
  first.state = 'deleted';
}
