import { atExit, beforeExit } from '../../common/before-exit.ts';
import type { Checkpoints } from '../../common/checkpoints.ts';
import { QuotaError } from '../../common/errors.ts';
import type { Verdict } from '../../model/explain.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Call, Counters } from '../counters.ts';
import { digestOf } from '../nonces.ts';
import { type Expiring, Journal } from './journal.ts';
import { MemoryCounters } from './memory-counters.ts';
import { Saver } from './saver.ts';

const SAVE_MS = 500;

/** A stored format, which every later release must read. */
type UsedNonce = [key: string, signer: string, digest: string, expiresAt: number];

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
  readonly #saver: Saver;
  readonly #nonces: Journal;
  readonly #onError: EmbeddedCountersOptions['onError'];
  readonly #starting: Promise<void>;
  readonly #now: () => number;
  #unsavedNonces: Expiring[] = [];
  #started = false;
  /** Why the latest save failed, if it did. */
  #failure: Error | undefined;
  #savedAt = Date.now();
  #saving: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #cancelExitSaves: (() => void)[] = [];

  constructor({ settings, onError, now = Date.now }: EmbeddedCountersOptions) {
    super(now);
    this.#saver = new Saver(settings.checkpoints, this.tables, now);
    this.#nonces = new Journal(settings.checkpoints, 'nonces', now);
    this.#onError = onError;
    this.#now = now;
    this.#starting = this.#start(settings.checkpoints);
    // A failure to start is reported by each call that waits for the start.
    this.#starting.catch(() => {});
  }

  override ready(): Promise<void> {
    return this.#starting;
  }

  override judge(call: Call): Verdict | Promise<Verdict> {
    return this.#started ? super.judge(call) : this.#starting.then(() => super.judge(call));
  }

  override async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    await this.#starting;
    const digest = digestOf(nonce).toString('base64url');
    const isFirst = await super.claimNonce(signer, digest, lifeMs);
    const expiresAt = Math.ceil(this.#now() + lifeMs);
    const entry: UsedNonce = [`${digest} ${signer}`, signer, digest, expiresAt];
    if (isFirst) this.#unsavedNonces.push({ entry, expiresAt });
    return isFirst;
  }

  /** Resolves once no restart can bring the user's counters back. */
  override async onErasedElsewhere(erasure: Erasure): Promise<void> {
    await this.#starting;
    await super.onErasedElsewhere(erasure);
    // A save that is under way may still write the user's old state.
    await this.#saving;
    await this.#saver.erase(erasure).catch((cause) => {
      throw new QuotaError('settings-unavailable', `counters could not be erased: ${cause.message}`, { cause });
    });
  }

  async flush(): Promise<void> {
    // A save that is under way may have missed the latest use.
    await this.#saving;
    if (this.#started) await this.#saveUnlessSaving();
  }

  override async close(): Promise<void> {
    await this.#starting.catch(() => {});
    clearInterval(this.#timer);
    await this.flush();
    for (const cancel of this.#cancelExitSaves) cancel();
    const { unsaved } = this.#saver;
    await this.#saver.close();
    await super.close();
    if (this.#failure === undefined) return;
    const lost = `the use of ${unsaved} users and shared limits, and ${this.#unsavedNonces.length} nonces`;
    const message = `counters could not be saved (${this.#failure.message}); lost since ${new Date(this.#savedAt).toISOString()}: ${lost}`;
    throw new QuotaError('counters-unavailable', message, { cause: this.#failure });
  }

  async #start(checkpoints: Checkpoints): Promise<void> {
    await checkpoints.claim();
    await this.#saver.resume();
    await this.#nonces.resume((entry) => {
      const [, signer, digest, expiresAt] = entry as UsedNonce;
      void super.claimNonce(signer, digest, expiresAt - this.#now());
    });
    this.#started = true;
    this.#timer = setInterval(() => this.#saveUnlessSaving(), SAVE_MS).unref();
    this.#cancelExitSaves = [beforeExit(() => this.#saveBeforeExit()), atExit(() => this.#saveAtExit())];
  }

  async #saveBeforeExit(): Promise<void> {
    if (this.#saver.unsaved + this.#unsavedNonces.length === 0) return;
    await this.flush();
    if (this.#failure) throw this.#failure;
  }

  #saveAtExit(): void {
    this.#saver.saveAtExit();
    this.#nonces.appendAtExit(this.#unsavedNonces);
  }

  #saveUnlessSaving(): Promise<void> {
    this.#saving ??= this.#save().finally(() => {
      this.#saving = undefined;
    });
    return this.#saving;
  }

  async #save(): Promise<void> {
    try {
      await this.#saver.save();
      await this.#saveNonces();
      this.#failure = undefined;
      this.#savedAt = Date.now();
    } catch (error) {
      if (this.#failure === undefined) this.#onError?.(error as Error);
      this.#failure = error as Error;
      // However long the outage, this list holds no more than the live nonces.
      this.#unsavedNonces = this.#unsavedNonces.filter(({ expiresAt }) => expiresAt > this.#now());
    }
  }

  async #saveNonces(): Promise<void> {
    const nonces = [...this.#unsavedNonces];
    await this.#nonces.append(nonces);
    this.#unsavedNonces.splice(0, nonces.length);
  }
}
