// A day's column holds `day × 2^40 + size`. A later day's value is thus above any earlier day's, so one rule, to keep the
// greater value, both raises a day's peak and replaces the day that had the column before.

import { type RawBuilder, sql } from 'kysely';
import { MAX_UNITS } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import { type DemandStore, KEPT_DAYS, type Peak, type PeakQuery } from '../../settings/demand/store.ts';
import type { Database, Dialect } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { accountColumns, escaped, keyOf, pages, type Queries } from '../tables.ts';
import { columnOf } from './schema.ts';

/** 0.2 takes this lock to write peaks, so `forget` takes it too. */
export const DEMAND_LOCK = 'demand';

/** 2^40 is above `MAX_UNITS`. */
const SIZE_BITS = 40n;

const startOf = (day: number): bigint => BigInt(day) << SIZE_BITS;

const greatestIn = (dialect: Dialect): RawBuilder<unknown> => sql.raw(dialect === 'sqlite' ? 'max' : 'greatest');

/** Keeps each peak that is above the stored one. No two may be for the same user, limit and day. */
export function writePeaks(queries: Queries, defer: Defer, dialect: Dialect, peaks: readonly Peak[]): void {
  for (const day of new Set(peaks.map((peak) => peak.day))) {
    const column = columnOf(day);
    const stored = sql.ref<number>(`demand.${column}`);
    const offered = sql.ref<number>(`excluded.${column}`);
    const expiresAt = sql<number>`${greatestIn(dialect)}(${sql.ref('demand.expires_at')}, excluded.expires_at)`;
    for (const page of pages(peaks.filter((peak) => peak.day === day))) {
      const rows = page.map(({ account, key, size }) => ({
        ...accountColumns(account),
        limit_key: keyOf(key),
        expires_at: (day + KEPT_DAYS) * DAY_MS,
        [column]: sql<number>`cast(${String(startOf(day) + BigInt(size))} as bigint)`,
      }));
      const insert = queries.insertInto('demand').values(rows);
      defer(
        insert.onConflict((conflict) =>
          conflict
            .columns(['limit_key', 'account_key'])
            .doUpdateSet({ [column]: offered, expires_at: expiresAt })
            .where(offered, '>', stored),
        ),
      );
    }
  }
}

export function demandIn(database: Database): DemandStore {
  /** A user's highest peak on these days. A column that still has an earlier day comes out below 0. */
  function highestOf({ firstDay, lastDay }: PeakQuery): RawBuilder<number> {
    const days = Array.from({ length: lastDay - firstDay + 1 }, (_, i) => firstDay + i);
    const sizes = days.map((day) => sql.raw(`${columnOf(day)} - ${startOf(day)}`));
    return sql`${greatestIn(database.dialect)}(0, ${sql.join(sizes)})`;
  }

  return {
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
