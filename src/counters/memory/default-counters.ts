import { setTimeout as sleep } from 'node:timers/promises';
import type { Checkpoints } from '../../common/checkpoints.ts';
import { QuotaError } from '../../common/errors.ts';
import { Mutex } from '../../common/mutex.ts';
import type { Update } from '../../model/update.ts';
import type { User } from '../../policy/caller.ts';
import { type Erasure, erasureOf } from '../../policy/erasure.ts';
import {
  type Call,
  type Counters,
  NOTICE_DELAY_MS,
  type OnCounted,
  type OwnerView,
  type ReadOptions,
  type ReadResult,
  type StateOwner,
  type StoreVerdict,
  type Table,
  type UserHandle,
  unavailableVerdict,
} from '../counters.ts';
import { embeddedCounters } from './embedded-counters.ts';
import { MemoryCounters, viewOf } from './memory-counters.ts';
import { Saver } from './saver.ts';

/** How many times `forget` looks whether the process that has the counters has erased the user. */
const ERASURE_CHECKS = 15;

/** A database's lock tells processes apart, but not two `createQuotas` that were given the same settings. */
const inUse = new WeakSet<Checkpoints>();

/** The counters of a `createQuotas` that names none: saved if the settings are in SQL, and else in memory alone. */
export function defaultCounters(checkpoints: Checkpoints | undefined, now: () => number): Counters {
  return checkpoints ? new OnDemandCounters(checkpoints, now) : new MemoryCounters(now);
}

/**
 * Embedded counters that are opened by the first charge. Until then this process leaves them to any other, and reads
 * what that one has saved. If they cannot be opened, the next charge tries again.
 */
class OnDemandCounters implements Counters {
  readonly shared = false;
  readonly #checkpoints: Checkpoints;
  readonly #now: () => number;
  /** Held while the lock on the checkpoints is being taken, borrowed or given up. */
  readonly #locking = new Mutex();
  #counters: Counters | undefined;
  #opening: Promise<Counters> | undefined;

  constructor(checkpoints: Checkpoints, now: () => number) {
    this.#checkpoints = checkpoints;
    this.#now = now;
  }

  async ready(): Promise<void> {}

  now(): number {
    return Math.floor(this.#now());
  }

  open(user: string): UserHandle {
    return this.#counters?.open(user) ?? { isDropped: true };
  }

  judge(call: Call): StoreVerdict | Promise<StoreVerdict> {
    return this.#counters?.judge(call) ?? this.#openAndJudge(call);
  }

  /** An update follows a charge or a read with `beforeWrite`, so the counters are open unless another process has taken them over. */
  update(table: Table, owner: string, update: Update, onCounted?: OnCounted): boolean | Promise<boolean> {
    return this.#counters?.update(table, owner, update, onCounted) ?? false;
  }

  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    return (await this.#open()).claimNonce(signer, nonce, lifeMs);
  }

  /** Reads the counters if this process has them, and otherwise what is saved of these owners. */
  async read(owners: readonly StateOwner[], { beforeWrite }: ReadOptions = {}): Promise<ReadResult> {
    if (beforeWrite) {
      const opened = await this.#openIfReadable();
      return opened instanceof QuotaError ? { views: owners.map(() => viewOf()), outage: opened } : opened.read(owners);
    }
    await this.#locking.idle();
    if (this.#counters) return this.#counters.read(owners);
    return this.#withSaved(async (saver, counters) => {
      await saver.recall(owners);
      return counters.read(owners);
    });
  }

  peek(table: Table, owner: string): OwnerView {
    return this.#counters?.peek(table, owner) ?? viewOf();
  }

  async erase(user: User, announce: () => Promise<boolean>): Promise<void> {
    await this.onErasedElsewhere(erasureOf(user));
    await announce();
    await this.#finishErasing(user);
  }

  async onErasedElsewhere(erasure: Erasure): Promise<void> {
    await this.#locking.idle();
    await this.#counters?.onErasedElsewhere(erasure);
  }

  /**
   * Erases what is saved, or waits until another process that has the counters has done so. A first charge may have
   * opened them here since `forget`, and read the user's use.
   */
  async #finishErasing(user: User): Promise<void> {
    const erasure = erasureOf(user);
    await this.#withSaved(async (saver) => {
      const isErased = await saver.watchErasure(erasure);
      for (let checks = 0; checks < ERASURE_CHECKS; checks++) {
        // The lock is tried first each time: its holder may have saved and ended before it read of the erasure.
        if (await this.#locking.run(() => this.#eraseIfFree(user, saver))) return;
        if (checks > 0 && (await isErased())) return;
        await sleep(NOTICE_DELAY_MS);
      }
      throw new QuotaError(
        'counters-unavailable',
        'use could not be erased: the process that has the counters does not respond; stop it, and try again',
      );
    });
  }

  async flush(): Promise<void> {
    await this.#counters?.flush?.();
  }

  async close(): Promise<void> {
    await this.#locking.idle();
    await this.#counters?.close();
  }

  async #eraseIfFree(user: User, saver: Saver): Promise<boolean> {
    if (this.#counters) return this.#counters.onErasedElsewhere(erasureOf(user)).then(() => true);
    try {
      await this.#claim();
    } catch (error) {
      if (isLockedElsewhere(error)) return false;
      throw error;
    }
    await saver.erase(erasureOf(user)).finally(() => this.#release());
    return true;
  }

  /** While saved use cannot be read, calls are refused, since a budget may be spent. */
  async #openAndJudge(call: Call): Promise<StoreVerdict> {
    const opened = await this.#openIfReadable();
    return opened instanceof QuotaError ? unavailableVerdict(this.now()) : opened.judge(call);
  }

  async #openIfReadable(): Promise<Counters | QuotaError> {
    try {
      return await this.#open();
    } catch (error) {
      if (error instanceof QuotaError && error.code === 'settings-unavailable') return error;
      throw error;
    }
  }

  #open(): Promise<Counters> {
    this.#opening ??= this.#locking
      .run(async () => {
        await this.#claim();
        const settings = { checkpoints: this.#checkpoints };
        const counters = embeddedCounters({ settings, now: this.#now, onError: (error) => this.#onSaveError(error) });
        await counters.ready().catch((error) => this.#release().then(() => Promise.reject(error)));
        this.#counters = counters;
        return counters;
      })
      .catch((error) => {
        this.#opening = undefined;
        throw asQuotaError(error);
      });
    return this.#opening;
  }

  /** A process that was frozen may find that another has taken over. It must not go on counting alone. */
  #onSaveError(error: Error): void {
    process.emitWarning(`grantquota could not save its counters: ${error.message}`);
    if (!isLockedElsewhere(error)) return;
    const counters = this.#counters;
    this.#counters = undefined;
    this.#opening = undefined;
    void this.#locking.run(async () => {
      await counters?.close().catch(() => {});
      await this.#release();
    });
  }

  async #claim(): Promise<void> {
    if (inUse.has(this.#checkpoints)) {
      throw new QuotaError(
        'store-misconfigured',
        'another createQuotas already saves its counters in these settings; ' +
          'give each its own sqlSettings({ url, prefix }), or pass `counters: memoryCounters()`',
      );
    }
    inUse.add(this.#checkpoints);
    await this.#checkpoints.claim().catch((error) => {
      inUse.delete(this.#checkpoints);
      throw error;
    });
  }

  async #release(): Promise<void> {
    await this.#checkpoints.release();
    inUse.delete(this.#checkpoints);
  }

  async #withSaved<T>(work: (saver: Saver, counters: MemoryCounters) => Promise<T>): Promise<T> {
    const counters = new MemoryCounters(this.#now);
    return work(new Saver(this.#checkpoints, counters.tables, this.#now), counters)
      .catch((error) => Promise.reject(asQuotaError(error)))
      .finally(() => counters.close());
  }
}

function isLockedElsewhere(error: unknown): boolean {
  return error instanceof QuotaError && error.code === 'store-misconfigured';
}

function asQuotaError(cause: Error): QuotaError {
  if (cause instanceof QuotaError) return cause;
  return new QuotaError('settings-unavailable', `saved counters could not be reached: ${cause.message}`, { cause });
}
