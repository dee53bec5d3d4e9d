import { WriteBuffer } from '../../common/write-buffer.ts';
import { type ErasureMark, type Erasures, isErasedSince } from '../../engine/erasures.ts';
import { DAY_MS } from '../../model/period.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Peak } from '../../settings/demand/store.ts';
import type { Settings } from '../../users/settings.ts';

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
  readonly #erasures: Erasures;
  readonly #pending: WriteBuffer<Pending>;
  readonly #expected = new Set<Promise<unknown>>();

  constructor(settings: Settings, erasures: Erasures) {
    this.#erasures = erasures;
    this.#pending = new WriteBuffer({
      delayMs: WRITE_MS,
      batchSize: PEAKS_PER_WRITE,
      write: (peaks) => settings.demand.record(() => peaks.filter(({ noted, user }) => !isErasedSince(noted, user))),
    });
  }

  note(user: string, key: string, size: number, at: number): void {
    const day = Math.floor(at / DAY_MS);
    const id = `${day} ${key} ${user}`;
    const known = this.#pending.get(id);
    if (known && known.size >= size && !isErasedSince(known.noted, user)) return;
    const account = known?.account ?? userOfKey(user);
    if (account === undefined) return;
    this.#pending.set(id, { account, key, day, size, user, noted: this.#erasures.mark });
  }

  /** Has `flush` wait for an update of the counters, which may bring a peak. */
  expect(counting: Promise<unknown>): void {
    this.#expected.add(counting);
    void counting.then(() => this.#expected.delete(counting));
  }

  async flush(): Promise<void> {
    await Promise.all(this.#expected);
    await this.#pending.flush();
  }

  /** For a report, which should have this process's latest calls but not wait for a busy process's backlog. */
  async flushIfQuick(): Promise<void> {
    if (this.#pending.size <= MOST_QUICK_WRITES * PEAKS_PER_WRITE) await this.flush();
  }

  async close(): Promise<void> {
    await Promise.all(this.#expected);
    await this.#pending.close().catch((error: Error) => {
      process.emitWarning(`grantquota could not save the latest demand in shadow mode: ${error.message}`);
    });
  }
}
