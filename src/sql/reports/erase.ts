import { type RawBuilder, sql } from 'kysely';
import type { Step } from '../../settings/reports/store.ts';
import type { Account } from '../../settings/store.ts';
import type { Database } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { pages, type Queries } from '../tables.ts';
import { type Amounts, BLOCK_LENGTH, COLUMNS, GRANT_LEVEL, LEVELS, type SeriesColumns, STEPS } from './schema.ts';
import { BLOCKS, blocksIn, idsOf, MEASURES, numbers, range, SERIES, seriesWith } from './series.ts';
import { Additions } from './write.ts';

const BOTH_STEPS: readonly Step[] = ['hour', 'day'];
const HAS_USE = sql.raw(COLUMNS.map((column) => `${column} <> 0`).join(' or '));

/**
 * Erases a user's use, and takes it out of every total. A total that was theirs alone goes too, since the id of an
 * agent can identify its user. The caller must hold `USE_LOCK`.
 */
export async function eraseUse(
  queries: Queries,
  defer: Defer,
  dialect: Database['dialect'],
  { user, tenant }: Account,
  now: number,
): Promise<void> {
  const measures = (await MEASURES.execute(queries)).rows.map(({ measure }) => measure);
  async function deleteSeries(level: number, which: RawBuilder<boolean>): Promise<void> {
    const { rows } = await sql<{ id: number | string }>`select s.id from ${SERIES} s where ${which}`.execute(queries);
    for (const page of pages(rows)) {
      const ids = numbers(page.map(({ id }) => Number(id)));
      for (const step of BOTH_STEPS) {
        const blocks = await everyBlock(queries, level, step, measures);
        await sql`delete from ${BLOCKS} as b where ${blocks} and b.series in ${ids}`.execute(queries);
      }
      await sql`delete from ${SERIES} where id in ${ids}`.execute(queries);
    }
  }

  const refunds = new Additions(now);
  for (const step of BOTH_STEPS) {
    const blocks = await everyBlock(queries, GRANT_LEVEL, step, measures);
    const { rows } = await sql<SeriesColumns & Amounts & { block: number; measure: string }>`
      select s.tenant_id, s.agent_id, s.operator_id, b.* from ${SERIES} s cross join ${BLOCKS} b
      where ${seriesWith(GRANT_LEVEL, { user, tenant })} and b.series = s.id and ${blocks}`.execute(queries);
    for (const row of rows) {
      // With no user among the ids, these are the series that users share.
      for (const series of refunds.seriesOf(idsOf(row))) {
        for (const [i, column] of COLUMNS.entries()) {
          const amount = row[column];
          if (amount) refunds.add(series, step, row.block * BLOCK_LENGTH + i, [[row.measure, -amount]]);
        }
      }
    }
  }
  refunds.write(defer, dialect);

  for (const [level, names] of LEVELS.entries()) {
    if (names.includes('user')) await deleteSeries(level, seriesWith(level, { user, tenant }));
    for (const page of pages(refunds.series.filter((series) => series.level === level))) {
      const days = await everyBlock(queries, level, 'day', measures);
      await deleteSeries(
        level,
        sql`s.series_key in (${sql.join(page.map(({ key }) => key))}) and not exists (
          select 1 from ${BLOCKS} b where ${days} and b.series = s.id and (${HAS_USE}))`,
      );
    }
  }
}

/** Picks all the blocks `b` of a level and step. */
async function everyBlock(
  queries: Queries,
  level: number,
  step: Step,
  measures: readonly string[],
): Promise<RawBuilder<boolean>> {
  const kind = sql`b.level = ${sql.lit(level)} and b.step = ${sql.lit(STEPS[step])}`;
  const { rows } = await sql<{ low: number | null; high: number | null }>`select
    (select min(block) from ${BLOCKS} b where ${kind}) as low,
    (select max(block) from ${BLOCKS} b where ${kind}) as high`.execute(queries);
  return blocksIn(level, step, range(rows[0]?.low ?? 0, rows[0]?.high ?? 0), measures);
}
