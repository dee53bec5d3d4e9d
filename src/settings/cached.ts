import { QuotaError } from '../common/errors.ts';
import { userKey } from '../policy/caller.ts';
import { AccountCache } from './account-cache.ts';
import { CachedAccount, sumByHour } from './cached-account.ts';
import { HistoryWriter } from './history-writer.ts';
import type { Settings, Watcher } from './settings.ts';
import type { Account, Calls, Change, SettingsStore } from './store.ts';

/** Twice this and two queries must fit in the second within which other processes' changes apply. */
const POLL_MS = 250;
const IDLE_MS = 600_000;
/** How long a caller waits for the store. What was asked of it goes on. */
const READ_MS = 2000;
const WRITE_MS = 10_000;

export interface CachedSettingsOptions {
  readonly now?: (() => number) | undefined;
  /** Told when the store starts failing, and with no error when it answers again. */
  readonly onHealth?: ((error?: Error) => void) | undefined;
}

/** Settings in a store, with the accounts in use kept in memory. While the store is away, those go on applying. */
export class CachedSettings implements Settings {
  readonly durable = true;
  readonly #store: SettingsStore;
  readonly #now: () => number;
  readonly #onHealth: CachedSettingsOptions['onHealth'];
  readonly #shelf: AccountCache;
  readonly #recorder: HistoryWriter;
  /** A load that a write has overtaken may have read the past, and is done again. */
  readonly #loads = new Map<string, { account: Account; overtaken: boolean; done: Promise<CachedAccount> }>();
  /** Books that the store has changed under. */
  readonly #stale = new Set<CachedAccount>();
  #hasTenants = false;
  #failing = false;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(store: SettingsStore, { now = Date.now, onHealth }: CachedSettingsOptions = {}) {
    this.#store = store;
    this.#now = now;
    this.#onHealth = onHealth;
    this.#recorder = new HistoryWriter(store, {
      onStored: (book) => this.#overtake(book),
      visits: () => this.#shelf.visits,
    });
    this.#shelf = new AccountCache({
      now,
      isIdle: (book) => book.usedAt + IDLE_MS <= now() && !this.#failing && book.recording === undefined,
      onStamp: (book) => this.#recorder.add(book),
    });
    this.#pollLater();
  }

  visit(account: Account): CachedAccount | Promise<CachedAccount> {
    const book = this.#shelf.get(account);
    return book === undefined ? this.#firstVisit(account) : this.#shelf.visit(book);
  }

  atHand(user: string): CachedAccount | undefined {
    return this.#shelf.atHand(user);
  }

  async read(account: Account): Promise<CachedAccount> {
    const known = this.#shelf.get(account);
    if (known && this.#failing) return known;
    const book = await within(READ_MS, 'read', this.#load(account)).catch((error) => known ?? Promise.reject(error));
    this.#shelf.stampOne(book);
    return book;
  }

  async change(account: Account, change: Change): Promise<void> {
    await within(WRITE_MS, 'saved', this.#commit(account, change));
  }

  async history(account: Account, since: number): Promise<Map<string, Calls[]>> {
    // Reads that wait for a silent store would pile up in the recorder's queue.
    if (this.#failing) throw unavailable('read');
    const book = this.#shelf.get(account);
    if (book) this.#shelf.stampOne(book);
    // What is not recorded yet must be in one of the two, and not in both.
    const reading = this.#recorder.between(async () => {
      const history = await this.#store.history(account, since);
      for (const { agent, calls } of book?.grants ?? []) {
        const recent = calls.filter(({ hour }) => hour >= since);
        history.set(agent, sumByHour(history.get(agent) ?? [], recent));
      }
      return history;
    });
    return within(READ_MS, 'read', reading);
  }

  async forget(account: Account): Promise<void> {
    const forgetting = this.#recorder.between(async () => {
      await this.#store.forget(account);
      this.#shelf.get(account)?.erase();
      this.#outdate([account]);
    });
    await within(WRITE_MS, 'erased', forgetting);
  }

  watch(listener: Watcher): () => void {
    return this.#shelf.watch(listener);
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    clearTimeout(this.#timer);
    this.#shelf.stampAll();
    await within(WRITE_MS, 'saved', this.#recorder.close()).catch((error) => this.#report(error));
    this.#shelf.clear();
    await this.#store.close();
  }

  async #firstVisit(account: Account): Promise<CachedAccount> {
    if (this.#failing) throw unavailable('read');
    return this.#shelf.visit(await within(READ_MS, 'read', this.#load(account)));
  }

  async #commit(account: Account, change: Change): Promise<void> {
    // A grant must be stored as it first appeared before a change builds on it, or makes later ones differ.
    const known = this.#shelf.get(account);
    if (known?.grants.some((grant) => !grant.stored)) {
      this.#shelf.stampOne(known);
      await this.#recorder.record([known]);
    }
    await this.#store.change(account, change);
    // It applies at once, even if the store fails before it can be read back.
    this.#shelf.get(account)?.apply(change, this.#now());
    this.#outdate([account]);
    if (account.tenant === undefined && this.#hasTenants) await this.#refresh().catch(() => {});
  }

  #load({ user, tenant }: Account): Promise<CachedAccount> {
    const account = { user, tenant };
    const key = userKey(account);
    const running = this.#loads.get(key);
    if (running) return running.done;
    this.#hasTenants ||= tenant !== undefined;

    const attempt = async (): Promise<CachedAccount> => {
      const stored = await this.#store.load(account);
      if (load.overtaken) {
        load.overtaken = false;
        return attempt();
      }
      this.#loads.delete(key);
      const book = this.#shelf.get(account) ?? this.#shelf.add(new CachedAccount(account, this.#now()));
      book.adopt(stored);
      // A watcher that read while the store was away was shown the past.
      if (this.#stale.delete(book)) this.#shelf.announce(account);
      return book;
    };
    const done = attempt().catch((error) => {
      this.#loads.delete(key);
      throw error;
    });
    const load = { account, overtaken: false, done };
    this.#loads.set(key, load);
    return done;
  }

  #overtake(account: Account): void {
    const load = this.#loads.get(userKey(account));
    if (load) load.overtaken = true;
  }

  /** Marks all that changes to these accounts may have touched: their own books, and those that inherit from them. */
  #outdate(changed: readonly Account[] | 'all'): void {
    for (const account of changed === 'all' ? this.#atHand() : [...changed, ...this.#heirsOf(changed)]) {
      const book = this.#shelf.get(account);
      if (book) this.#stale.add(book);
      this.#overtake(account);
    }
    for (const account of changed === 'all' ? [changed] : changed) this.#shelf.announce(account);
  }

  #heirsOf(changed: readonly Account[]): Account[] {
    const users = new Set(changed.filter(({ tenant }) => tenant === undefined).map(({ user }) => user));
    return this.#hasTenants && users.size > 0 ? this.#atHand().filter(({ user }) => users.has(user)) : [];
  }

  #atHand(): Account[] {
    return [...this.#shelf.all(), ...Array.from(this.#loads.values(), (load) => load.account)];
  }

  async #refresh(): Promise<void> {
    const stale = [...this.#stale];
    for (let i = 0; i < stale.length; i += 500) {
      const some = stale.slice(i, i + 500);
      await within(READ_MS, 'read', Promise.all(some.map((book) => this.#load(book))));
      for (const book of some) if (this.#shelf.get(book) !== book) this.#stale.delete(book);
    }
  }

  #pollLater(): void {
    if (!this.#closed) this.#timer = setTimeout(() => void this.#poll(), POLL_MS).unref();
  }

  async #poll(): Promise<void> {
    // An answer that comes after its deadline still counts, since the store will not give it again.
    const asking = this.#store.changed().then((changed) => this.#outdate(changed));
    try {
      await within(READ_MS, 'read', asking);
      await this.#refresh();
      this.#report(undefined);
    } catch (error) {
      if (!this.#closed) this.#report(error as Error);
    }
    this.#pollLater();
  }

  #report(error: Error | undefined): void {
    if (this.#failing === (error !== undefined)) return;
    this.#failing = error !== undefined;
    this.#onHealth?.(error);
  }
}

function unavailable(verb: string, cause?: unknown): QuotaError {
  const why = (cause instanceof Error && cause.message) || 'the database does not answer';
  return new QuotaError('settings-unavailable', `settings could not be ${verb}: ${why}`, { cause });
}

function within<T>(deadlineMs: number, verb: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(unavailable(verb)), deadlineMs);
    work.then(resolve, (cause) => reject(unavailable(verb, cause))).finally(() => clearTimeout(timer));
  });
}
