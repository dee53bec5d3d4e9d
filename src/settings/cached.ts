import { beforeExit } from '../common/before-exit.ts';
import { userKey } from '../policy/caller.ts';
import { type Erasure, erasureOf } from '../policy/erasure.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import type { SharedAdjustments } from '../users/adjustments/shared.ts';
import { Poller } from '../users/poller.ts';
import type { Settings, Watcher } from '../users/settings.ts';
import { AccountCache } from './account-cache.ts';
import type { NewEntry } from './adjustments/store.ts';
import { CachedAccount } from './cached-account.ts';
import { READ_MS, unavailable, WRITE_MS, within } from './deadline.ts';
import type { DemandStore } from './demand/store.ts';
import type { EventStore } from './events/store.ts';
import { GrantWriter } from './grant-writer.ts';
import { BufferedUse } from './reports/buffered.ts';
import type { SignOutStore } from './sign-outs/store.ts';
import type { Account, Change, ChangedAccount, SettingsStore } from './store.ts';

const IDLE_MS = 600_000;
/** Stale accounts are loaded so many at a time, and each batch has its own deadline. */
const RELOADS_PER_BATCH = 500;

export interface CachedSettingsOptions {
  readonly now?: (() => number) | undefined;
  /** Called with an error when the store starts failing, and with none when the store answers again. */
  readonly onHealth?: ((error?: Error) => void) | undefined;
}

/** Settings in a store, with the accounts in use cached in memory. While the store fails, cached settings apply. */
export class CachedSettings implements Settings {
  readonly durable = true;
  readonly demand: DemandStore = {
    record: (peaks) => this.#whileUp('saved', () => this.#store.demand.record(peaks)),
    highest: (query) => this.#whileUp('read', () => this.#store.demand.highest(query)),
  };
  readonly signOuts: SignOutStore = {
    add: (session) => within(WRITE_MS, 'saved', this.#store.signOuts.add(session)),
    // There is no cached answer to fall back on, so a slow store gets as long as it does for a change.
    has: (session) => within(WRITE_MS, 'read', this.#store.signOuts.has(session)),
  };
  readonly events: EventStore;
  readonly adjustments: SharedAdjustments;
  readonly use: BufferedUse;
  readonly #store: SettingsStore;
  readonly #now: () => number;
  readonly #onHealth: CachedSettingsOptions['onHealth'];
  readonly #cache: AccountCache;
  readonly #grantWriter: GrantWriter;
  readonly #poller: Poller;
  /** Loads in flight, by account. A write marks a load `outdated`: it may have read old rows, and so is repeated. */
  readonly #loads = new Map<string, { account: Account; outdated: boolean; done: Promise<CachedAccount> }>();
  /** Cached accounts that have changed in the store, and must be loaded again. */
  readonly #stale = new Set<CachedAccount>();
  /**
   * In accounts with many grants, the agents whose grants alone must be loaded again. Each change gets a new symbol, so
   * that a load can tell that its grant changed again while it was reading.
   */
  readonly #staleGrants = new Map<CachedAccount, Map<string, symbol>>();
  readonly #erasureListeners = new Set<(erasure: Erasure) => void>();
  readonly #cancelExitSave: () => void;
  #hasTenants = false;
  #failing = false;
  #closed = false;

  constructor(store: SettingsStore, { now = Date.now, onHealth }: CachedSettingsOptions = {}) {
    this.#store = store;
    this.events = store.events;
    this.adjustments = store.adjustments;
    this.#now = now;
    this.#onHealth = onHealth;
    this.#grantWriter = new GrantWriter(store, {
      onStored: (cached) => this.#invalidateLoad(cached),
      visits: () => this.#cache.visits,
    });
    this.use = new BufferedUse(store.use, { visits: () => this.#cache.visits, isFailing: () => this.#failing });
    this.#cache = new AccountCache({
      now,
      isIdle: (cached) => cached.usedAt + IDLE_MS <= now() && !this.#failing && cached.writeQueue === undefined,
      onStamp: (cached) => this.#grantWriter.add(cached),
    });
    this.#poller = new Poller({ now, poll: () => this.#poll(), onResult: (error) => this.#report(error) });
    this.#cancelExitSave = beforeExit(() => {
      this.#cache.stampAll();
      return Promise.all([this.#grantWriter.flush(), this.use.flush()]);
    });
  }

  visit(account: Account): CachedAccount | Promise<CachedAccount> {
    return this.#poller.isOverdue() ? this.#visitAfterPoll(account) : this.#visitNow(account);
  }

  catchUp(): Promise<void> | undefined {
    return this.#poller.isOverdue() ? this.#poller.catchUp() : undefined;
  }

  async read(account: Account): Promise<CachedAccount> {
    const known = this.#cache.get(account);
    if (known && this.#failing) return known;
    const cached = await within(READ_MS, 'read', this.#load(account)).catch((error) => known ?? Promise.reject(error));
    this.#cache.stamp(cached);
    return cached;
  }

  change(account: Account, change: Change, entry?: NewEntry): Promise<boolean> {
    return within(WRITE_MS, 'saved', this.#commit(account, change, entry));
  }

  isPausedByOthers(account: Account, agent: string): Promise<boolean> {
    return this.#whileUp('read', () => this.#store.isPausedByOthers(account, agent));
  }

  async forget(account: Account): Promise<void> {
    const erase = async (): Promise<void> => {
      await this.#store.forget(account);
      this.#erase(erasureOf(account));
      this.adjustments.inForce.erase(erasureOf(account));
    };
    const forgetting = this.#grantWriter.exclusively(() => this.use.exclusively(erase));
    await within(WRITE_MS, 'erased', forgetting);
  }

  purge(): Promise<void> {
    return this.#store.purge().catch((cause) => Promise.reject(unavailable("erased from the database's files", cause)));
  }

  onErasedElsewhere(listener: (erasure: Erasure) => void): () => void {
    this.#erasureListeners.add(listener);
    return () => this.#erasureListeners.delete(listener);
  }

  watch(listener: Watcher): () => void {
    return this.#cache.watch(listener);
  }

  async flush(accounts: readonly Account[]): Promise<void> {
    // Writes that wait for a silent store would pile up behind the writers' mutexes.
    if (this.#failing) return;
    const known = new Set(accounts.flatMap((account) => this.#cache.get(account) ?? []));
    for (const cached of known) this.#cache.stamp(cached);
    await Promise.all([within(WRITE_MS, 'saved', this.#grantWriter.record([...known])), this.use.flush()]);
    // The person's calls wait for no poll, so a process that gets no others would never learn of a block.
    await this.catchUp();
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    this.#poller.stop();
    this.#cancelExitSave();
    this.#cache.stampAll();
    const closing = [within(WRITE_MS, 'saved', this.#grantWriter.close()), this.use.close()];
    await Promise.all(closing.map((saving) => saving.catch((error) => this.#report(error))));
    this.#cache.clear();
    await this.#store.close();
  }

  /** Work that waits for a silent store would pile up. */
  async #whileUp<T>(verb: string, work: () => Promise<T>): Promise<T> {
    if (this.#failing) throw unavailable(verb);
    return within(WRITE_MS, verb, work());
  }

  #visitNow(account: Account): CachedAccount | Promise<CachedAccount> {
    const cached = this.#cache.get(account);
    return cached === undefined ? this.#firstVisit(account) : this.#cache.visit(cached);
  }

  /** The process has been frozen or very busy, and another process may have paused the agent meanwhile. */
  async #visitAfterPoll(account: Account): Promise<CachedAccount> {
    await this.#poller.catchUp();
    return this.#visitNow(account);
  }

  async #firstVisit(account: Account): Promise<CachedAccount> {
    if (this.#failing) throw unavailable('read');
    return this.#cache.visit(await within(READ_MS, 'read', this.#load(account)));
  }

  async #commit(account: Account, change: Change, entry: NewEntry | undefined): Promise<boolean> {
    // Store new grants first, with the default share that they appeared under. A change of share needs the grant's row,
    // and a change of default share must not reach agents that have already called.
    const known = this.#cache.get(account);
    if (known?.hasUnstoredGrants) {
      this.#cache.stamp(known);
      await this.#grantWriter.record([known]);
    }
    if (!(await this.#store.change(account, change, entry))) return false;
    // The change applies here at once, even if the store fails before the account can be loaded again.
    const cached = this.#cache.get(account);
    cached?.apply(change, this.#now());
    const agent = change.kind === 'default-share' ? undefined : change.agent;
    const grant = agent === undefined ? undefined : cached?.find(agent);
    if (grant) grant.stored = true;
    this.#invalidate([{ user: account.user, tenant: account.tenant, agent }]);
    if (account.tenant === undefined && this.#hasTenants) await this.#refresh().catch(() => {});
    return true;
  }

  #load({ user, tenant }: Account): Promise<CachedAccount> {
    const account = { user: canonicalUserId(user), tenant };
    const key = userKey(account);
    const running = this.#loads.get(key);
    if (running) return running.done;
    this.#hasTenants ||= tenant !== undefined;

    const attempt = async (): Promise<CachedAccount> => {
      const stored = await this.#store.load(account);
      if (load.outdated) {
        load.outdated = false;
        return attempt();
      }
      this.#loads.delete(key);
      const cached = this.#cache.get(account) ?? this.#cache.add(new CachedAccount(account, this.#now()));
      cached.adopt(stored);
      // A watcher that read this account while the store was failing got old settings.
      if (this.#stale.delete(cached)) this.#cache.notifyWatchers(account);
      return cached;
    };
    const done = attempt().catch((error) => {
      this.#loads.delete(key);
      throw error;
    });
    const load = { account, outdated: false, done };
    this.#loads.set(key, load);
    return done;
  }

  #erase(erasure: Erasure): void {
    this.use.erase(erasure);
    const accounts = this.#cachedOrLoading().filter(erasure);
    for (const account of accounts) this.#cache.get(account)?.erase();
    this.#invalidate(accounts.map(({ user, tenant }) => ({ user, tenant })));
  }

  #invalidateLoad(account: Account): void {
    const load = this.#loads.get(userKey(account));
    if (load) load.outdated = true;
  }

  /** Marks as stale the changed accounts, and the accounts in tenants that inherit from them. */
  #invalidate(changed: readonly ChangedAccount[] | 'all'): void {
    if (changed === 'all') for (const account of this.#cachedOrLoading()) this.#markStale(account, undefined);
    else for (const account of [...changed, ...this.#inheritorsOf(changed)]) this.#markStale(account, account.agent);
    for (const account of changed === 'all' ? [changed] : changed) this.#cache.notifyWatchers(account);
  }

  #markStale(account: Account, agent: string | undefined): void {
    this.#invalidateLoad(account);
    const cached = this.#cache.get(account);
    if (cached === undefined) return;
    if (agent !== undefined && cached.hasManyGrants) {
      this.#staleGrants.set(cached, (this.#staleGrants.get(cached) ?? new Map()).set(agent, Symbol()));
    } else {
      this.#stale.add(cached);
      // Loading the whole account covers its stale grants. A load of those that is in flight must not undo it.
      this.#staleGrants.get(cached)?.clear();
    }
  }

  /** The same changes, for each cached account in a tenant that inherits them. */
  #inheritorsOf(changed: readonly ChangedAccount[]): ChangedAccount[] {
    if (!this.#hasTenants) return [];
    const agentsByUser = new Map<string, Set<string | undefined>>();
    for (const { user, tenant, agent } of changed)
      if (tenant === undefined) agentsByUser.set(user, (agentsByUser.get(user) ?? new Set()).add(agent));
    if (agentsByUser.size === 0) return [];
    return this.#cachedOrLoading()
      .filter(({ user, tenant }) => tenant !== undefined && agentsByUser.has(user))
      .flatMap(({ user, tenant }) => Array.from(agentsByUser.get(user) ?? [], (agent) => ({ user, tenant, agent })));
  }

  #cachedOrLoading(): Account[] {
    return [...this.#cache.all(), ...Array.from(this.#loads.values(), (load) => load.account)];
  }

  async #reloadGrants(cached: CachedAccount, stale: Map<string, symbol>): Promise<void> {
    const before = new Map(stale);
    const grants = await this.#store.loadGrants(cached, [...before.keys()]);
    for (const grant of grants) if (stale.get(grant.agent) === before.get(grant.agent)) cached.adoptGrant(grant);
    for (const [agent, change] of before) if (stale.get(agent) === change) stale.delete(agent);
    if (stale.size === 0 && this.#staleGrants.get(cached) === stale) this.#staleGrants.delete(cached);
    this.#cache.notifyWatchers(cached);
  }

  async #refresh(): Promise<void> {
    await within(READ_MS, 'read', Promise.all(Array.from(this.#staleGrants, (stale) => this.#reloadGrants(...stale))));
    const stale = [...this.#stale];
    for (let i = 0; i < stale.length; i += RELOADS_PER_BATCH) {
      const batch = stale.slice(i, i + RELOADS_PER_BATCH);
      await within(READ_MS, 'read', Promise.all(batch.map((cached) => this.#load(cached))));
      for (const cached of batch) if (this.#cache.get(cached) !== cached) this.#stale.delete(cached);
    }
  }

  async #poll(): Promise<void> {
    // An answer that comes after its deadline still counts, since the store will not give it again.
    const polled = this.#store.changed().then(({ changed, erasures, adjusted }) => {
      this.adjustments.invalidate(changed === 'all' ? changed : adjusted);
      for (const erasure of erasures) {
        this.#erase(erasure);
        for (const listener of this.#erasureListeners) listener(erasure);
      }
      this.#invalidate(changed);
    });
    await within(READ_MS, 'read', polled);
    await Promise.all([this.#refresh(), this.adjustments.refresh()]);
  }

  #report(error: Error | undefined): void {
    if (this.#failing === (error !== undefined)) return;
    this.#failing = error !== undefined;
    this.#onHealth?.(error);
  }
}
