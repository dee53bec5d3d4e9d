import { setImmediate as nextTurn } from 'node:timers/promises';
import { QuotaError } from '../errors.ts';
import type { Limit } from '../quota/limit.ts';
import type { Checkpoint, Checkpoints } from '../settings/checkpoints.ts';
import type { Charge, Counters, PoolUse, Table, Verdict } from './counters.ts';
import { MemoryCounters } from './memory.ts';
import { digestOf } from './nonces.ts';
import { nonceCheckpoint, nonceOf, restore, snapshot } from './snapshot.ts';

const SAVE_MS = 500;
/** Small enough that a write never holds up calls for long. */
const OWNERS_A_WRITE = 200;

export interface EmbeddedCountersOptions {
  /** As `sqlSettings` gives them. Pass the same to `createQuotas`. */
  readonly settings: { readonly checkpoints: Checkpoints };
  /** Told when saving starts to fail. Counting goes on, and what was not saved is tried again. */
  readonly onError?: ((error: Error) => void) | undefined;
  readonly now?: (() => number) | undefined;
}

/** Counters in memory that are saved to the settings database, so that a restart hands out no fresh quota. */
export function embeddedCounters(options: EmbeddedCountersOptions): Counters {
  return new EmbeddedCounters(options);
}

class EmbeddedCounters extends MemoryCounters {
  readonly #checkpoints: Checkpoints;
  readonly #onError: EmbeddedCountersOptions['onError'];
  readonly #starting: Promise<void>;
  readonly #now: () => number;
  #unsavedNonces: Checkpoint[] = [];
  #started = false;
  #failing = false;
  #saving: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor({ settings, onError, now = Date.now }: EmbeddedCountersOptions) {
    super(now);
    this.#checkpoints = settings.checkpoints;
    this.#onError = onError;
    this.#now = now;
    this.#starting = this.#start(now());
    // Whoever uses the counters hears of a failure to start.
    this.#starting.catch(() => {});
  }

  override ready(): Promise<void> {
    return this.#starting;
  }

  override charge(charge: Charge): Verdict | Promise<Verdict> {
    return this.#started ? this.decide(charge, 'charge') : this.#starting.then(() => this.decide(charge, 'charge'));
  }

  override admit(...call: Parameters<MemoryCounters['admit']>): ReturnType<MemoryCounters['admit']> {
    return this.#started ? super.admit(...call) : undefined;
  }

  override async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    await this.#starting;
    return super.usage(user, limits);
  }

  override async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    await this.#starting;
    const digest = digestOf(nonce).toString('base64url');
    const isFirst = await super.claimNonce(signer, digest, lifeMs);
    if (isFirst) this.#unsavedNonces.push(nonceCheckpoint(signer, digest, Math.ceil(this.#now() + lifeMs)));
    return isFirst;
  }

  /** Resolves once no restart can bring the user's counters back. */
  override async forget(user: string): Promise<void> {
    await this.#starting;
    await super.forget(user);
    // A save under way may have the user's old state in hand.
    await this.#saving;
    await this.#checkpoints.save([snapshot(this, 'user', user)]).catch((cause) => {
      throw new QuotaError('settings-unavailable', `counters could not be erased: ${cause.message}`, { cause });
    });
  }

  override async close(): Promise<void> {
    await this.#starting.catch(() => {});
    clearInterval(this.#timer);
    await this.#saving;
    await this.#save();
    await super.close();
  }

  async #start(now: number): Promise<void> {
    await this.#checkpoints.claim();
    for await (const page of this.#checkpoints.load(now)) {
      for (const checkpoint of page) {
        const nonce = nonceOf(checkpoint);
        if (nonce) await super.claimNonce(...nonce, checkpoint.expiresAt - now);
        else restore(this, checkpoint);
      }
    }
    for (const pools of Object.values(this.pools)) pools.touched = [];
    this.#started = true;
    this.#timer = setInterval(() => {
      this.#saving ??= this.#save().finally(() => {
        this.#saving = undefined;
      });
    }, SAVE_MS).unref();
  }

  async #save(): Promise<void> {
    try {
      await this.#savePools();
      await this.#saveNonces();
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) this.#onError?.(error as Error);
      this.#failing = true;
      // However long the outage, this list holds no more than the live nonces.
      this.#unsavedNonces = this.#unsavedNonces.filter(({ expiresAt }) => expiresAt > this.#now());
    }
  }

  async #savePools(): Promise<void> {
    for (const [table, pools] of Object.entries(this.pools)) {
      const owners = pools.touched?.splice(0) ?? [];
      for (let i = 0; i < owners.length; i += OWNERS_A_WRITE) {
        const some = [...new Set(owners.slice(i, i + OWNERS_A_WRITE))];
        try {
          await this.#checkpoints.save(some.map((owner) => snapshot(this, table as Table, owner)));
        } catch (error) {
          pools.touched = [...new Set(owners.slice(i).concat(pools.touched ?? []))];
          throw error;
        }
        await nextTurn();
      }
    }
  }

  async #saveNonces(): Promise<void> {
    const nonces = [...this.#unsavedNonces];
    await this.#checkpoints.save(nonces);
    this.#unsavedNonces.splice(0, nonces.length);
  }
}
