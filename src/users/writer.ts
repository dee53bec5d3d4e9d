import { performance } from 'node:perf_hooks';
import { beforeExit } from '../common/before-exit.ts';
import { QuotaError } from '../common/errors.ts';
import { Mutex } from '../common/mutex.ts';
import { nextTurn, Timer } from '../common/time.ts';
import type { Erasure } from '../policy/erasure.ts';
import { formatAmount } from '../policy/money.ts';
import { WRITE_MS, within } from '../settings/deadline.ts';
import type { StoredEvent } from '../settings/events/store.ts';
import { addTo, type Measures, useOf } from '../settings/reports/use.ts';
import { type Batch, batchWithout } from '../settings/store.ts';

/** Other processes must learn of a new grant soon, or each would allow its own ten a day. */
const SOON_MS = 100;
const LATER_MS = 3000;
const RETRY_MS = 1000;
/** While the process is busy, a write that can wait and took 2 ms is followed by a rest of 60 ms, but a second at most. */
const REST_FACTOR = 30;
const MAX_REST_MS = 1000;
/** A process that waits for Redis half of the time can be at its limit. */
const BUSY_UTILIZATION = 0.5;

/** Something that calls change, such as a user's record. */
export interface Unwritten {
  /** Whether it waits in the writer already. Only the writer sets this. */
  isQueued: boolean;
  /** One that has been dropped since, as by an erasure, is not written. */
  readonly isDropped?: boolean;
  /** Moves all that has changed into the batch. */
  takeChanges(batch: Batch, now: number): void;
  /** Told once that batch is stored, with those of its events that were no duplicates. */
  onWritten?(events: readonly StoredEvent[]): void;
}

/** Items in order of arrival, and the timer that writes them. An item may be in it twice, which does no harm. */
class Queue {
  readonly delayMs: number;
  readonly timer = new Timer();
  isRunning = false;
  /** Whether an urgent item has come since the last write began. */
  isUrgent = false;
  /** Two stacks, so that taking from the front costs the same at any length. The next item is last in `#front`. */
  #front: Unwritten[] = [];
  #back: Unwritten[] = [];
  /** When each stack got the oldest of its items. */
  #frontSince = 0;
  #backSince = 0;
  readonly #now: () => number;

  constructor(delayMs: number, now: () => number) {
    this.delayMs = delayMs;
    this.#now = now;
  }

  /** No item has waited since before this time. */
  get since(): number {
    return Math.min(
      this.#front.length > 0 ? this.#frontSince : Infinity,
      this.#back.length > 0 ? this.#backSince : Infinity,
    );
  }

  get size(): number {
    return this.#front.length + this.#back.length;
  }

  push(item: Unwritten, goesFirst = false): void {
    if (goesFirst && this.#front.push(item) === 1) this.#frontSince = this.#now();
    if (!goesFirst && this.#back.push(item) === 1) this.#backSince = this.#now();
  }

  take(): Unwritten | undefined {
    if (this.#front.length === 0)
      [this.#front, this.#frontSince, this.#back] = [this.#back.reverse(), this.#backSince, []];
    return this.#front.pop();
  }
}

/**
 * The one writer of what calls change: grants, use, peaks, events and loops. Each batch is one transaction. A backlog
 * costs no memory, since what waits is counted in its record, and only makes reports late.
 *
 * Each batch says since when this process may have use that is not written, so that reports know what they lack, even
 * after a crash. The first call after a quiet time is written at once to say so, and an empty batch ends the busy time.
 */
export class Writer {
  readonly #write: (batch: Batch) => Promise<readonly StoredEvent[]>;
  readonly #batchSize: number;
  readonly #now: () => number;
  readonly #soon: Queue;
  readonly #later: Queue;
  readonly #writing = new Mutex();
  /** A batch whose write failed may have been stored all the same, so it is sent again as it was, before any other. */
  #unconfirmed: { batch: Batch; readonly items: readonly Unwritten[]; readonly since: number } | undefined;
  /** Whether the last write that ended has failed. Urgent items then wait for the retry too. */
  #hasFailed = false;
  #serial = 0;
  /** Whether the last batch told the store that more is to come. */
  #isBusy = false;
  /** The flush that has not begun yet, which all who ask meanwhile share. */
  #nextFlush: Promise<void> | undefined;
  readonly #flushing = new Mutex();
  #cancelExitSave: (() => void) | undefined;
  #isClosed = false;

  constructor(write: (batch: Batch) => Promise<readonly StoredEvent[]>, batchSize: number, now: () => number) {
    this.#write = write;
    this.#batchSize = batchSize;
    this.#now = now;
    this.#soon = new Queue(SOON_MS, now);
    this.#later = new Queue(LATER_MS, now);
  }

  /** How far the store is behind: nothing that is unwritten has waited longer. 0 if all is written. */
  get backlogMs(): number {
    const since = Math.min(this.#soon.since, this.#later.since, this.#unconfirmed?.since ?? Infinity);
    return Math.max(0, this.#now() - since);
  }

  /** Has the item written within seconds, unless there is a backlog. */
  add(item: Unwritten): void {
    if (item.isQueued) return;
    item.isQueued = true;
    this.#later.push(item);
    this.#schedule(this.#later, this.#isBusy ? LATER_MS : SOON_MS);
  }

  /** Puts the item ahead of any backlog, so that a runaway shows in reports at once. */
  addFirst(item: Unwritten): void {
    this.add(item);
    this.#later.push(item, true);
  }

  /**
   * Has the item written within a moment, however busy the process is. `isUrgent` begins the write now, or right after
   * the write that is under way.
   */
  addSoon(item: Unwritten, isUrgent = false): void {
    item.isQueued = true;
    this.#soon.push(item);
    this.#schedule(this.#soon, SOON_MS);
    this.#soon.isUrgent ||= isUrgent;
    const isDue = isUrgent || this.#soon.size >= this.#batchSize;
    if (isDue && !this.#soon.isRunning && !this.#hasFailed) void this.#run(this.#soon);
  }

  /** Writes these items now, ahead of all others. */
  writeNow(items: readonly Unwritten[]): Promise<void> {
    const queue = new Queue(0, this.#now);
    for (const item of items) queue.push(item);
    return this.#writeAll([queue], Infinity);
  }

  /** Writes all that waits now, without rests. It rejects at the first write that fails. */
  flush(): Promise<void> {
    this.#nextFlush ??= this.#flushing.run(() => {
      this.#nextFlush = undefined;
      return this.writeSome(Infinity);
    });
    return this.#nextFlush;
  }

  /** Like `flush`, but it stops after so many batches. */
  writeSome(batches: number): Promise<void> {
    return this.#writeAll([this.#soon, this.#later], batches);
  }

  /** Runs `work` while nothing is being written. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.#writing.run(work);
  }

  /** Takes the erased users out of all that waits. `items` are theirs, and are about to be dropped. */
  erase(erasure: Erasure, items: readonly Unwritten[]): void {
    if (this.#unconfirmed) this.#unconfirmed.batch = batchWithout(this.#unconfirmed.batch, erasure);
    const taken = emptyBatch(0);
    for (const item of items) item.takeChanges(taken, this.#now());
    const { use } = batchWithout(taken, erasure);
    if (use.length > 0) this.add({ isQueued: false, takeChanges: (batch) => batch.use.push(...use) });
  }

  /** Rejects if any use could not be written, and says how much. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#cancelExitSave?.();
    for (const { timer } of [this.#soon, this.#later]) timer.clear();
    await this.flush().catch((cause: Error) => {
      const rest = this.#takeBatch([this.#soon, this.#later], Infinity).batch;
      const lost = describe([...(this.#unconfirmed?.batch.use ?? []), ...rest.use]);
      if (lost) throw new QuotaError('settings-unavailable', `reports have lost ${lost}: ${cause.message}`, { cause });
    });
  }

  #schedule(queue: Queue, delayMs: number): void {
    if (queue.timer.isSet || queue.isRunning || this.#isClosed) return;
    const before = performance.eventLoopUtilization();
    const run = (): Promise<void> => this.#run(queue, performance.eventLoopUtilization(before).utilization);
    queue.timer.set(delayMs, run);
    this.#cancelExitSave ??= beforeExit(() => this.flush());
  }

  /** Writes one batch, and sets the time of the next. `utilization` is the event loop's since the last. */
  async #run(queue: Queue, utilization = 0): Promise<void> {
    queue.timer.clear();
    queue.isRunning = true;
    queue.isUrgent = false;
    const start = performance.now();
    // The poll for changes is what reports a failing store.
    await this.#writeBatch([queue], true).catch(() => {});
    const tookMs = performance.now() - start;
    queue.isRunning = false;

    const mustRest = queue === this.#later && utilization > BUSY_UTILIZATION;
    if (queue.isUrgent && queue.size > 0 && !this.#hasFailed && !this.#isClosed) void this.#run(queue);
    else if (this.#unconfirmed !== undefined) this.#schedule(queue, RETRY_MS);
    else if (queue.size >= this.#batchSize)
      this.#schedule(queue, mustRest ? Math.min(MAX_REST_MS, REST_FACTOR * tookMs) : 0);
    else if (queue.size > 0) this.#schedule(queue, this.#isBusy ? queue.delayMs : SOON_MS);
    else if (this.#isBusy) this.#schedule(this.#later, LATER_MS);
    else if (this.#soon.size + this.#later.size === 0) {
      // Quotas that are dropped without `close` can then be garbage-collected.
      this.#cancelExitSave?.();
      this.#cancelExitSave = undefined;
    }
  }

  /** Items that are queued meanwhile may be left for later. Each batch has its own deadline. */
  async #writeAll(queues: readonly Queue[], batches: number): Promise<void> {
    const waiting = (): number => queues.reduce((sum, { size }) => sum + size, 0);
    // The first batch also waits for a write that is under way.
    for (let left = waiting(), written = 1; ; written++) {
      left -= await within(WRITE_MS, 'saved', this.#writeBatch(queues));
      if (left <= 0 || waiting() === 0 || written >= batches) return;
      // SQLite writes on the event loop, so calls get a turn between batches.
      await nextTurn();
    }
  }

  /** Gives how many items it took from the queues. If `expectsMore`, use in this batch is a sign that calls go on. */
  #writeBatch(queues: readonly Queue[], expectsMore = false): Promise<number> {
    return this.#writing.run(async () => {
      await this.#send();
      const waitingSince = Math.min(this.#soon.since, this.#later.since);
      const next = this.#takeBatch(queues, this.#batchSize);
      const { batch } = next;
      const goesOn = expectsMore && batch.use.length > 0;
      const since = Math.min(this.#soon.since, this.#later.since, goesOn ? this.#now() : Infinity);
      const isBusy = since < Infinity;
      if (isBusy) batch.unwrittenSince = since;
      if (sizeOf(batch) > 0 || isBusy !== this.#isBusy) this.#unconfirmed = { ...next, since: waitingSince };
      if (this.#isBusy && !isBusy) {
        // The store now expects nothing more, so the next call must not wait for a timer that was set in the busy time.
        this.#later.timer.clear();
        this.#schedule(this.#later, SOON_MS);
      }
      this.#isBusy = isBusy;
      await this.#send();
      return next.taken;
    });
  }

  async #send(): Promise<void> {
    if (this.#unconfirmed === undefined) return;
    const { batch, items } = this.#unconfirmed;
    const events = await this.#write(batch).catch((error) => {
      this.#hasFailed = true;
      throw error;
    });
    this.#hasFailed = false;
    this.#unconfirmed = undefined;
    for (const item of items) item.onWritten?.(events);
  }

  #takeBatch(queues: readonly Queue[], size: number): { batch: Batch; items: Unwritten[]; taken: number } {
    const batch = emptyBatch(++this.#serial);
    const items: Unwritten[] = [];
    const now = this.#now();
    let taken = 0;
    for (const queue of queues) {
      for (; queue.size > 0 && sizeOf(batch) < size; taken++) {
        const item = queue.take() as Unwritten;
        if (!item.isQueued || item.isDropped) continue;
        item.isQueued = false;
        item.takeChanges(batch, now);
        items.push(item);
      }
    }
    return { batch, items, taken };
  }
}

function emptyBatch(serial: number): Batch {
  return { serial, calls: [], newGrants: [], plans: [], use: [], peaks: [], events: [], retries: [] };
}

/** About how many callers a batch has. */
function sizeOf({ calls, newGrants, use, peaks, events, retries }: Batch): number {
  return Math.max(calls.length + newGrants.length, use.length, peaks.length) + events.length + retries.length;
}

/** Such as `3 allowed and 0 refused calls, with $100 and 500 tokens`. It is empty if there is no use. */
function describe(rows: Batch['use']): string {
  if (rows.length === 0) return '';
  const sums: Measures = new Map();
  for (const { amounts } of rows) for (const [measure, amount] of amounts) addTo(sums, measure, amount);
  const { allowed, refused, units } = useOf(sums);
  const costs = Object.entries(units).flatMap(([unit, amount]) =>
    unit === 'requests' ? [] : formatAmount(amount, unit),
  );
  return `${allowed} allowed and ${refused} refused calls${costs.length > 0 ? `, with ${costs.join(' and ')}` : ''}`;
}
