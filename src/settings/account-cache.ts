import { SweptMap } from '../common/swept-map.ts';
import { userKey } from '../policy/caller.ts';
import type { Watcher } from '../users/settings.ts';
import type { CachedAccount } from './cached-account.ts';
import { Queue } from './queue.ts';
import type { Account } from './store.ts';

/**
 * A timer stamps `BATCH` accounts at each tick. Ticks come sooner as more accounts wait, so that all are stamped
 * within `ROUND_MS`: every 100 ms up to 20,000 accounts, and every 20 ms at 100,000.
 */
const BATCH = 200;
const ROUND_MS = 10_000;
const [MIN_TICK_MS, MAX_TICK_MS] = [10, 100];
const FIRST_TICK_MS = 1000;

export interface AccountCacheOptions {
  readonly now: () => number;
  readonly isIdle: (cached: CachedAccount) => boolean;
  /** Called with each account whose calls have just been stamped. */
  readonly onStamp?: (cached: CachedAccount) => void;
}

/**
 * The accounts that this process has in memory. A call only sets a flag on its grant. Off the hot path, a timer
 * stamps those grants with the time, as their `lastSeen`.
 */
export class AccountCache {
  /** Counts agents' calls, and wraps around. If this stands still, no agent is calling. */
  visits = 0;
  readonly #accounts: SweptMap<CachedAccount>;
  readonly #options: AccountCacheOptions;
  readonly #listeners = new Set<Watcher>();
  #active = new Queue<CachedAccount>();
  #timer: NodeJS.Timeout | undefined;

  constructor(options: AccountCacheOptions) {
    this.#options = options;
    this.#accounts = new SweptMap((cached) => !this.#awaitsStamp(cached) && options.isIdle(cached));
  }

  get(account: Account): CachedAccount | undefined {
    return this.#accounts.get(userKey(account));
  }

  add(cached: CachedAccount): CachedAccount {
    return this.#accounts.set(cached.key, cached);
  }

  delete(account: Account): void {
    this.#accounts.delete(userKey(account));
  }

  *all(): Generator<CachedAccount> {
    for (const [, cached] of this.#accounts.entries()) yield cached;
  }

  /** Notes that an agent of this account is calling, and so queues the account to be stamped. */
  visit(cached: CachedAccount): CachedAccount {
    this.visits = (this.visits + 1) | 0;
    if (!cached.active) {
      cached.active = true;
      this.#active.add(cached);
      this.#timer ??= setTimeout(() => this.#tick(), FIRST_TICK_MS).unref();
    }
    return cached;
  }

  stampAll(): void {
    for (const cached of this.all()) {
      if (!this.#awaitsStamp(cached)) continue;
      cached.active = false;
      this.stamp(cached);
    }
  }

  stamp(cached: CachedAccount): void {
    cached.stamp(this.#options.now());
    this.#options.onStamp?.(cached);
  }

  watch(listener: Watcher): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  notifyWatchers(account: Account | 'all'): void {
    for (const listener of this.#listeners) listener(account);
  }

  clear(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#active = new Queue();
    this.#accounts.clear();
  }

  /** A call that was in flight when its account was stamped sets its flag afterwards, so this queues the account again. */
  #awaitsStamp(cached: CachedAccount): boolean {
    if (!cached.active && cached.hasUnstampedCalls) this.visit(cached);
    return cached.active;
  }

  #tick(): void {
    for (const cached of this.#active.take(BATCH)) {
      cached.active = false;
      this.stamp(cached);
    }
    const waitMs = Math.max(MIN_TICK_MS, Math.min(MAX_TICK_MS, (ROUND_MS * BATCH) / this.#active.size));
    this.#timer = this.#active.size > 0 ? setTimeout(() => this.#tick(), waitMs).unref() : undefined;
  }
}
