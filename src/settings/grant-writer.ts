import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { Mutex } from '../common/mutex.ts';
import type { CachedAccount } from './cached-account.ts';
import { Pacer } from './pacer.ts';
import { Queue } from './queue.ts';
import { type SettingsStore, USERS_PER_WRITE } from './store.ts';

/** How often the latest calls of stored grants are written. */
const LAST_CALLS_MS = 10_000;
/** How often new grants are written. Other processes must learn of them soon, or each would allow its own ten a day. */
const NEW_GRANT_MS = 100;
const RETRY_MS = 1000;

type QueueName = NonNullable<CachedAccount['writeQueue']>;

export interface GrantWriterOptions {
  /** Called with each account that has just had a new grant stored. */
  onStored(cached: CachedAccount): void;
  /** See `AccountCache.visits`. */
  visits(): number;
}

/**
 * Writes new grants, and each grant's latest call, to the store, in batches. After a failure they stay cached for the next try.
 */
export class GrantWriter {
  readonly #store: SettingsStore;
  readonly #options: GrantWriterOptions;
  /**
   * Accounts with new grants, and accounts with only later calls. An entry is skipped unless the account's `writeQueue`
   * still names that queue.
   */
  readonly #waiting = { newGrants: new Queue<CachedAccount>(), lastCalls: new Queue<CachedAccount>() };
  readonly #timers: NodeJS.Timeout[];
  readonly #writing = new Mutex();

  constructor(store: SettingsStore, options: GrantWriterOptions) {
    this.#store = store;
    this.#options = options;
    this.#timers = [
      this.#drainEvery(LAST_CALLS_MS, 'lastCalls', new Pacer(options.visits)),
      this.#drainEvery(NEW_GRANT_MS, 'newGrants'),
    ];
  }

  add(cached: CachedAccount): void {
    const queue = cached.hasUnstoredGrants ? 'newGrants' : 'lastCalls';
    if (cached.writeQueue === queue || cached.writeQueue === 'newGrants') return;
    cached.writeQueue = queue;
    this.#waiting[queue].add(cached);
  }

  /** Runs `work` while nothing is being written. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.#writing.run(work);
  }

  record(accounts: readonly CachedAccount[]): Promise<void> {
    return this.exclusively(async () => {
      const due = accounts.flatMap((cached) => {
        cached.writeQueue = undefined;
        const grants = cached.grants.filter((grant) => grant.needsWriting);
        return grants.map((grant) => ({ cached, grant, update: cached.updateOf(grant) }));
      });
      if (due.length === 0) return;
      for (const { grant } of due) grant.hasUnwrittenCall = false;
      try {
        await this.#store.record(due.map(({ update }) => update));
        for (const { cached, grant } of due) {
          if (!grant.stored) this.#options.onStored(cached);
          grant.stored = true;
        }
      } catch (error) {
        for (const { cached, grant } of due) {
          grant.hasUnwrittenCall = true;
          this.add(cached);
        }
        throw error;
      }
    });
  }

  close(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    return this.flush();
  }

  /** Writes all that is waiting, without rests. */
  async flush(): Promise<void> {
    await this.#writing.idle();
    await this.#drain('newGrants');
    await this.#drain('lastCalls');
    await this.#writing.idle();
  }

  #drainEvery(intervalMs: number, queue: QueueName, pacer?: Pacer): NodeJS.Timeout {
    let draining = false;
    return setInterval(async () => {
      if (draining || this.#waiting[queue].size === 0) return;
      draining = true;
      // The poll for changes is what reports a failing store.
      await this.#drain(queue, pacer).catch(() => sleep(RETRY_MS, undefined, { ref: false }));
      draining = false;
    }, intervalMs).unref();
  }

  async #drain(queue: QueueName, pacer?: Pacer): Promise<void> {
    const accounts = this.#waiting[queue];
    // Accounts that are queued during this drain wait for the next drain.
    for (let left = accounts.size; left > 0 && accounts.size > 0; left -= USERS_PER_WRITE) {
      const batch = [...new Set(accounts.take(USERS_PER_WRITE))].filter(({ writeQueue }) => writeQueue === queue);
      if (pacer) await pacer.run(() => this.record(batch));
      else await this.record(batch).then(() => setImmediate());
    }
  }
}
