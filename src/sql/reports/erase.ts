import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import { digestOfJson } from '../../settings/digest.ts';
import type { Step } from '../../settings/reports/store.ts';
import { erasedIds } from '../../settings/reports/use.ts';
import type { Account } from '../../settings/rows.ts';
import { type Dialect, tableOf } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { pages, type Queries } from '../tables.ts';
import { type Amounts, COLUMNS, GRANT_LEVEL, LEVELS, type SeriesColumns, STEPS } from './schema.ts';
import { BLOCKS, blocksIn, idsOf, MEASURES, namesOfSeries, numbers, range, SERIES, seriesWith } from './series.ts';
import { addSeries, addToBlocks, amountAt, LAST_DAY, SERIES_ID, type SeriesRow, seriesRow } from './write.ts';

type GrantBlock = SeriesColumns & Amounts & { block: number; measure: string; last_day: number };
/** What to add to one row of blocks. */
type Addition = [key: string, level: number, step: number, block: number, measure: string, ...amounts: number[]];
const FIRST_AMOUNT = 5;

interface Moves {
  readonly additions: Map<string, Addition>;
  /** The series that use is moved to, by name. */
  readonly series: Map<string, SeriesRow>;
}

const BOTH_STEPS: readonly Step[] = ['hour', 'day'];
const HAS_USE = sql.raw(COLUMNS.map((column) => `${column} <> 0`).join(' or '));

/**
 * Moves a user's use to `erasedIds`, which leaves the totals of tenants and operators as they are. An agent that had no
 * other use is erased too. The caller must hold `USE_LOCK`.
 */
export async function eraseUse(
  queries: Queries,
  defer: Defer,
  dialect: Dialect,
  { user, tenant }: Account,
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

  const moves: Moves = { additions: new Map(), series: new Map() };
  for (const step of BOTH_STEPS) {
    const blocks = await everyBlock(queries, GRANT_LEVEL, step, measures);
    const { rows } = await sql<GrantBlock>`
      select s.tenant_id, s.agent_id, s.operator_id, s.last_day, b.* from ${SERIES} s cross join ${BLOCKS} b
      where ${seriesWith(GRANT_LEVEL, { user, tenant })} and b.series = s.id and ${blocks}`.execute(queries);
    for (const row of rows) addMoves(moves, row, step);
  }
  for (const [level, names] of LEVELS.entries())
    if (names.includes('user')) await deleteSeries(level, seriesWith(level, { user, tenant }));

  const additions = [...moves.additions.values()];
  const amounts = sql.raw(COLUMNS.map((_, i) => amountAt(FIRST_AMOUNT + i)).join());
  for (const page of pages([...moves.series.values()])) addSeries(defer, dialect, page);
  for (const page of pages(additions)) {
    const select = sql`select cast(value->>1 as integer), cast(value->>2 as integer), cast(value->>3 as integer),
      value->>4, ${SERIES_ID}, ${amounts} from ${tableOf(page, dialect)} where ${SERIES_ID} is not null`;
    defer(addToBlocks(COLUMNS, select));
  }

  for (const [level, names] of LEVELS.entries()) {
    if (names.includes('user')) continue;
    const keys = new Set(additions.filter((addition) => addition[1] === level).map(([key]) => key));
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

/** Moves one block of a grant, at each level whose series is another once the user is erased. */
function addMoves({ additions, series }: Moves, row: GrantBlock, step: Step): void {
  function add(name: string, level: number, sign: 1 | -1): void {
    const first: Addition = [digestOfJson(name), level, STEPS[step], row.block, row.measure];
    const addition = getOrInsert(additions, JSON.stringify(first), () => first);
    for (const [i, column] of COLUMNS.entries()) {
      const [place, amount] = [FIRST_AMOUNT + i, row[column]];
      if (amount) addition[place] = ((addition[place] as number | undefined) ?? 0) + sign * amount;
    }
  }

  // With no user among the ids, these name only the series that users share. The user's own are deleted whole.
  const before = namesOfSeries(idsOf(row));
  const ids = erasedIds(idsOf(row));
  for (const [level, name] of namesOfSeries(ids).entries()) {
    if (name === undefined || name === before[level]) continue;
    if (before[level] !== undefined) add(before[level], level, -1);
    add(name, level, 1);
    series.set(name, seriesRow(name, level, ids, Math.max(row.last_day, series.get(name)?.[LAST_DAY] ?? 0)));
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
  return blocksIn(level, [step], range(rows[0]?.low ?? 0, rows[0]?.high ?? 0), measures);
}
