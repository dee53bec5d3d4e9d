import type { Checkpoints } from '../common/checkpoints.ts';
import { wallClock } from '../common/time.ts';
import { canonicalUser } from '../policy/caller.ts';
import { type Erasure, erasureOf } from '../policy/erasure.ts';
import { checkKeys } from '../policy/faults.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import type { NewEntry } from '../settings/adjustments/store.ts';
import { READ_MS, unavailable, WRITE_MS, within } from '../settings/deadline.ts';
import type { StoredEvent } from '../settings/events/store.ts';
import type { KeyRow } from '../settings/keys/store.ts';
import { memoryStore } from '../settings/memory.ts';
import { type RetentionOptions, reportDaysOf } from '../settings/reports/store.ts';
import { type Account, type PlanRow, RETENTION_MS, type UserRows } from '../settings/rows.ts';
import type { SignOutStore } from '../settings/sign-outs/store.ts';
import type { Batch, News, SettingsStore } from '../settings/store.ts';
import { Adjustments } from './adjustments/adjustments.ts';
import { isPausedByOthers, NO_ROWS, rowAfter, rowsByAgent, type SettingChange } from './choices.ts';
import { KeyCache } from './key-cache.ts';
import { admitGrants } from './new-grants.ts';
import { Poller } from './poller.ts';
import { Reader } from './reader.ts';
import { UserRecord } from './record.ts';
import { Records } from './records.ts';
import { type Unwritten, Writer } from './writer.ts';

/** A record or a key is dropped from memory once it has had no call for so long. */
const IDLE_MS = 600_000;
/** A report first writes up to so many batches, which in most processes is all that is waiting. */
const BATCHES_BEFORE_READING = 5;

export interface SettingsOptions {
  readonly now?: (() => number) | undefined;
  /** Called with an error when the store starts failing, and with none when the store answers again. */
  readonly onHealth?: ((error?: Error) => void) | undefined;
}

export interface MemorySettingsOptions extends RetentionOptions {
  /** The clock, in Unix milliseconds. */
  readonly now?: (() => number) | undefined;
}

/** Settings that apply in this process alone, and are lost when it ends. */
export function memorySettings(options: MemorySettingsOptions = {}): Settings {
  checkKeys(options, { reportDays: true, now: true });
  const { now = wallClock } = options;
  return new Settings(memoryStore(now, reportDaysOf(options)), { now });
}

/**
 * Users' choices, grants and history: a store, and the records of the users who are active in this process. While the
 * store fails, those records apply. `memorySettings` and `sqlSettings` make one.
 */
export class Settings {
  readonly store: SettingsStore;
  readonly records: Records;
  /** Unknown callers are counted here, together. */
  readonly nobody: UserRecord;
  readonly writer: Writer;
  /** Overrides, top-ups and blocks, and the audit log. */
  readonly adjustments: Adjustments;
  readonly keyCache: KeyCache;
  /** Where counters can be saved, if the store is SQL. */
  declare readonly checkpoints?: Checkpoints;
  readonly signOuts: SignOutStore = {
    add: (session) => within(WRITE_MS, 'saved', this.store.signOuts.add(session)),
    // There is no cached answer to fall back on, so a slow store gets as long as it does for a change.
    has: (session) => within(WRITE_MS, 'read', this.store.signOuts.has(session)),
  };
  readonly #now: () => number;
  readonly #onHealth: SettingsOptions['onHealth'];
  readonly #reader: Reader;
  readonly #poller: Poller | undefined;
  readonly #watchers = new Set<(user: string | undefined) => void>();
  readonly #erasureListeners = new Set<(erasure: Erasure) => void>();
  /** By user, the latest `changeForCall` that is under way. */
  readonly #changesForCalls = new Map<string, Promise<unknown>>();
  #isFailing = false;
  #closing: Promise<void> | undefined;

  constructor(store: SettingsStore, { now = wallClock, onHealth }: SettingsOptions = {}) {
    this.store = store;
    const isIdle = (usedAt: number): boolean => !this.#isFailing && usedAt + IDLE_MS <= now();
    this.records = new Records(now, (record) => !record.isQueued && isIdle(record.usedAt));
    this.keyCache = new KeyCache(store.keys, now, isIdle);
    this.nobody = new UserRecord({ user: '' }, now());
    this.writer = new Writer((batch) => this.#write(batch), store.batchSize, now);
    this.adjustments = new Adjustments(store.adjustments, now);
    this.#now = now;
    this.#onHealth = onHealth;
    this.#reader = new Reader(store, this.records, now);
    const news = store.news?.bind(store);
    this.#poller =
      news && new Poller({ now, poll: () => this.#poll(news()), onResult: (error) => this.#report(error) });
  }

  /** The record with its choices, for judging an agent's call. It is a promise only when the store must be asked. */
  visit(account: Account): UserRecord | Promise<UserRecord> {
    // The process may have been frozen, and another may have paused the agent meanwhile.
    return this.catchUp()?.then(() => this.#visitNow(account)) ?? this.#visitNow(account);
  }

  /** Like `visit`, for the key with this id. It may have expired. */
  findKey(id: string): KeyRow | undefined | Promise<KeyRow | undefined> {
    return this.catchUp()?.then(() => this.#findKeyNow(id)) ?? this.#findKeyNow(id);
  }

  /** A promise only if other processes' changes are overdue here, as after a freeze. It never rejects. */
  catchUp(): Promise<void> | undefined {
    return this.#poller?.isOverdue() ? this.#poller.catchUp() : undefined;
  }

  /** Takes on all changes that other processes have stored so far, unless the store is failing. It never rejects. */
  async pollNow(): Promise<void> {
    await this.#poller?.pollNow();
  }

  /** The record for display: as the store has it, or as it is if the store does not answer. */
  async read(account: Account): Promise<UserRecord> {
    const record = this.records.open(account);
    if (record.isLoaded && this.#isFailing) return record;
    // An agent that has just called with no tenant belongs on the list in each tenant too.
    const isDue = account.tenant !== undefined || this.#changesForCalls.has(record.user);
    if (isDue) await within(READ_MS, 'saved', this.#storeCalls(record.user)).catch(() => {});
    return this.#reader.reload(record).catch((error) => (record.isLoaded ? record : Promise.reject(error)));
  }

  /**
   * The plan of an account's latest call of the last 30 days, in any process. With no such call, a tenant's account goes by
   * the user's calls with no tenant, and the account with no tenant by all of them, as overrides and choices do.
   */
  async latestPlan(account: Account): Promise<PlanRow | undefined> {
    const { user, tenant } = canonicalUser(account);
    const inMemory = this.records
      .of(user)
      .flatMap(({ tenant, ownPlan, grants }) => [
        ...(ownPlan ? [ownPlan] : []),
        ...grants.map(({ plan, lastSeen = 0 }) => ({ user, tenant, plan, lastSeen })),
      ]);
    const reading = this.#isFailing ? Promise.reject(unavailable('read')) : this.store.plansOf(user);
    // The default plan must not pass for the user's only because the store is away.
    const stored = await within(READ_MS, 'read', reading).catch((error) =>
      inMemory.length > 0 ? [] : Promise.reject(error),
    );
    const calls = [...inMemory, ...stored]
      .filter(({ lastSeen }) => lastSeen > this.#now() - RETENTION_MS)
      .sort((a, b) => b.lastSeen - a.lastSeen);
    return (
      calls.find((call) => call.tenant === tenant) ??
      calls.find((call) => tenant === undefined || call.tenant === undefined)
    );
  }

  /** Reads history from the store, after writing `due`, or else what this process has counted lately. */
  async readHistory<T>(read: (store: SettingsStore) => Promise<T>, due?: readonly Unwritten[]): Promise<T> {
    // Reads that wait for a silent store would pile up.
    if (this.#isFailing) throw unavailable('read');
    const batches = this.store.durable ? BATCHES_BEFORE_READING : Infinity;
    const writing = due ? this.writer.writeNow(due) : this.writer.writeSome(batches);
    // Reads still work while writes are held up, as they are by another process's lock on a SQLite file.
    await (this.store.durable ? within(READ_MS, 'saved', writing) : writing).catch(() => {});
    return read(this.store).catch((cause) => Promise.reject(unavailable('read', cause)));
  }

  /**
   * Resolves once the change is stored and applies in this process, or to false if it is refused. `entry` goes in the
   * audit log.
   */
  change(account: Account, change: SettingChange, entry?: NewEntry): Promise<boolean> {
    const now = this.#now();
    // Calls are stored first, so that a new default share does not reach the agents that have called already.
    const committing = this.#storeCalls(canonicalUserId(account.user)).then(() =>
      this.#commit(account, change, entry, now),
    );
    return within(WRITE_MS, 'saved', committing);
  }

  /** Like `change`, for one that a call has led to. Nobody waits for it, but later changes and reads come after it. */
  changeForCall(record: UserRecord, change: SettingChange): Promise<unknown> {
    const changing: Promise<unknown> = this.change(record, change)
      .catch(() => {})
      .then(() => this.#changesForCalls.get(record.user) === changing && this.#changesForCalls.delete(record.user));
    this.#changesForCalls.set(record.user, changing);
    return changing;
  }

  /** Whether a grant in a tenant has a pause that no administrator of the tenant made. */
  async isPausedByOthers(account: Account, agent: string): Promise<boolean> {
    if (this.#isFailing) throw unavailable('read');
    const [rows] = await within(WRITE_MS, 'read', this.store.read([{ user: account.user, agents: [agent] }]));
    return isPausedByOthers(rowsByAgent(account, rows as UserRows, this.#now()).get(agent) ?? NO_ROWS);
  }

  /** Erases an account, whose id must be canonical. With no tenant, it erases the user's account in every tenant too. */
  async forget(account: Account): Promise<void> {
    const erasure = erasureOf(account);
    await this.#changesForCalls.get(account.user);
    const erase = async (): Promise<void> => {
      await this.store.forget(account);
      this.#erase(erasure, this.records.of(account.user));
      this.adjustments.inForce.erase(erasure);
    };
    await within(WRITE_MS, 'erased', this.writer.exclusively(erase));
    // If this fails, the next poll tries again.
    await this.#refresh().catch(() => {});
  }

  /** Removes what erased data has left behind in files. */
  async purge(): Promise<void> {
    await this.store.purge?.().catch((cause) => Promise.reject(unavailable("erased from the database's files", cause)));
  }

  /** Calls `listener` for each `forget` by another process. Returns a function that unsubscribes. */
  onErasedElsewhere(listener: (erasure: Erasure) => void): () => void {
    this.#erasureListeners.add(listener);
    return () => this.#erasureListeners.delete(listener);
  }

  /** Calls `listener` with each user whose choices may have changed, or with none if anybody's may have. */
  watch(listener: (user: string | undefined) => void): () => void {
    this.#watchers.add(listener);
    return () => this.#watchers.delete(listener);
  }

  /** Does now what would be left to timers. For a process about to be frozen. */
  async flush(): Promise<void> {
    // Writes that wait for a silent store would pile up.
    if (this.#isFailing) return;
    await this.writer.flush();
    // The person's calls wait for no poll, so a process that gets no others would never learn of a block.
    await this.catchUp();
  }

  /** Rejects if use could not be written. */
  close(): Promise<void> {
    this.#poller?.stop();
    this.#closing ??= Promise.all(this.#changesForCalls.values())
      .then(() => this.writer.close())
      .finally(() => {
        this.records.clear();
        this.keyCache.clear();
        return this.store.close();
      });
    return this.#closing;
  }

  #visitNow(account: Account): UserRecord | Promise<UserRecord> {
    const record = this.records.find(account);
    if (record?.isLoaded) return record;
    return this.#isFailing ? Promise.reject(unavailable('read')) : this.#reader.load(this.records.open(account));
  }

  #findKeyNow(id: string): KeyRow | Promise<KeyRow | undefined> {
    return this.keyCache.get(id) ?? (this.#isFailing ? Promise.reject(unavailable('read')) : this.keyCache.load(id));
  }

  async #commit(account: Account, change: SettingChange, entry: NewEntry | undefined, now: number): Promise<boolean> {
    const { user, tenant } = canonicalUser(account);
    // Before a default changes, each of the user's records must know all the agents that keep the old one.
    const query = { user, agents: change.kind === 'default-share' ? undefined : [change.agent] };
    const rows = await this.store.change(query, (found) => rowAfter(change, { user, tenant }, found, now), entry);
    if (rows === undefined) return false;
    this.#reader.adopt(query, rows);
    this.#notify(user);
    return true;
  }

  /** Stores what the user's calls so far have done to their grants. */
  async #storeCalls(user: string): Promise<void> {
    await this.#changesForCalls.get(user);
    const records = this.records.of(user).filter(({ isQueued, newGrants }) => isQueued || newGrants > 0);
    if (records.length > 0) await this.writer.writeNow(records);
  }

  async #write(batch: Batch): Promise<readonly StoredEvent[]> {
    const events = await this.store.write(batch, (grants, stored) => admitGrants(grants, stored, this.#now()));
    for (const row of batch.newGrants) {
      this.records.find(row)?.markStored(row.agent);
      this.#reader.outdate(row.user);
    }
    return events;
  }

  /** `records` must include all of the erased user's. */
  #erase(erasure: Erasure, records: readonly UserRecord[]): void {
    this.writer.erase(erasure, records.filter(erasure));
    this.keyCache.dropWhere(erasure);
    for (const record of records) {
      if (erasure(record)) this.records.drop(record);
      // Calls with no tenant were subject to an erased tenant's choices.
      this.#reader.markStale({ user: record.user });
    }
  }

  async #poll(news: Promise<News>): Promise<void> {
    // An answer that comes after its deadline still counts, since the store will not give it again.
    await within(
      READ_MS,
      'read',
      news.then((found) => this.#onNews(found)),
    );
    await Promise.all([this.#refresh(), this.adjustments.refresh()]);
  }

  #onNews({ changed, erasures, adjusted, deletedKeys }: News): void {
    if (changed === 'all') this.keyCache.dropWhere(() => true);
    else if (deletedKeys.length > 0) this.keyCache.drop(deletedKeys);
    this.adjustments.markStale(changed === 'all' ? changed : adjusted);
    for (const { covers, mayBeOf } of erasures) {
      const records = [...this.records.all()].filter(({ user }) => mayBeOf(user));
      this.#erase(covers, records);
      for (const listener of this.#erasureListeners) listener(covers);
    }
    for (const query of changed === 'all' ? this.records.all() : changed) this.#reader.markStale(query);
    for (const { user } of changed === 'all' ? [{ user: undefined }] : changed) this.#notify(user);
  }

  #refresh(): Promise<void> {
    // A watcher that read the user while the store was failing got old choices.
    return this.#reader.refresh((user) => this.#notify(user));
  }

  #notify(user: string | undefined): void {
    for (const listener of this.#watchers) listener(user);
  }

  #report(error: Error | undefined): void {
    if (this.#isFailing === (error !== undefined)) return;
    this.#isFailing = error !== undefined;
    this.#onHealth?.(error);
  }
}
