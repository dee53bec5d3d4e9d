import { setImmediate } from 'node:timers/promises';
import { beforeExit } from '../../common/before-exit.ts';
import { Mutex } from '../../common/mutex.ts';
import { DAY_MS } from '../../model/period.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Peak } from '../../settings/demand/store.ts';
import type { Settings } from '../../settings/settings.ts';
import { type ErasureMark, type Erasures, isErasedSince } from '../erasures.ts';

const WRITE_MS = 30_000;
const PEAKS_PER_WRITE = 200;
const MOST_QUICK_WRITES = 5;

interface Pending extends Peak {
  /** As `userKey` spells it. */
  readonly user: string;
  readonly noted: ErasureMark;
}

/** Keeps each user's highest demand since the last write, and stores it in batches. What fails is kept for the next. */
export class PeakWriter {
  readonly #settings: Settings;
  readonly #erasures: Erasures;
  readonly #pending = new Map<string, Pending>();
  readonly #expected = new Set<Promise<unknown>>();
  readonly #writing = new Mutex();
  /** Set by the first peak, so that nothing runs where no limit is in shadow mode. */
  #stop: (() => void) | undefined;
  #isWriting = false;

  constructor(settings: Settings, erasures: Erasures) {
    this.#settings = settings;
    this.#erasures = erasures;
  }

  note(user: string, key: string, size: number, at: number): void {
    const day = Math.floor(at / DAY_MS);
    const id = `${day} ${key} ${user}`;
    const known = this.#pending.get(id);
    if (known && known.size >= size && !isErasedSince(known.noted, user)) return;
    const account = known?.account ?? userOfKey(user);
    if (account === undefined) return;
    this.#pending.set(id, { account, key, day, size, user, noted: this.#erasures.mark });
    this.#stop ??= this.#start();
  }

  /** Has `flush` wait for an update of the counters, which may bring a peak. */
  expect(counting: Promise<unknown>): void {
    this.#expected.add(counting);
    void counting.then(() => this.#expected.delete(counting));
  }

  async flush(): Promise<void> {
    await Promise.all(this.#expected);
    await this.#writing.run(() => this.#write());
  }

  /** For a report, which should have this process's latest calls but not wait for a busy process's backlog. */
  async flushIfQuick(): Promise<void> {
    if (this.#pending.size <= MOST_QUICK_WRITES * PEAKS_PER_WRITE) await this.flush();
  }

  async close(): Promise<void> {
    await this.flush().catch((error: Error) =>
      process.emitWarning(`grantquota could not save the latest demand in shadow mode: ${error.message}`),
    );
    this.#stop?.();
  }

  #start(): () => void {
    const timer = setInterval(() => {
      // The settings' poll for changes is what reports a failing store.
      if (!this.#isWriting) this.flush().catch(() => {});
    }, WRITE_MS).unref();
    const cancelExitSave = beforeExit(() => this.flush());
    return () => {
      clearInterval(timer);
      cancelExitSave();
    };
  }

  async #write(): Promise<void> {
    const due = [...this.#pending];
    this.#isWriting = true;
    try {
      for (let start = 0; start < due.length; start += PEAKS_PER_WRITE) {
        if (start > 0) await setImmediate();
        const batch = due.slice(start, start + PEAKS_PER_WRITE);
        await this.#settings.demand.record(() =>
          batch.map(([, peak]) => peak).filter(({ noted, user }) => !isErasedSince(noted, user)),
        );
        for (const [id, peak] of batch) if (this.#pending.get(id) === peak) this.#pending.delete(id);
      }
    } finally {
      this.#isWriting = false;
    }
  }
}
