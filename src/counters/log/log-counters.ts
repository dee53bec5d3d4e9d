import { setTimeout as sleep } from 'node:timers/promises';
import { QuotaError } from '../../common/errors.ts';
import { isLongLived } from '../../model/applied-limit.ts';
import type { Verdict } from '../../model/explain.ts';
import type { Limit } from '../../model/limit.ts';
import { LimitSet } from '../../model/limit-set.ts';
import { ALL_AGENTS, type Holder, type OwnerState, type SavedHold } from '../../model/owner-state.ts';
import { findHold, findHolds, type Update } from '../../model/update.ts';
import { type PoolUse, totalsIn, type UseTotals, useOf } from '../../model/use.ts';
import { type User, userKey } from '../../policy/caller.ts';
import { coversKey, type Erasure, erasureOf } from '../../policy/erasure.ts';
import {
  type Call,
  type Counters,
  type Host,
  NOTICE_DELAY_MS,
  type OnCounted,
  type StateOwner,
  type StoreStatus,
  type StoreVerdict,
  sharedLimitId,
  type Table,
} from '../counters.ts';
import { verdictsOf } from '../dry-run.ts';
import { digestOf, Nonces } from '../nonces.ts';
import { statusOf } from '../status.ts';
import { Backups } from './backups.ts';
import { Charger } from './charger.ts';
import { Clock } from './clock.ts';
import { Leases } from './leases.ts';
import type { LogStore } from './log-store.ts';
import type { LogOptions } from './options.ts';
import type { Replica } from './replica.ts';
import { Replicas } from './replicas.ts';
import { ShardRouter } from './shard-router.ts';
import { UpdateStep } from './steps.ts';

/** How long `close` and `flush` wait for the store to come back, if this process has use that the store lacks. */
const LAST_CHANCE_MS = 2000;

/** Counters that many processes share through a store of logs. This puts the parts together. */
export class LogCounters implements Counters {
  readonly shared = true;
  readonly #store: LogStore;
  readonly #timeoutMs: number;
  readonly #clock: Clock;
  readonly #router: ShardRouter;
  readonly #replicas: Replicas;
  readonly #leases: Leases;
  readonly #charger: Charger;
  readonly #nonces: Nonces;
  #backups: Backups | undefined;
  #host: Host | undefined;
  /** By server. An outage may begin before there is a host to tell. */
  readonly #outages = new Map<string, Error>();

  constructor(store: LogStore, { onOutage, timeoutMs, now }: LogOptions) {
    const clock = new Clock(now);
    const router = new ShardRouter(store, clock, timeoutMs, (server, error) => this.#onHealth(server, error));
    const replicas = new Replicas({
      clock,
      onOutage,
      fault: () => router.fault,
      schedule: (replica) => router.schedule(replica),
      onRecord: (replica, record, poolsBefore, at) => this.#backups?.note(replica, record, poolsBefore, at),
    });
    this.#store = store;
    this.#timeoutMs = timeoutMs;
    this.#clock = clock;
    this.#router = router;
    this.#replicas = replicas;
    this.#leases = new Leases(replicas, clock, onOutage);
    this.#charger = new Charger({
      replicas,
      leases: this.#leases,
      clock,
      backups: () => this.#backups,
    });
    this.#nonces = new Nonces(() => clock.now());
  }

  attach(host: Host): void {
    this.#host = host;
    for (const [server, error] of this.#outages) queueMicrotask(() => host.onHealth(server, error));
    const { checkpoints } = host;
    const nameOf = this.#store.backupName?.bind(this.#store);
    if (checkpoints === undefined || nameOf === undefined) return;
    this.#backups ??= new Backups({
      checkpoints,
      nameOf,
      replicas: this.#replicas,
      clock: this.#clock,
      timeoutMs: this.#timeoutMs,
    });
  }

  async ready(): Promise<void> {
    await this.#router.started;
    if (this.#router.fault) throw this.#router.fault;
  }

  now(): number {
    return this.#clock.now();
  }

  charge(call: Call): StoreVerdict | Promise<StoreVerdict> {
    return this.#charger.charge(call);
  }

  async status(call: Call): Promise<StoreStatus | undefined> {
    const known = this.#replicas.open('user', call.user);
    const answered = await Promise.all([known.refresh(), this.#leases.refresh(call)]);
    if (!answered.every(Boolean)) return this.ready().then(() => undefined);
    const restored = await this.#backups?.previewRestore(known, call.limits.at(this.now()));
    const user = this.#replicas.open('user', call.user);
    const now = this.now();
    // The view has the true cost of a call that has just ended, even if the store does not have it yet.
    return statusOf(call, restored ?? user.view(), (shared) => this.#leases.poolFor(call, shared, user, now), now);
  }

  update(table: Table, owner: string, update: Update, onCounted?: OnCounted): Promise<boolean> {
    const replica = this.#replicas.open(table, owner);
    // The holder's next call may fit now, so it must queue behind this update.
    replica.refusals?.delete(update.holder);
    return new Promise((resolve) => replica.submit(new UpdateStep(update, resolve, onCounted)));
  }

  async findHold(user: string, id: string): Promise<string | undefined> {
    const replica = this.#replicas.open('user', user);
    const find = (): string | undefined => findHold(replica.latest, id, this.now())?.data;
    // A saved hold never changes, and the update that closes it finds out whether it is still open.
    const known = find();
    if (known !== undefined || (await replica.sync())) return known ?? find();
    throw this.#unavailable('the hold could not be looked up');
  }

  async findHolds(user: string, prefix: string): Promise<SavedHold[]> {
    const replica = this.#replicas.open('user', user);
    await replica.sync();
    return findHolds(replica.latest, prefix, this.now());
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const replica = this.#replicas.open('user', user);
    if (!(await replica.sync())) await this.ready();
    const applied = new LimitSet(limits, ({ size }) => size).at(this.now());
    const state = (await this.#backups?.previewRestore(replica, applied)) ?? replica.latest;
    return limits.map((limit) => useOf(state, limit, this.now()));
  }

  async dryRun(user: string, calls: readonly Call[]): Promise<Verdict[]> {
    const known = this.#replicas.open('user', user);
    const answered = await Promise.all([known.refresh(), ...calls.map((call) => this.#leases.refresh(call))]);
    if (!answered.every(Boolean)) {
      await this.ready();
      throw this.#unavailable('use could not be read');
    }
    // One user's calls have the same limits, with different allowances.
    const restored = await this.#backups?.previewRestore(known, calls[0]?.limits.at(this.now()) ?? []);
    const replica = this.#replicas.open('user', user);
    const now = this.now();
    return verdictsOf(
      calls,
      restored ?? replica.view(),
      (call, shared) => this.#leases.poolFor(call, shared, replica, now),
      now,
    );
  }

  async readStates(owners: readonly StateOwner[]): Promise<OwnerState[]> {
    const replicas = owners.map(({ table, owner }) => this.#replicas.open(table, owner));
    const answered = await Promise.all(replicas.map((replica) => replica.sync()));
    if (answered.every(Boolean)) return replicas.map(({ latest }) => latest);
    await this.ready();
    throw this.#unavailable('use could not be read');
  }

  knownUse(table: Table, owner: string, holder: Holder, key: string): UseTotals {
    const replica = this.#replicas.open(table, owner);
    if (table === 'user') return totalsIn(replica.latest, holder, key, this.now());
    // The rest of a lease that has ended may still be on its way back.
    const { used, agents, held } = totalsIn(replica.view(), holder, key, this.now());
    const ofPeople = this.#leases.unspent(sharedLimitId(table, owner, undefined, key));
    const ofAgents = this.#leases.unspent(sharedLimitId(table, owner, ALL_AGENTS, key));
    const own = holder === undefined ? ofPeople : ofAgents;
    return { used: used - ofPeople - ofAgents, agents: agents - ofAgents, held: held - own };
  }

  async forget(user: User): Promise<void> {
    const erasure = erasureOf(user);
    // The first read lets this process's earlier records land before the erasure, and the second empties its replicas.
    if (!(await this.#sync(erasure))) throw this.#unavailable('use could not be erased');
    if (user.tenant === undefined) await this.#eraseInTenants(user.user);
    await this.#erase(userKey(user));
    await this.#sync(erasure);
    await this.#backups?.forget(user);
  }

  /** Until another process reads of the erasure, it may still settle an open hold. So what that wrote is erased too. */
  async finishForgetting(user: User): Promise<void> {
    await sleep(NOTICE_DELAY_MS);
    await this.forget(user);
  }

  async onErasedElsewhere(erasure: Erasure): Promise<void> {
    await this.#sync(erasure);
  }

  /** A nonce that the store takes is noted here too, so that this process still knows it if the store goes away. */
  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    if (!this.#nonces.use(signer, nonce, lifeMs)) return false;
    const digest = digestOf(nonce);
    const reply = await this.#router.command(
      (store) => store.nonceSlot(signer, digest),
      (store) => store.useNonce(signer, digest, Math.ceil(lifeMs), this.#clock.override()),
    );
    return reply?.result ?? true;
  }

  async exchange(topic: string, note: string, lifeMs: number): Promise<string[] | undefined> {
    const reply = await this.#router.command(
      (store) => store.noteSlot(topic),
      (store) => store.exchange(topic, this.#router.process, note, lifeMs, this.#clock.override()),
    );
    return reply?.result;
  }

  async flush(): Promise<void> {
    // A process that is never idle has other calls, and each of those flushes when it ends.
    const deadline = performance.now() + this.#timeoutMs + LAST_CHANCE_MS;
    const stored = async (): Promise<void> => {
      while (performance.now() < deadline && (!this.#router.isIdle || this.#hasOutbox())) await this.#pause();
    };
    this.#leases.end();
    await stored();
    await this.#backups?.flush();
    await stored();
  }

  async close(): Promise<void> {
    const deadline = performance.now() + LAST_CHANCE_MS;
    await this.#drain(deadline);
    await this.#backups?.close();
    await this.#drain(deadline);
    const lost = this.#withUnstoredBudgets().length;
    await this.#router.close();
    this.#leases.clear();
    this.#replicas.clear();
    this.#nonces.clear();
    if (lost > 0)
      throw this.#unavailable(`what ${lost} users and shared limits used of their budgets in the outage is lost`);
  }

  /** Brings this process's replicas of these users up to date, and says whether the store answered. */
  async #sync(erasure: Erasure): Promise<boolean> {
    const replicas = [...this.#replicas.all()].filter(
      ({ table, owner }) => table === 'user' && coversKey(erasure, owner),
    );
    return (await Promise.all(replicas.map((replica) => replica.sync().catch(() => true)))).every(Boolean);
  }

  #erase(key: string): Promise<void> {
    return this.#erasureStep(
      (store) => store.slotOf('user', key),
      (store) => store.erase('user', key),
    );
  }

  async #eraseInTenants(user: string): Promise<void> {
    await this.#router.started;
    for (const slot of this.#store.servers().values()) {
      let cursor: string | undefined;
      do {
        const step = await this.#erasureStep(
          () => slot,
          (store) => store.eraseInTenants(user, slot, cursor),
        );
        if (step instanceof QuotaError) throw step;
        cursor = step;
      } while (cursor !== undefined);
    }
  }

  async #erasureStep<T>(slotOf: (store: LogStore) => number, run: (store: LogStore) => Promise<T>): Promise<T> {
    const reply = await this.#router.command(slotOf, run);
    if (reply === undefined) throw this.#unavailable('use could not be erased');
    return reply.result;
  }

  #onHealth(server: string, error: Error | undefined): void {
    if (error === undefined) this.#outages.delete(server);
    else this.#outages.set(server, error);
    if (error === undefined) for (const replica of this.#replicas.all()) replica.resume();
    // A listener that throws must not stop the shard client that is reporting.
    const host = this.#host;
    queueMicrotask(() => host?.onHealth(server, error));
  }

  async #drain(deadline: number): Promise<void> {
    do {
      this.#leases.end();
      await this.#pause();
    } while (!this.#router.isIdle || (performance.now() < deadline && this.#hasOutbox()));
  }

  /** Whether some use is waiting for a server to come back. */
  #hasOutbox(): boolean {
    return !this.#router.isUp && [...this.#replicas.all()].some(({ unstored }) => unstored.length > 0);
  }

  #pause(): Promise<void> {
    return sleep(this.#router.isUp ? 1 : 20);
  }

  #withUnstoredBudgets(): Replica[] {
    if (this.#router.isUp) return [];
    const hasBudget = ({ update }: UpdateStep): boolean => update.changes.some(({ limit }) => isLongLived(limit));
    return [...this.#replicas.all()].filter(({ unstored }) => unstored.some(hasBudget));
  }

  #unavailable(what: string): QuotaError {
    return new QuotaError('counters-unavailable', `${what}: ${this.#store.name} does not answer`);
  }
}
