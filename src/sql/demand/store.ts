// A day's column holds `day × 2^40 + size`. A later day's value is thus above any earlier day's, so one rule, to keep the
// greater value, both raises a day's peak and replaces the day that had the column before.

import { type RawBuilder, sql } from 'kysely';
import { MAX_UNITS } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import { type DemandStore, KEPT_DAYS, type Peak, type PeakQuery } from '../../settings/demand/store.ts';
import type { ChangeLog } from '../change-log.ts';
import type { Database } from '../database.ts';
import { accountColumns, escaped, keyOf, pages, type Queries } from '../tables.ts';
import { columnOf } from './schema.ts';

/** Writers of peaks take this lock, and so does `forget`. */
export const DEMAND_LOCK = 'demand';

/** 2^40 is above `MAX_UNITS`. */
const SIZE_BITS = 40n;

const startOf = (day: number): bigint => BigInt(day) << SIZE_BITS;

export function demandIn(database: Database, log: ChangeLog): DemandStore {
  const greatest = sql.raw(database.dialect === 'sqlite' ? 'max' : 'greatest');

  async function raise(queries: Queries, day: number, peaks: readonly Peak[]): Promise<void> {
    const column = columnOf(day);
    const rows = peaks.map(({ account, key, size }) => ({
      ...accountColumns(account),
      limit_key: keyOf(key),
      expires_at: (day + KEPT_DAYS) * DAY_MS,
      [column]: sql<number>`cast(${String(startOf(day) + BigInt(size))} as bigint)`,
    }));
    const stored = sql.ref<number>(`demand.${column}`);
    const offered = sql.ref<number>(`excluded.${column}`);
    const expiresAt = sql<number>`${greatest}(${sql.ref('demand.expires_at')}, excluded.expires_at)`;
    await queries
      .insertInto('demand')
      .values(rows)
      .onConflict((conflict) =>
        conflict
          .columns(['limit_key', 'account_key'])
          .doUpdateSet({ [column]: offered, expires_at: expiresAt })
          .where(offered, '>', stored),
      )
      .execute();
  }

  /** A user's highest peak on these days. A column that still has an earlier day comes out below 0. */
  function highestOf({ firstDay, lastDay }: PeakQuery): RawBuilder<number> {
    const days = Array.from({ length: lastDay - firstDay + 1 }, (_, i) => firstDay + i);
    const sizes = days.map((day) => sql.raw(`${columnOf(day)} - ${startOf(day)}`));
    return sql`${greatest}(0, ${sql.join(sizes)})`;
  }

  return {
    record(peaks) {
      const { seen } = log;
      return database.writeUnsynced([DEMAND_LOCK], async (queries) => {
        const isErased = await log.erasedSince(queries, seen);
        const kept = peaks().filter(({ account }) => !isErased(account));
        for (const day of new Set(kept.map((peak) => peak.day))) {
          const ofDay = kept.filter((peak) => peak.day === day);
          for (const page of pages(ofDay)) await raise(queries, day, page);
        }
      });
    },
    async highest(query) {
      const ofTenant = query.tenant === undefined ? sql`true` : sql`tenant_id = ${escaped(query.tenant)}`;
      // The sizes come as one text, since a driver takes longer over a row than the database does.
      const [row] = await database.scan(sql<{ sizes: string | null }>`
        select string_agg(cast(${highestOf(query)} as text), ',') as sizes from ${sql.table('demand')}
        where limit_key = ${keyOf(query.key)} and ${ofTenant}`);
      const sizes: number[] = JSON.parse(`[${row?.sizes ?? ''}]`);
      // A larger value is of a day to come, and was written while a clock was ahead.
      return sizes.filter((size) => size > 0 && size <= MAX_UNITS);
    },
  };
}
