import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { type Book, sumByHour } from './book.ts';
import type { SettingsStore } from './store.ts';

const EVERY_MS = 10_000;
/** Other processes must soon know of a new grant, or each would allow its own ten a day. */
const NEW_GRANT_MS = 100;
/** History can wait. While the process is busy, each write of it is followed by a rest so many times as long. */
const REST = 30;
const MOST_REST_MS = 1000;
const RETRY_MS = 1000;
const BOOKS_A_WRITE = 50;

/** Writes what agents have done to the store, in batches. What cannot be written stays in its book for the next try. */
export class Recorder {
  readonly #store: SettingsStore;
  readonly #onStored: (book: Book) => void;
  readonly #waiting = new Set<Book>();
  readonly #withNewGrants = new Set<Book>();
  readonly #timers: NodeJS.Timeout[];
  #queue: Promise<unknown> = Promise.resolve();

  /** `onStored` is told of each book that has just had a new grant stored. */
  constructor(store: SettingsStore, onStored: (book: Book) => void) {
    this.#store = store;
    this.#onStored = onStored;
    this.#timers = [
      this.#drainEvery(EVERY_MS, this.#waiting, REST),
      this.#drainEvery(NEW_GRANT_MS, this.#withNewGrants, 0),
    ];
  }

  add(book: Book): void {
    (book.grants.every((grant) => grant.stored) ? this.#waiting : this.#withNewGrants).add(book);
  }

  has(book: Book): boolean {
    return this.#waiting.has(book) || this.#withNewGrants.has(book);
  }

  /** Runs `work` while nothing is being written. */
  between<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  record(books: readonly Book[]): Promise<void> {
    return this.between(async () => {
      const due = books.flatMap((book) => {
        this.#waiting.delete(book);
        this.#withNewGrants.delete(book);
        const grants = book.grants.filter((grant) => grant.calls.length > 0 || !grant.stored);
        return grants.map((grant) => ({ book, grant, report: book.reportOf(grant) }));
      });
      if (due.length === 0) return;
      for (const { grant } of due) grant.calls = [];
      try {
        await this.#store.record(due.map(({ report }) => report));
        for (const { book, grant } of due) {
          if (!grant.stored) this.#onStored(book);
          grant.stored = true;
        }
      } catch (error) {
        for (const { book, grant, report } of due) {
          grant.calls = sumByHour(report.calls, grant.calls);
          this.add(book);
        }
        throw error;
      }
    });
  }

  async close(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    await this.#queue;
    await this.#drain(this.#withNewGrants);
    await this.#drain(this.#waiting);
  }

  #drainEvery(intervalMs: number, books: Set<Book>, rest: number): NodeJS.Timeout {
    let draining = false;
    return setInterval(async () => {
      if (draining || books.size === 0) return;
      draining = true;
      // The poll for changes is what reports a failing store.
      await this.#drain(books, rest).catch(() => sleep(RETRY_MS, undefined, { ref: false }));
      draining = false;
    }, intervalMs).unref();
  }

  async #drain(books: Set<Book>, rest = 0): Promise<void> {
    // Those that come during the drain wait for the next.
    const queue = books.values();
    for (let left = books.size; left > 0 && books.size > 0; left -= BOOKS_A_WRITE) {
      const some: Book[] = [];
      // Leaving the loop does not close a set's iterator, so the next round goes on from here.
      for (const book of queue) if (some.push(book) === BOOKS_A_WRITE) break;
      if (some.length === 0) return;
      const start = performance.now();
      await this.record(some);
      const tookMs = performance.now() - start;
      if (rest === 0) await nextTurn();
      else if (await isBusy()) await sleep(Math.min(MOST_REST_MS, rest * tookMs), undefined, { ref: false });
    }
  }
}

/** Whether other work takes up most of the next moment. */
async function isBusy(): Promise<boolean> {
  const before = performance.eventLoopUtilization();
  await sleep(3, undefined, { ref: false });
  return performance.eventLoopUtilization(before).utilization > 0.5;
}
