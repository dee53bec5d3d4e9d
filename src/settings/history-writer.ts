import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from '../common/mutex.ts';
import { type CachedAccount, NO_CALLS, sumByHour } from './cached-account.ts';
import { Queue } from './queue.ts';
import type { SettingsStore } from './store.ts';

const EVERY_MS = 10_000;
/** Other processes must soon know of a new grant, or each would allow its own ten a day. */
const NEW_GRANT_MS = 100;
/** History can wait. While the process is busy, each write of it is followed by a rest so many times as long. */
const REST = 30;
/** Up to this utilization a process is not busy. One that waits for Redis may be at its limit from twice that. */
const QUIET = 0.25;
const MOST_REST_MS = 1000;
const RETRY_MS = 1000;
const BOOKS_A_WRITE = 50;

type When = NonNullable<CachedAccount['recording']>;

export interface HistoryWriterOptions {
  /** Told of each book that has just had a new grant stored. */
  onStored(book: CachedAccount): void;
  /** See `AccountCache.visits`. */
  visits(): number;
}

/** Writes what agents have done to the store, in batches. What cannot be written stays in its book for the next try. */
export class HistoryWriter {
  readonly #store: SettingsStore;
  readonly #options: HistoryWriterOptions;
  /** Books with new grants, and the others. A book's `recording` says whether its place in one still counts. */
  readonly #waiting = { soon: new Queue<CachedAccount>(), later: new Queue<CachedAccount>() };
  readonly #timers: NodeJS.Timeout[];
  /** The part of recent moments that other work took up. */
  #utilization = 0;
  #visits = 0;
  readonly #writing = new Mutex();

  constructor(store: SettingsStore, options: HistoryWriterOptions) {
    this.#store = store;
    this.#options = options;
    this.#timers = [this.#drainEvery(EVERY_MS, 'later', REST), this.#drainEvery(NEW_GRANT_MS, 'soon', 0)];
  }

  add(book: CachedAccount): void {
    const when = book.grants.every((grant) => grant.stored) ? 'later' : 'soon';
    if (book.recording === when || book.recording === 'soon') return;
    book.recording = when;
    this.#waiting[when].add(book);
  }

  /** Runs `work` while nothing is being written. */
  between<T>(work: () => Promise<T>): Promise<T> {
    return this.#writing.run(work);
  }

  record(books: readonly CachedAccount[]): Promise<void> {
    return this.between(async () => {
      const due = books.flatMap((book) => {
        book.recording = undefined;
        const grants = book.grants.filter((grant) => grant.calls.length > 0 || !grant.stored);
        return grants.map((grant) => ({ book, grant, report: book.reportOf(grant) }));
      });
      if (due.length === 0) return;
      for (const { grant } of due) grant.calls = NO_CALLS;
      try {
        await this.#store.record(due.map(({ report }) => report));
        for (const { book, grant } of due) {
          if (!grant.stored) this.#options.onStored(book);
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
    await this.#writing.idle();
    await this.#drain('soon');
    await this.#drain('later');
    await this.#writing.idle();
  }

  #drainEvery(intervalMs: number, when: When, rest: number): NodeJS.Timeout {
    let draining = false;
    return setInterval(async () => {
      if (draining || this.#waiting[when].size === 0) return;
      draining = true;
      // The poll for changes is what reports a failing store.
      await this.#drain(when, rest).catch(() => sleep(RETRY_MS, undefined, { ref: false }));
      draining = false;
    }, intervalMs).unref();
  }

  async #drain(when: When, rest = 0): Promise<void> {
    const books = this.#waiting[when];
    // Those that come during the drain wait for the next.
    for (let left = books.size; left > 0 && books.size > 0; left -= BOOKS_A_WRITE) {
      const some = [...new Set(books.take(BOOKS_A_WRITE))].filter(({ recording }) => recording === when);
      const start = performance.now();
      await this.record(some);
      const tookMs = performance.now() - start;
      if (rest === 0) await nextTurn();
      else await sleep(Math.min(MOST_REST_MS, rest * tookMs * (await this.#busyness())), undefined, { ref: false });
    }
  }

  /** From 0 to 1. With no agent calling it is 0, since the timers that a write has kept waiting look like load. */
  async #busyness(): Promise<number> {
    const before = performance.eventLoopUtilization();
    await sleep(3, undefined, { ref: false });
    this.#utilization += (performance.eventLoopUtilization(before).utilization - this.#utilization) / 4;
    const seen = this.#visits;
    this.#visits = this.#options.visits();
    return seen === this.#visits ? 0 : Math.min(1, Math.max(0, this.#utilization / QUIET - 1));
  }
}
