import { setImmediate } from 'node:timers/promises';
import { Mutex } from '../../common/mutex.ts';
import { type User, userKey } from '../../policy/caller.ts';
import { coversKey, type Erasure } from '../../policy/erasure.ts';
import { READ_MS, unavailable, WRITE_MS, within } from '../deadline.ts';
import { Pacer } from '../pacer.ts';
import type { RankedRow, Ranking, Selection, Timeline, UseReader, UseStore } from './store.ts';
import { type Subtotal, type SubtotalKey, SubtotalTable } from './subtotal.ts';

/** How often a round of writes begins. */
const ROUND_MS = 3000;
/** Each round begins with so many of the busiest accounts, so that a runaway shows at once even behind a backlog. */
const BUSIEST = 20;
/** A report first writes up to so many batches, which in most processes is all that is waiting. */
const BATCHES_BEFORE_READING = 5;
/** The most subtotals that wait to be written. From 80% of this, writes take no rests. */
const CAPACITY = 500_000;

export interface Batch {
  /** Rises with each of a process's batches. */
  readonly serial: number;
  readonly subtotals: readonly Subtotal[];
}

export interface UseDatabase extends UseReader {
  readonly reportDays: number;
  /** The most subtotals in a batch. */
  readonly batchSize: number;
  /**
   * Adds all of a batch or none, and nothing if it has been added before. Subtotals are dropped if their account is
   * under an erasure that `SettingsStore.changed` has yet to give.
   */
  add(batch: Batch): Promise<void>;
}

export interface BufferedUseOptions {
  /** See `AccountCache.visits`. */
  visits(): number;
  isFailing(): boolean;
  readonly capacity?: number;
}

/** Use in a database. Calls add to subtotals in memory, which a timer writes in batches. */
export class BufferedUse implements UseStore {
  readonly reportDays: number;
  readonly #database: UseDatabase;
  readonly #isFailing: () => boolean;
  readonly #capacity: number;
  readonly #waiting: SubtotalTable;
  readonly #pacer: Pacer;
  readonly #writing = new Mutex();
  readonly #timer = setInterval(() => this.#startRound(), ROUND_MS).unref();
  /** A batch whose write failed may have been stored all the same, so it is sent again as it was, before any other. */
  #unconfirmed: Batch | undefined;
  #serial = 0;
  #lookups = 0;
  #isDraining = false;
  #isRoundNew = false;
  #isClosed = false;

  constructor(database: UseDatabase, { visits, isFailing, capacity = CAPACITY }: BufferedUseOptions) {
    this.reportDays = database.reportDays;
    this.#database = database;
    this.#isFailing = isFailing;
    this.#capacity = capacity;
    this.#waiting = new SubtotalTable(capacity);
    this.#pacer = new Pacer(() => visits() + this.#lookups);
  }

  subtotalOf(key: SubtotalKey): Subtotal {
    this.#lookups = (this.#lookups + 1) | 0;
    return this.#waiting.open(key);
  }

  flush(): Promise<void> {
    return this.#writeBatches(this.#batchesWaiting);
  }

  rank(ranking: Ranking): Promise<RankedRow[]> {
    return this.#read(() => this.#database.rank(ranking));
  }

  timeline(selection: Selection): Promise<Timeline> {
    return this.#read(() => this.#database.timeline(selection));
  }

  history(account: User, firstHour: number, lastHour: number): Promise<Map<string, Timeline>> {
    const read = (): Promise<Map<string, Timeline>> =>
      within(READ_MS, 'read', this.#database.history(account, firstHour, lastHour));
    return this.#read(read, [userKey(account)]);
  }

  /** Runs `work` while nothing is being written. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.#writing.run(work);
  }

  erase(erasure: Erasure): void {
    this.#waiting.erase(erasure);
    const batch = this.#unconfirmed;
    if (batch)
      this.#unconfirmed = { ...batch, subtotals: batch.subtotals.filter((t) => !coversKey(erasure, t.account)) };
  }

  close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#timer);
    return this.flush();
  }

  get #batchesWaiting(): number {
    return Math.ceil(this.#waiting.size / this.#database.batchSize) + (this.#unconfirmed ? 1 : 0);
  }

  async #read<T>(read: () => Promise<T>, accounts?: readonly string[]): Promise<T> {
    // Reads that wait for a silent store would pile up behind the mutex.
    if (this.#isFailing()) throw unavailable('read');
    const writing = this.#writeBatches(Math.min(BATCHES_BEFORE_READING, this.#batchesWaiting), accounts);
    // Reads still work while writes are held up, as they are by SQLite's vacuum or by another process's lock.
    await within(READ_MS, 'saved', writing).catch(() => {});
    return read().catch((cause) => Promise.reject(unavailable('read', cause)));
  }

  async #writeBatches(count: number, accounts?: readonly string[]): Promise<void> {
    for (let i = 0; i < count; i++) {
      if (i > 0) await setImmediate();
      await within(WRITE_MS, 'saved', this.#writeBatch(accounts));
    }
  }

  #startRound(): void {
    this.#isRoundNew = true;
    if (this.#isDraining) return;
    this.#isDraining = true;
    // The poll for changes is what reports a failing store. The next round tries again.
    void this.#drain()
      .catch(() => {})
      .finally(() => {
        this.#isDraining = false;
      });
  }

  /** Subtotals that are opened during a round wait for the next. */
  async #drain(): Promise<void> {
    for (let left = 0; !this.#isClosed && (this.#isRoundNew || left > 0); left--) {
      let accounts: string[] | undefined;
      if (this.#isRoundNew) {
        this.#isRoundNew = false;
        left = this.#batchesWaiting;
        if (left === 0) return;
        if (left > 1) [accounts, left] = [this.#waiting.busiest(BUSIEST), left + 1];
      }
      if (this.#waiting.size < 0.8 * this.#capacity) await this.#pacer.run(() => this.#writeBatch(accounts));
      else await this.#writeBatch(accounts).then(() => setImmediate());
    }
  }

  #writeBatch(accounts: readonly string[] | undefined): Promise<void> {
    return this.#writing.run(async () => {
      this.#unconfirmed ??= {
        serial: ++this.#serial,
        subtotals: this.#waiting.take(this.#database.batchSize, accounts),
      };
      if (this.#unconfirmed.subtotals.length > 0) await this.#database.add(this.#unconfirmed);
      this.#unconfirmed = undefined;
    });
  }
}
