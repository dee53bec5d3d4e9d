import { setImmediate as nextTurn } from 'node:timers/promises';
import { QuotaError } from '../errors.ts';
import type { Limit } from '../quota/limit.ts';
import type { Checkpoints } from '../settings/checkpoints.ts';
import type { Charge, Counters, PoolUse, Table, Verdict } from './counters.ts';
import { MemoryCounters } from './memory.ts';
import { restore, snapshot } from './snapshot.ts';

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
  #started = false;
  #failing = false;
  #saving: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor({ settings, onError, now = Date.now }: EmbeddedCountersOptions) {
    super(now);
    this.#checkpoints = settings.checkpoints;
    this.#onError = onError;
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

  override async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    await this.#starting;
    return super.usage(user, limits);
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
    for await (const page of this.#checkpoints.load(now)) for (const checkpoint of page) restore(this, checkpoint);
    for (const pools of Object.values(this.pools)) pools.touched = [];
    this.#started = true;
    this.#timer = setInterval(() => {
      this.#saving ??= this.#save().finally(() => {
        this.#saving = undefined;
      });
    }, SAVE_MS).unref();
  }

  async #save(): Promise<void> {
    for (const [table, pools] of Object.entries(this.pools)) {
      const owners = pools.touched?.splice(0) ?? [];
      for (let i = 0; i < owners.length; i += OWNERS_A_WRITE) {
        const some = [...new Set(owners.slice(i, i + OWNERS_A_WRITE))];
        try {
          await this.#checkpoints.save(some.map((owner) => snapshot(this, table as Table, owner)));
        } catch (error) {
          pools.touched = [...new Set(owners.slice(i).concat(pools.touched ?? []))];
          if (!this.#failing) this.#onError?.(error as Error);
          this.#failing = true;
          return;
        }
        this.#failing = false;
        await nextTurn();
      }
    }
  }
}
