import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { lockedElsewhere } from './database.ts';
import type { Queries } from './tables.ts';

const HEARTBEAT_MS = 500;
/** A holder with no heartbeat for this long is taken for dead. */
const SILENCE_MS = 3000;
/** The database server's time, in Unix milliseconds. The clocks of two processes may differ. */
const CLOCK = sql<number>`(extract(epoch from clock_timestamp()) * 1000)::float8`;

/**
 * The lock on the checkpoints in PostgreSQL: the one row of the `claim` table, which its holder renews with a
 * heartbeat. A session's advisory lock would not work through a transaction pooler.
 */
export class CheckpointLock {
  readonly #queries: Queries;
  readonly #id = randomUUID();
  #held = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(queries: Queries) {
    this.#queries = queries;
  }

  async acquire(): Promise<void> {
    if (this.#held) return;
    let firstHeartbeat: number | undefined;
    while (!(await this.#take())) {
      const { holder, beat_at } = await this.#queries.selectFrom('claim').selectAll().executeTakeFirstOrThrow();
      firstHeartbeat ??= beat_at;
      if (holder !== null && beat_at !== firstHeartbeat) throw lockedElsewhere();
      await sleep(HEARTBEAT_MS / 5);
    }
    this.#held = true;
    this.#scheduleHeartbeat();
  }

  async check(queries: Queries): Promise<void> {
    if (!this.#held) return;
    const { holder } = await queries.selectFrom('claim').select('holder').executeTakeFirstOrThrow();
    if (holder !== this.#id) throw lockedElsewhere();
  }

  async release(): Promise<void> {
    if (!this.#held) return;
    this.#held = false;
    clearTimeout(this.#timer);
    // If this fails, the lock expires after `SILENCE_MS`.
    await this.#set({ holder: null, beat_at: 0 }).catch(() => {});
  }

  async #take(): Promise<boolean> {
    const { numUpdatedRows } = await this.#queries
      .updateTable('claim')
      .set({ holder: this.#id, beat_at: CLOCK })
      .where(sql<boolean>`beat_at < ${CLOCK} - ${SILENCE_MS}`)
      .executeTakeFirstOrThrow();
    return numUpdatedRows > 0;
  }

  #set(columns: { holder?: null; beat_at: number | typeof CLOCK }): Promise<unknown> {
    return this.#queries.updateTable('claim').set(columns).where('holder', '=', this.#id).execute();
  }

  #scheduleHeartbeat(): void {
    if (!this.#held) return;
    this.#timer = setTimeout(async () => {
      await this.#set({ beat_at: CLOCK }).catch(() => {});
      this.#scheduleHeartbeat();
    }, HEARTBEAT_MS).unref();
  }
}
