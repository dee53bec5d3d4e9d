import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { claimedElsewhere } from './database.ts';
import type { Queries } from './tables.ts';

const BEAT_MS = 500;
/** A holder that has been silent for so long is taken for dead. */
const SILENCE_MS = 3000;
/** The server's, since those of two processes may differ. */
const CLOCK = sql<number>`(extract(epoch from clock_timestamp()) * 1000)::float8`;

/** A claim on PostgreSQL. It is a row that its holder keeps fresh, since a session's lock does not pass a pooler. */
export class Heartbeat {
  readonly #queries: Queries;
  readonly #id = randomUUID();
  #held = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(queries: Queries) {
    this.#queries = queries;
  }

  async claim(): Promise<void> {
    if (this.#held) return;
    let firstBeat: number | undefined;
    while (!(await this.#take())) {
      const { holder, beat_at } = await this.#queries.selectFrom('claim').selectAll().executeTakeFirstOrThrow();
      firstBeat ??= beat_at;
      if (holder !== null && beat_at !== firstBeat) throw claimedElsewhere();
      await sleep(BEAT_MS / 5);
    }
    this.#held = true;
    this.#beatLater();
  }

  async check(queries: Queries): Promise<void> {
    if (!this.#held) return;
    const { holder } = await queries.selectFrom('claim').select('holder').executeTakeFirstOrThrow();
    if (holder !== this.#id) throw claimedElsewhere();
  }

  async release(): Promise<void> {
    if (!this.#held) return;
    this.#held = false;
    clearTimeout(this.#timer);
    // If this fails, the claim lapses by itself.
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

  #beatLater(): void {
    if (!this.#held) return;
    this.#timer = setTimeout(async () => {
      await this.#set({ beat_at: CLOCK }).catch(() => {});
      this.#beatLater();
    }, BEAT_MS).unref();
  }
}
