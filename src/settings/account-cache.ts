import { SweptMap } from '../common/swept-map.ts';
import { userKey } from '../policy/caller.ts';
import type { CachedAccount } from './cached-account.ts';
import { Queue } from './queue.ts';
import type { Watcher } from './settings.ts';
import type { Account } from './store.ts';

/** A slice of books is stamped at a time. The more that wait, the sooner the next, so that all are done in `ROUND_MS`. */
const SLICE = 200;
const ROUND_MS = 10_000;
const [LEAST_TICK_MS, MOST_TICK_MS] = [10, 100];
const FIRST_TICK_MS = 1000;

export interface AccountCacheOptions {
  readonly now: () => number;
  readonly isIdle: (book: CachedAccount) => boolean;
  /** Told of each book whose calls have just been filed. */
  readonly onStamp?: (book: CachedAccount) => void;
}

/** The books that this process has at hand. It files their calls by the hour, off the hot path. */
export class AccountCache {
  /** It grows for as long as agents call, though not with every call. */
  visits = 0;
  readonly #books: SweptMap<CachedAccount>;
  readonly #options: AccountCacheOptions;
  readonly #listeners = new Set<Watcher>();
  #active = new Queue<CachedAccount>();
  #timer: NodeJS.Timeout | undefined;

  constructor(options: AccountCacheOptions) {
    this.#options = options;
    this.#books = new SweptMap((book) => !this.#awaitsStamp(book) && options.isIdle(book));
  }

  get(account: Account): CachedAccount | undefined {
    return this.#books.get(userKey(account));
  }

  atHand(user: string): CachedAccount | undefined {
    const book = this.#books.get(user);
    return book?.active && book.user === user ? book : undefined;
  }

  add(book: CachedAccount): CachedAccount {
    return this.#books.set(book.key, book);
  }

  delete(account: Account): void {
    this.#books.delete(userKey(account));
  }

  *all(): Generator<CachedAccount> {
    for (const [, book] of this.#books.entries()) yield book;
  }

  /** Notes that an agent of this account is calling. */
  visit(book: CachedAccount): CachedAccount {
    if (!book.active) {
      book.active = true;
      this.visits++;
      this.#active.add(book);
      this.#timer ??= setTimeout(() => this.#tick(), FIRST_TICK_MS).unref();
    }
    return book;
  }

  stampAll(): void {
    for (const book of this.all()) if (this.#awaitsStamp(book)) this.stampOne(book);
  }

  stampOne(book: CachedAccount): void {
    book.stamp(this.#options.now());
    this.#options.onStamp?.(book);
  }

  watch(listener: Watcher): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  announce(account: Account | 'all'): void {
    for (const listener of this.#listeners) listener(account);
  }

  clear(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#active = new Queue();
    this.#books.clear();
  }

  /** A call that was in flight when its book was stamped is counted afterwards, so the book must queue again. */
  #awaitsStamp(book: CachedAccount): boolean {
    if (!book.active && book.unstamped) this.visit(book);
    return book.active;
  }

  #tick(): void {
    for (const book of this.#active.take(SLICE)) {
      book.active = false;
      this.stampOne(book);
    }
    const waitMs = Math.max(LEAST_TICK_MS, Math.min(MOST_TICK_MS, (ROUND_MS * SLICE) / this.#active.size));
    this.#timer = this.#active.size > 0 ? setTimeout(() => this.#tick(), waitMs).unref() : undefined;
  }
}
