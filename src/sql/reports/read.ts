import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import {
  periodOf,
  type RankedRow,
  type Ranking,
  type Selection,
  type Step,
  type Timeline,
  type UseStore,
} from '../../settings/reports/store.ts';
import {
  addTo,
  IDS_BY,
  type Id,
  type Measures,
  mainIdOf,
  rowKeyOf,
  searchedIdsOf,
} from '../../settings/reports/use.ts';
import type { Database, Dialect } from '../database.ts';
import { escaped, pages, unescaped } from '../tables.ts';
import {
  type Amounts,
  BLOCK_LENGTH,
  blockOf,
  COLUMNS,
  GRANT_LEVEL,
  LEVELS,
  type SeriesColumns,
  STEPS,
} from './schema.ts';
import {
  allOf,
  BLOCKS,
  blocksIn,
  columnOf,
  idsOf,
  levelWith,
  MEASURES,
  numbers,
  range,
  SERIES,
  seriesWith,
} from './series.ts';

type BlockSums = Amounts & { step: number; block: number; measure: string };

/** The hours or days to read from one block. */
interface BlockPart {
  readonly step: Step;
  readonly block: number;
  readonly periods: number[];
}

/** By `blockKeyOf`. */
type Span = ReadonlyMap<number, BlockPart>;

/** One number for a step and a block, here and in SQL. */
const blockKeyOf = (step: number, block: number): number => 2 * block + step;
const BLOCK_KEY = '(2 * b.block + b.step)';

const COLUMN_SUMS = sql.raw(COLUMNS.map((column) => `sum(${column}) as ${column}`).join(', '));

export function createReader(database: Database): Pick<UseStore, 'rank' | 'timeline' | 'history'> {
  const everyMeasure = async (): Promise<string[]> =>
    (await MEASURES.execute(database.read)).rows.map(({ measure }) => measure);

  return {
    async rank(ranking) {
      const { by } = ranking;
      const level = levelWith([...IDS_BY[by], ...(Object.keys(ranking.ids) as Id[])]);
      const measures = await everyMeasure();
      const ranked: RankedRow[] = [];
      for (const page of pages(await database.scan(topRows(ranking, level, database.dialect)))) {
        const rows = page.map((row): RankedRow => ({ ids: idsOf(row), measures: new Map() }));
        const byKey = new Map(rows.map((row) => [rowKeyOf(row.ids, by), row.measures]));
        for (const sum of await database.scan(sumsOf(rows, ranking, level, measures)))
          byKey.get(rowKeyOf(idsOf(sum), by))?.set(sum.measure, sum.amount);
        ranked.push(...rows);
      }
      return ranked;
    },

    async timeline(selection, step) {
      const span = spanOf(selection, step);
      const level = levelWith(Object.keys(selection.ids) as Id[]);
      const blocks = blocksOf(seriesWith(level, selection.ids), level, span, await everyMeasure());
      const sums = await database.scan(sql<BlockSums>`select b.step, b.block, b.measure, ${COLUMN_SUMS}
        from ${blocks} group by b.step, b.block, b.measure`);
      const timeline: Timeline = new Map();
      for (const row of sums) spread(row, span, step, timeline);
      return timeline;
    },

    async history({ user, tenant }, first, last) {
      const span = spanOf({ first, last }, 'hour');
      const series = [seriesWith(GRANT_LEVEL, { user, tenant }), sql`s.agent_id is not null`];
      if (tenant === undefined) series.push(sql`s.tenant_id is null`);
      const blocks = blocksOf(allOf(series), GRANT_LEVEL, span, await everyMeasure());
      const sums = await database.scan(sql<BlockSums & { agent_id: string }>`
        select s.agent_id, b.step, b.block, b.measure, ${COLUMN_SUMS}
        from ${blocks} group by s.agent_id, b.step, b.block, b.measure`);
      const byAgent = new Map<string, Timeline>();
      for (const row of sums) {
        const timeline = getOrInsert(byAgent, unescaped(row.agent_id), (): Timeline => new Map());
        spread(row, span, 'hour', timeline);
      }
      return byAgent;
    },
  };
}

/** The ids of a report's rows, in order. It reads only the measures that they are ranked by. */
function topRows(ranking: Ranking, level: number, dialect: Dialect): RawBuilder<Partial<SeriesColumns>> {
  const { by, limit } = ranking;
  const span = spanOf(ranking);
  // The last clause keeps the database from merging the two selects, and then sorting all columns and not their sum.
  const amounts = sql`select b.series, ${amountIn(span)} as amount
    from ${candidates(ranking, span, level, dialect)} ${sql.raw(dialect === 'sqlite' ? 'limit -1' : 'offset 0')}`;
  // Where each series is one row of the report, ids are looked up for the top series alone. One of those may yet be
  // left out: the total of all use that has no operator.
  const isCutEarly = limit !== undefined && LEVELS[level]?.length === IDS_BY[by].length;
  const scores = sql`select series, sum(amount) as score from (${amounts}) as amounts
    group by series ${sql.raw(isCutEarly ? `order by score desc limit ${limit + 1}` : '')}`;
  const columns = sql.join(IDS_BY[by].map(columnOf));
  return sql`select ${columns} from (${scores}) as scores cross join ${SERIES} s
    where s.id = scores.series and ${columnOf(mainIdOf(by))} is not null
    group by ${columns} having sum(score) > 0
    order by sum(score) desc, ${columns} ${sql.raw(limit === undefined ? '' : `limit ${limit}`)}`;
}

/** The blocks `b` that a ranking adds up. */
function candidates(ranking: Ranking, span: Span, level: number, dialect: Dialect): RawBuilder<unknown> {
  const { by, ids, search, sortBy } = ranking;
  const series = allOf([seriesWith(level, ids), ...(search === undefined ? [] : [matching(search, by, dialect)])]);
  if (Object.keys(ids).length > 0) return blocksOf(series, level, span, sortBy);
  const all = sql`${BLOCKS} b where ${blocksInSpan(level, span, sortBy)}`;
  // A search may match everybody. The plus sign makes it one pass over the blocks, and not a lookup for each match.
  return search === undefined ? all : sql`${all} and +b.series in (select s.id from ${SERIES} s where ${series})`;
}

/** Every measure of `rows`, and perhaps of other rows with the same main id. */
function sumsOf(
  rows: readonly RankedRow[],
  ranking: Ranking,
  level: number,
  measures: readonly string[],
): RawBuilder<Partial<SeriesColumns> & { measure: string; amount: number }> {
  const [main, span] = [mainIdOf(ranking.by), spanOf(ranking)];
  const series = seriesWith(level, { ...ranking.ids, [main]: rows.map(({ ids }) => ids[main]) });
  const columns = sql.join(IDS_BY[ranking.by].map(columnOf));
  return sql`select ${columns}, b.measure, sum(${amountIn(span)}) as amount
    from ${blocksOf(series, level, span, measures)} group by ${columns}, b.measure`;
}

function matching(search: string, by: Ranking['by'], dialect: Dialect): RawBuilder<boolean> {
  const pattern = `%${escaped(search).replace(/[%_!]/g, '!$&')}%`;
  const like = sql.raw(dialect === 'sqlite' ? 'like' : 'collate "C" ilike');
  const matches = searchedIdsOf(by).map((id) => sql`${columnOf(id)} ${like} ${pattern} escape '!'`);
  return sql`(${sql.join(matches, sql` or `)})`;
}

/** The series `s` that meet a condition, with their blocks `b`. A cross join makes SQLite begin with the series. */
function blocksOf(
  series: RawBuilder<boolean>,
  level: number,
  span: Span,
  measures: readonly string[],
): RawBuilder<unknown> {
  return sql`${SERIES} s cross join ${BLOCKS} b
    where ${series} and b.series = s.id and ${blocksInSpan(level, span, measures)}`;
}

/** The parts of blocks that make up these hours. Whole days come from blocks of days, unless `longest` is `hour`. */
function spanOf({ first, last }: Omit<Selection, 'ids'>, longest: Step = 'day'): Span {
  const span = new Map<number, BlockPart>();
  for (let hour = first; hour <= last; ) {
    const step = longest === 'day' && hour % 24 === 0 && hour + 23 <= last ? 'day' : 'hour';
    const period = periodOf(hour, step);
    const block = blockOf(period);
    getOrInsert(span, blockKeyOf(STEPS[step], block), (): BlockPart => ({ step, block, periods: [] })).periods.push(
      period,
    );
    hour += step === 'day' ? 24 : 1;
  }
  return span;
}

function blocksInSpan(level: number, span: Span, measures: readonly string[]): RawBuilder<boolean> {
  const parts = [...span.values()];
  const [steps, blocks] = [new Set(parts.map(({ step }) => step)), parts.map(({ block }) => block)];
  return sql`${blocksIn(level, [...steps], blocks, measures)} and ${sql.raw(BLOCK_KEY)} in ${numbers([...span.keys()])}`;
}

/** The sum of those columns of a block that lie within the span. */
function amountIn(span: Span): RawBuilder<number> {
  const sumOf = (periods: readonly number[]): string =>
    periods.map((period) => `coalesce(${COLUMNS[period % BLOCK_LENGTH]}, 0)`).join(' + ');
  const partial = [...span].filter(([, { periods }]) => periods.length < BLOCK_LENGTH);
  const cases = partial.map(([key, { periods }]) => `when ${key} then ${sumOf(periods)}`);
  const whole = sumOf(range(0, BLOCK_LENGTH - 1));
  return sql.raw(cases.length > 0 ? `case ${BLOCK_KEY} ${cases.join(' ')} else ${whole} end` : whole);
}

/** Puts each of a block's amounts that lies within the span in its place on a timeline that goes by `step`. */
function spread(row: BlockSums, span: Span, step: Step, timeline: Timeline): void {
  const part = span.get(blockKeyOf(row.step, row.block)) as BlockPart;
  for (const period of part.periods) {
    const amount = row[`c${period % BLOCK_LENGTH}`];
    if (!amount) continue;
    const place = part.step === 'hour' ? periodOf(period, step) : period;
    const measures = getOrInsert(timeline, place, (): Measures => new Map());
    addTo(measures, row.measure, amount);
  }
}
