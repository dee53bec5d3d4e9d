import { userKey } from '../policy/caller.ts';
import { SweptMap } from '../swept-map.ts';
import type { Book } from './book.ts';
import type { Watcher } from './settings.ts';
import type { Account } from './store.ts';

const TICK_MS = 100;

export interface ShelfOptions {
  readonly now: () => number;
  readonly isIdle: (book: Book) => boolean;
  /** Told of each book whose calls have just been filed. */
  readonly onStamp?: (book: Book) => void;
}

/** The books that this process has at hand. It files their calls by the hour, off the hot path. */
export class Shelf {
  readonly #books: SweptMap<Book>;
  readonly #options: ShelfOptions;
  readonly #listeners = new Set<Watcher>();
  #active: Book[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(options: ShelfOptions) {
    this.#options = options;
    this.#books = new SweptMap((book) => !this.#awaitsStamp(book) && options.isIdle(book));
  }

  get size(): number {
    return this.#books.size;
  }

  get(account: Account): Book | undefined {
    return this.#books.get(userKey(account));
  }

  atHand(user: string): Book | undefined {
    const book = this.#books.get(user);
    return book?.active && book.user === user ? book : undefined;
  }

  add(book: Book): Book {
    return this.#books.set(userKey(book), book);
  }

  delete(account: Account): void {
    this.#books.delete(userKey(account));
  }

  *all(): Generator<Book> {
    for (const [, book] of this.#books.entries()) yield book;
  }

  /** Notes that an agent of this account is calling. */
  visit(book: Book): Book {
    if (!book.active) {
      book.active = true;
      this.#active.push(book);
      this.#timer ??= setTimeout(() => this.#tick(), 10 * TICK_MS).unref();
    }
    return book;
  }

  stampAll(): void {
    for (const book of this.all()) if (this.#awaitsStamp(book)) this.stampOne(book);
  }

  stampOne(book: Book): void {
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
    this.#active = [];
    this.#books.clear();
  }

  /** A call that was in flight when its book was stamped is counted afterwards, so the book must queue again. */
  #awaitsStamp(book: Book): boolean {
    if (!book.active && book.unstamped) this.visit(book);
    return book.active;
  }

  /** A slice at a time, so that many users cause no long pause. */
  #tick(): void {
    for (const book of this.#active.splice(0, Math.max(200, this.#active.length / 100))) {
      book.active = false;
      this.stampOne(book);
    }
    this.#timer = this.#active.length > 0 ? setTimeout(() => this.#tick(), TICK_MS).unref() : undefined;
  }
}
