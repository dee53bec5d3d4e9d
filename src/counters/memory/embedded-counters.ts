import { setTimeout as sleep } from 'node:timers/promises';
import { atExit, beforeExit } from '../../common/before-exit.ts';
import { type Checkpoint, type Checkpoints, EMBEDDED } from '../../common/checkpoints.ts';
import { QuotaError } from '../../common/errors.ts';
import { Mutex } from '../../common/mutex.ts';
import { wallClock } from '../../common/time.ts';
import { loadSnapshot, takeSnapshot } from '../../model/snapshot.ts';
import type { User } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import { checkKeys } from '../../policy/faults.ts';
import { FORMER_MACHINES, machineOf } from '../../upgrade/former-accounts.ts';
import {
  type Call,
  type Counters,
  type Host,
  NOTICE_DELAY_MS,
  type ReadOptions,
  type ReadResult,
  type StateOwner,
  type StoreVerdict,
  type Table,
  unavailableVerdict,
} from '../counters.ts';
import { damageReporter } from '../damage.ts';
import { digestOfNonce } from '../nonces.ts';
import { Saver, stateIn, warnOfUnsaved } from '../saver.ts';
import { MemoryCounters, viewOf } from './memory-counters.ts';
import { StateTable } from './state-table.ts';

/** How many times `erase` checks whether the process that has the counters has erased the user. */
const ERASURE_CHECKS = 15;

/** A database's lock tells processes apart, but not two `createQuotas` that were given the same settings. */
const inUse = new WeakSet<Checkpoints>();

export interface EmbeddedCountersOptions {
  /** As `sqlSettings` gives them. Pass the same to `createQuotas`. */
  readonly settings: { readonly checkpoints: Checkpoints };
  /** Told when saving starts to fail. Counting goes on, and what was not saved is tried again. */
  readonly onError?: ((error: Error) => void) | undefined;
  readonly now?: (() => number) | undefined;
}

/** Counters in memory that are saved to the settings database, so that a restart hands out no fresh quota. */
export function embeddedCounters(options: EmbeddedCountersOptions): Counters {
  checkKeys(options, { settings: true, onError: true, now: true });
  const { settings, onError, now = wallClock } = options;
  return new EmbeddedCounters(settings.checkpoints, now, onError).takeAtOnce();
}

/** The counters of a `createQuotas` that names none: saved if the settings are in SQL, and else in memory alone. */
export function defaultCounters(checkpoints: Checkpoints | undefined, now: () => number): Counters {
  return checkpoints ? new EmbeddedCounters(checkpoints, now, warnOfUnsaved) : new MemoryCounters(now);
}

/**
 * One process at a time has these counters. It takes them at its first call, and if it cannot, the next call tries again.
 * Until then it reads what has been saved.
 */
class EmbeddedCounters extends MemoryCounters {
  readonly #checkpoints: Checkpoints;
  readonly #onError: EmbeddedCountersOptions['onError'];
  /** Held while the lock on the checkpoints is being taken, borrowed or given up. */
  readonly #locking = new Mutex();
  /** What machines that have not called since version 0.1 start with. See upgrade/former-accounts.ts. */
  readonly #formerMachines = new StateTable('user', () => this.now());
  /** Present while this process has the counters. */
  #saver: Saver | undefined;
  #taking: Promise<void> | undefined;
  #starting: Promise<void> | undefined;
  #isClosed = false;
  #onDamage = damageReporter();
  #cancelExitSaves: (() => void)[] = [];

  constructor(checkpoints: Checkpoints, now: () => number, onError: EmbeddedCountersOptions['onError']) {
    super(now);
    this.#checkpoints = checkpoints;
    this.#onError = onError;
  }

  attach(host: Host): void {
    this.#onDamage = host.onDamage;
  }

  /** `ready` reports a failure. */
  takeAtOnce(): this {
    this.#starting = this.#take();
    this.#starting.catch(() => {});
    return this;
  }

  override async ready(): Promise<void> {
    await this.#starting;
  }

  override judge(call: Call): StoreVerdict | Promise<StoreVerdict> {
    if (!this.#saver) return this.#takeAndJudge(call);
    this.#carryOver(call.user);
    return super.judge(call);
  }

  /** New terms for credit come just before a call, and must meet the ledger that was saved. That call reports any failure. */
  override update(...change: Parameters<Counters['update']>): boolean | Promise<boolean> {
    if (this.#saver || change[2].terms === undefined) return super.update(...change);
    return this.#take().then(
      () => super.update(...change),
      () => false,
    );
  }

  override async read(owners: readonly StateOwner[], { beforeWrite }: ReadOptions = {}): Promise<ReadResult> {
    const outage = beforeWrite ? await this.#takeUnlessAway() : void (await this.#locking.idle());
    for (const { table, owner } of owners) if (table === 'user') this.#carryOver(owner);
    if (this.#saver || outage) return { ...(await super.read(owners)), outage };
    const saved = await this.#checkpoints.get(EMBEDDED, owners).catch(unavailable('read'));
    return { views: saved.map((found) => viewOf(found && stateIn(found, this.#onDamage))) };
  }

  override async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    await this.#take();
    const digest = digestOfNonce(nonce).toString('base64url');
    if (!(await super.claimNonce(signer, digest, lifeMs))) return false;
    const [now, expiresAt] = [() => this.now(), Math.ceil(this.now() + lifeMs)];
    this.#saver?.add({
      isUnsaved: false,
      get isDropped() {
        return expiresAt <= now();
      },
      toCheckpoint: (version) => ({
        table: 'nonce',
        owner: `${digest} ${signer}`,
        version,
        data: `${expiresAt}`,
        expiresAt,
      }),
    });
    return true;
  }

  /** If another process has the counters, this waits until that process has erased the user. */
  override async erase(user: User, announce: () => Promise<boolean>): Promise<void> {
    await this.#locking.run(async () => this.#saver && this.eraseHere(user));
    // The process that has the counters forgets a state once it has expired, and so cannot erase its row.
    const isForgotten = (saved: Checkpoint): boolean => stateIn(saved, this.#onDamage).expiresAt <= this.now();
    const isErased = await this.#checkpoints.watchErasure(EMBEDDED, user, isForgotten).catch(unavailable('erased'));
    await announce();
    for (let checks = 0; checks < ERASURE_CHECKS; checks++) {
      // The lock is tried first each time: its holder may have saved and ended before it read of the erasure.
      if (await this.#locking.run(() => this.#eraseUnlessLocked(user))) return;
      if (checks > 0 && (await isErased().catch(unavailable('erased')))) return;
      await sleep(NOTICE_DELAY_MS);
    }
    throw new QuotaError(
      'counters-unavailable',
      'use could not be erased: the process that has the counters does not respond; stop it, and try again',
    );
  }

  override onErasedElsewhere(erasure: Erasure): Promise<void> {
    return this.#locking.run(async () => {
      for (const machine of await this.#formerMachines.usersUnder(erasure)) await this.eraseHere(machine);
      await super.onErasedElsewhere(erasure);
    });
  }

  async flush(): Promise<void> {
    await this.#saver?.flush();
  }

  override async close(): Promise<void> {
    // Calls that wait for the counters are judged first.
    if (this.#taking) await this.#takeUnlessAway().catch(() => {});
    this.#isClosed = true;
    return this.#locking.run(async () => {
      const saver = this.#saver;
      await saver?.close();
      await this.#giveUp();
      if (saver?.failure === undefined) return;
      const { failure, savedAt, unsaved } = saver;
      const lost = `lost since ${new Date(savedAt).toISOString()}: the use of ${unsaved} users, shared limits and nonces`;
      const message = `counters could not be saved (${failure.message}); ${lost}`;
      throw new QuotaError('counters-unavailable', message, { cause: failure });
    });
  }

  /** Resolves once no restart can bring the user's counters back. */
  protected override async eraseHere(user: User): Promise<void> {
    for (const former of this.#formerMachines.ofUser(machineOf(user))) this.#formerMachines.delete(former);
    await super.eraseHere(user);
    await this.#saver?.betweenWrites(() => this.#checkpoints.erase(user)).catch(unavailable('erased'));
    // The user may have called again meanwhile, and that use must be saved anew.
    for (const state of this.tables.user.ofUser(user)) this.#saver?.add(state);
  }

  async #eraseUnlessLocked(user: User): Promise<boolean> {
    try {
      // A first call may have taken the counters since the erasure began, and read the user's use.
      if (this.#saver) await this.eraseHere(user);
      else await this.#claim().then(() => this.#checkpoints.erase(user).finally(() => this.#release()));
      return true;
    } catch (error) {
      return isLockedElsewhere(error) ? false : unavailable('erased')(error as Error);
    }
  }

  /** While saved use cannot be read, calls are refused, since a budget may be spent. */
  async #takeAndJudge(call: Call): Promise<StoreVerdict> {
    if (await this.#takeUnlessAway()) return unavailableVerdict(this.now());
    this.#carryOver(call.user);
    return super.judge(call);
  }

  #carryOver(owner: string): void {
    const former = this.#formerMachines.size > 0 ? this.#formerMachines.find(owner) : undefined;
    if (former === undefined) return;
    this.#formerMachines.delete(former);
    loadSnapshot(this.tables.user.edit(owner), takeSnapshot(former));
  }

  /** Gives the error if the database is away, and rejects if another process has the counters. */
  #takeUnlessAway(): Promise<QuotaError | undefined> {
    return this.#take().then(
      () => undefined,
      (error: QuotaError) => (error.code === 'settings-unavailable' ? error : Promise.reject(error)),
    );
  }

  #take(): Promise<void> {
    this.#taking ??= this.#locking
      .run(() => this.#claimAndLoad())
      .catch((error) => {
        this.#taking = undefined;
        return unavailable('reached')(error);
      });
    return this.#taking;
  }

  async #claimAndLoad(): Promise<void> {
    if (this.#isClosed) throw new Error('they have been closed');
    await this.#claim();
    // A hold from before another process took over may have been settled here since.
    await super.close();
    const saver: Saver = new Saver(this.#checkpoints, EMBEDDED, (error) => this.#onSaveError(saver, error));
    try {
      for await (const page of this.#checkpoints.all(EMBEDDED)) {
        for (const checkpoint of page) this.#load(checkpoint);
        saver.version = Math.max(saver.version, ...page.map(({ version }) => version));
      }
      for await (const page of this.#checkpoints.all(FORMER_MACHINES)) {
        for (const former of page.filter(({ owner }) => !this.tables.user.find(owner)))
          stateIn(former, this.#onDamage, this.#formerMachines.open(former.owner));
      }
    } catch (error) {
      this.#formerMachines.clear();
      await Promise.all([super.close(), this.#release()]);
      throw error;
    }
    this.#setSaver(saver);
    const saveOrReject = async (): Promise<void> => {
      if (saver.unsaved > 0) await saver.flush();
      if (saver.failure) throw saver.failure;
    };
    this.#cancelExitSaves = [beforeExit(saveOrReject), atExit(() => saver.saveAtExit())];
  }

  #load(checkpoint: Checkpoint): void {
    const { table, owner, data } = checkpoint;
    if (table !== 'nonce') return void stateIn(checkpoint, this.#onDamage, this.tables[table as Table].open(owner));
    const space = owner.indexOf(' ');
    void super.claimNonce(owner.slice(space + 1), owner.slice(0, space), Number(data) - this.now());
  }

  /** A process that was frozen may find that another has taken over. It must not go on counting alone. */
  #onSaveError(saver: Saver, error: Error): void {
    if (isLockedElsewhere(error)) void this.#locking.run(async () => this.#saver === saver && this.#giveUp());
    if (saver.failure === undefined) this.#onError?.(error);
  }

  /** Forgets the counters, and frees the lock if this process has it. */
  async #giveUp(): Promise<void> {
    const saver = this.#saver;
    this.#setSaver(undefined);
    this.#taking = undefined;
    for (const cancel of this.#cancelExitSaves.splice(0)) cancel();
    this.#formerMachines.clear();
    await super.close();
    if (saver) await this.#release();
  }

  #setSaver(saver: Saver | undefined): void {
    this.#saver = saver;
    for (const table of Object.values(this.tables)) table.saver = saver;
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
}

function isLockedElsewhere(error: unknown): boolean {
  return error instanceof QuotaError && error.code === 'store-misconfigured';
}

/** Throws a failure of the database as a `QuotaError`. */
function unavailable(what: 'read' | 'erased' | 'reached'): (cause: Error) => never {
  return (cause) => {
    if (cause instanceof QuotaError) throw cause;
    throw new QuotaError('settings-unavailable', `saved counters could not be ${what}: ${cause.message}`, { cause });
  };
}
