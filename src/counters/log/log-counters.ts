import { setTimeout as sleep } from 'node:timers/promises';
import { QuotaError } from '../../common/errors.ts';
import type { OwnerState } from '../../model/owner-state.ts';
import type { Update } from '../../model/update.ts';
import { accountOfCaller, spelledKey, type User, userKey } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { canonicalUserId } from '../../policy/letter-case.ts';
import { formerKeyOfMachine } from '../../upgrade/former-accounts.ts';
import {
  type Call,
  type Counters,
  type Host,
  NOT_LEASED,
  NOTICE_DELAY_MS,
  type OnCounted,
  type OwnerView,
  type ReadOptions,
  type ReadResult,
  type StateOwner,
  type StoreVerdict,
  sharedLimitId,
  type Table,
  type UserHandle,
} from '../counters.ts';
import { digestOfNonce, Nonces } from '../nonces.ts';
import { Backups } from './backups.ts';
import { Charger } from './charger.ts';
import { Clock } from './clock.ts';
import { isLasting } from './lasting-use.ts';
import { Leases } from './leases.ts';
import type { LogStore } from './log-store.ts';
import type { LogOptions } from './options.ts';
import type { Replica, ReplicaContext } from './replica.ts';
import { Replicas } from './replicas.ts';
import { ShardRouter } from './shard-router.ts';
import { UpdateStep } from './steps.ts';

/** How long `close` and `flush` wait for the store to come back, if this process has use that the store lacks. */
const LAST_CHANCE_MS = 2000;
/** Longer than an erasure takes, even with a search of many keys. */
const ERASURE_MS = 600_000;

/** Counters that many processes share through a store of logs. This puts the pieces together. */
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
  readonly #context: ReplicaContext;
  #host: Host | undefined;
  #backups: Backups | undefined;
  /** By server. An outage may begin before there is a host to tell. */
  readonly #outages = new Map<string, Error>();

  constructor(store: LogStore, { onOutage, timeoutMs, now }: LogOptions) {
    const clock = new Clock(now);
    const router = new ShardRouter(store, clock, timeoutMs, (server, error) => this.#onHealth(server, error));
    this.#context = {
      clock,
      onOutage,
      fault: () => router.fault,
      schedule: (replica, isRead) => router.schedule(replica, isRead),
      compactLater: (replica) => router.compactLater(replica),
      replaceLog: (replica, entryId, snapshot) => this.#replaceLog(replica, entryId, snapshot),
    };
    const replicas = new Replicas(this.#context);
    this.#store = store;
    this.#timeoutMs = timeoutMs;
    this.#clock = clock;
    this.#router = router;
    this.#replicas = replicas;
    this.#leases = new Leases(replicas, clock, onOutage);
    this.#charger = new Charger({ replicas, leases: this.#leases, clock });
    this.#nonces = new Nonces(() => clock.now());
  }

  attach(host: Host): void {
    this.#host = host;
    for (const [server, error] of this.#outages) queueMicrotask(() => host.onHealth(server, error));
    const { checkpoints } = host;
    const { volatile } = this.#store;
    if (checkpoints === undefined || volatile === undefined) return;
    this.#backups ??= new Backups({
      checkpoints,
      ...volatile,
      replicas: this.#replicas,
      clock: this.#clock,
      timeoutMs: this.#timeoutMs,
      onDamage: (place) => host.onDamage(place),
    });
    this.#context.backups = this.#backups;
  }

  async ready(): Promise<void> {
    await this.#router.started;
    if (this.#router.fault) throw this.#router.fault;
  }

  async check(): Promise<void> {
    await this.ready();
    const [outage] = this.#outages.values();
    if (outage) throw this.#unavailable(`the counter store could not be checked (${outage.message})`);
  }

  now(): number {
    return this.#clock.now();
  }

  open(user: string): UserHandle {
    return this.#replicas.open('user', user);
  }

  noteSpelling(caller: User): void {
    if (this.#store.format1 === undefined || canonicalUserId(caller.user) === caller.user) return;
    const account = accountOfCaller(caller);
    const replica = this.#replicas.open('user', userKey(account));
    if (replica.state.keys.length === 0) replica.spelling = spelledKey(account.user, account.tenant);
  }

  judge(call: Call): StoreVerdict | Promise<StoreVerdict> {
    return this.#charger.charge(call);
  }

  update(table: Table, owner: string, update: Update, onCounted?: OnCounted, handle?: UserHandle): Promise<boolean> {
    const replica = handle?.isDropped === false ? (handle as Replica) : this.#replicas.open(table, owner);
    // The holder's next call may fit now, so it must queue behind this update.
    replica.refusals?.delete(update.holder);
    return new Promise((resolve) => replica.submit(new UpdateStep(update, resolve, onCounted)));
  }

  restoring(table: Table, owner: string): Promise<void> | undefined {
    return this.#backups?.restoring(this.#replicas.open(table, owner));
  }

  async read(owners: readonly StateOwner[], { maxAgeMs = 0 }: ReadOptions = {}): Promise<ReadResult> {
    const replicas = owners.map(({ table, owner }) => this.#replicas.open(table, owner));
    const answered = await Promise.all(replicas.map((replica) => replica.refresh(maxAgeMs)));
    const outage = answered.every(Boolean) ? undefined : this.#unavailable('use could not be read');
    if (outage) await this.ready();
    // With no trip to the store, the true cost of a call that has just ended may still be on its way there.
    const stateOf = (replica: Replica): OwnerState => (maxAgeMs > 0 ? replica.view() : replica.latest);
    const restored = await Promise.all(replicas.map((replica) => this.#backups?.preview(replica)));
    const views = replicas.map((replica, i) => this.#viewOf(replica, restored[i] ?? stateOf(replica)));
    return { views, outage };
  }

  peek(table: Table, owner: string): OwnerView {
    const replica = this.#replicas.open(table, owner);
    // The rest of a lease that has ended may still be on its way back.
    return this.#viewOf(replica, table === 'user' ? replica.latest : replica.view());
  }

  async erase(user: User, announce: () => Promise<boolean>): Promise<void> {
    // The checkpoints go first, and none is saved until the end, or a call meanwhile would restore from them.
    await this.#backups?.erase(user, this.now() + ERASURE_MS);
    await this.#eraseLogs(user);
    if (await announce()) {
      // Until another process reads of the erasure, it may still settle an open hold. So what that wrote is erased too.
      await sleep(NOTICE_DELAY_MS);
      await this.#eraseLogs(user);
    }
    await this.#backups?.erase(user, this.now());
  }

  async onErasedElsewhere(erasure: Erasure): Promise<void> {
    for (const user of await this.#replicas.users.usersUnder(erasure)) {
      // The other process may be of an earlier release, which knows nothing of checkpoints.
      await Promise.all([this.#backups?.erase(user), this.#sync(user)]);
    }
  }

  /** A nonce that the store takes is noted here too, so that this process still knows it if the store goes away. */
  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    if (!this.#nonces.use(signer, nonce, lifeMs)) return false;
    const digest = digestOfNonce(nonce);
    const reply = await this.#router.command(
      (store) => store.nonceHashSlot(signer, digest),
      (store) => store.useNonce(signer, digest, Math.ceil(lifeMs), this.#clock.override()),
    );
    return reply?.result ?? true;
  }

  async exchange(topic: string, note: string, lifeMs: number): Promise<string[] | undefined> {
    const reply = await this.#router.command(
      (store) => store.noteHashSlot(topic),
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
    this.#router.compactNow();
    await stored();
    await this.#backups?.flush(stored);
  }

  async close(): Promise<void> {
    const deadline = performance.now() + LAST_CHANCE_MS;
    await this.#drain(deadline);
    await this.#backups?.close(() => this.#drain(deadline));
    const lost = this.#withUnstoredLastingUse().length;
    await this.#router.close();
    this.#leases.clear();
    this.#replicas.clear();
    this.#nonces.clear();
    if (lost > 0)
      throw this.#unavailable(`what ${lost} users and shared limits used of their budgets in the outage is lost`);
  }

  #viewOf({ table, owner }: Replica, state: OwnerState): OwnerView {
    return {
      state,
      leased: (holder, key) =>
        table === 'user' ? NOT_LEASED : this.#leases.unitsOf(sharedLimitId(table, owner, holder, key)),
    };
  }

  async #replaceLog({ table, owner }: Replica, entryId: string, snapshot: string): Promise<void> {
    const reply = await this.#router.command(
      (store) => store.hashSlotOf(table, owner),
      (store) => store.replace(table, owner, entryId, snapshot),
    );
    if (reply?.result) this.#host?.onDamage(this.#store.describe(table, owner));
  }

  async #eraseLogs(user: User): Promise<void> {
    // The first read lets this process's earlier records land before the erasure, and the second empties its replicas.
    if (!(await this.#sync(user))) throw this.#unavailable('use could not be erased');
    if (user.tenant === undefined) await this.#eraseInTenants(user.user);
    const formerKey = formerKeyOfMachine(userKey(user));
    if (formerKey !== undefined) {
      await this.#erasureStep(
        (store) => store.hashSlotOf('user', formerKey),
        async (store) => store.format1?.erase(formerKey),
      );
    }
    await this.#eraseLog(userKey(user));
    await this.#sync(user);
  }

  /** Brings this process's replicas of a user up to date, and says whether the store answered. */
  async #sync(user: User): Promise<boolean> {
    const replicas = this.#replicas.users.ofUser(user);
    return (await Promise.all(replicas.map((replica) => replica.sync().catch(() => true)))).every(Boolean);
  }

  #eraseLog(key: string): Promise<void> {
    return this.#erasureStep(
      (store) => store.hashSlotOf('user', key),
      (store) => store.erase('user', key),
    );
  }

  async #eraseInTenants(user: string): Promise<void> {
    await this.#router.started;
    for (const hashSlot of this.#store.servers().values()) {
      let cursor: string | undefined;
      do {
        const step = await this.#erasureStep(
          () => hashSlot,
          (store) => store.eraseInTenants(user, hashSlot, cursor),
        );
        if (step instanceof QuotaError) throw step;
        cursor = step;
      } while (cursor !== undefined);
    }
  }

  async #erasureStep<T>(hashSlotOf: (store: LogStore) => number, run: (store: LogStore) => Promise<T>): Promise<T> {
    const reply = await this.#router.command(hashSlotOf, run);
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
      this.#router.compactNow();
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

  #withUnstoredLastingUse(): Replica[] {
    if (this.#router.isUp) return [];
    const isOfLastingUse = ({ update }: UpdateStep): boolean =>
      update.changes.some(({ limit }) => isLasting(limit.key));
    return [...this.#replicas.all()].filter(({ unstored }) => unstored.some(isOfLastingUse));
  }

  #unavailable(what: string): QuotaError {
    return new QuotaError('counters-unavailable', `${what}: ${this.#store.name} does not answer`);
  }
}
