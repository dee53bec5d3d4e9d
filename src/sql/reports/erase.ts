import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import type { Step } from '../../settings/reports/store.ts';
import type { Account } from '../../settings/rows.ts';
import { type Database, tableOf } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { keyOfJson, pages, type Queries } from '../tables.ts';
import { type Amounts, COLUMNS, GRANT_LEVEL, LEVELS, type SeriesColumns, STEPS } from './schema.ts';
import { BLOCKS, blocksIn, idsOf, MEASURES, namesOfSeries, numbers, range, SERIES, seriesWith } from './series.ts';
import { addToBlocks, amountAt, isKept, SERIES_ID } from './write.ts';

type GrantBlock = SeriesColumns & Amounts & { block: number; measure: string };
type Refund = [key: string, level: number, step: number, block: number, measure: string, ...amounts: number[]];
type Refunds = Map<string, Refund>;
const FIRST_AMOUNT = 5;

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
        defer(sql`delete from ${BLOCKS} as b where ${blocks} and b.series in ${ids}`);
      }
      defer(sql`delete from ${SERIES} where id in ${ids}`);
    }
  }

  const refunds: Refunds = new Map();
  for (const step of BOTH_STEPS) {
    const blocks = await everyBlock(queries, GRANT_LEVEL, step, measures);
    const { rows } = await sql<GrantBlock>`
      select s.tenant_id, s.agent_id, s.operator_id, b.* from ${SERIES} s cross join ${BLOCKS} b
      where ${seriesWith(GRANT_LEVEL, { user, tenant })} and b.series = s.id and ${blocks}`.execute(queries);
    for (const row of rows) addRefunds(refunds, row, step, now);
  }
  const amounts = sql.raw(COLUMNS.map((_, i) => amountAt(FIRST_AMOUNT + i)).join());
  for (const page of pages([...refunds.values()])) {
    const select = sql`select cast(value->>1 as integer), cast(value->>2 as integer), cast(value->>3 as integer),
      value->>4, ${SERIES_ID}, ${amounts} from ${tableOf(page, dialect)} where ${SERIES_ID} is not null`;
    defer(addToBlocks(COLUMNS, select));
  }

  for (const [level, names] of LEVELS.entries()) {
    if (names.includes('user')) await deleteSeries(level, seriesWith(level, { user, tenant }));
    const keys = new Set([...refunds.values()].filter((refund) => refund[1] === level).map(([key]) => key));
    for (const page of pages([...keys])) {
      const days = await everyBlock(queries, level, 'day', measures);
      await deleteSeries(
        level,
        sql`s.series_key in (${sql.join(page)}) and not exists (
          select 1 from ${BLOCKS} b where ${days} and b.series = s.id and (${HAS_USE}))`,
      );
    }
  }
}

/** Takes one block of a grant out of each total that it counts in. */
function addRefunds(refunds: Refunds, row: GrantBlock, step: Step, now: number): void {
  // With no user among the ids, these are the series that users share.
  for (const [level, name] of namesOfSeries(idsOf(row)).entries()) {
    if (name === undefined || !isKept(level, step, row.block, now)) continue;
    const first: Refund = [keyOfJson(name), level, STEPS[step], row.block, row.measure];
    const refund = getOrInsert(refunds, JSON.stringify(first), () => first);
    for (const [i, column] of COLUMNS.entries()) {
      const [place, amount] = [FIRST_AMOUNT + i, row[column]];
      if (amount) refund[place] = ((refund[place] as number | undefined) ?? 0) - amount;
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
    (select block from ${BLOCKS} b where ${kind} order by block limit 1) as low,
    (select block from ${BLOCKS} b where ${kind} order by block desc limit 1) as high`.execute(queries);
  return blocksIn(level, step, range(rows[0]?.low ?? 0, rows[0]?.high ?? 0), measures);
}
