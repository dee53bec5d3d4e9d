import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import type { RankedRow, Ranking, Selection, Timeline, UseStore } from '../../settings/reports/store.ts';
import {
  addTo,
  IDS_BY,
  type Id,
  type Measures,
  mainIdOf,
  rowKeyOf,
  searchedIdsOf,
} from '../../settings/reports/use.ts';
import type { Database } from '../database.ts';
import { escaped, pages, unescaped } from '../tables.ts';
import { type Amounts, BLOCK_LENGTH, blockOf, COLUMNS, GRANT_LEVEL, LEVELS, type SeriesColumns } from './schema.ts';
import { allOf, BLOCKS, blocksIn, columnOf, idsOf, levelWith, MEASURES, range, SERIES, seriesWith } from './series.ts';

type Span = Omit<Selection, 'ids'>;
type BlockSums = Amounts & { block: number; measure: string };

const COLUMN_SUMS = sql.raw(COLUMNS.map((column) => `sum(${column}) as ${column}`).join(', '));

export function createReader(database: Database): Omit<UseStore, 'reportDays'> {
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

    async timeline(selection) {
      const level = levelWith(Object.keys(selection.ids) as Id[]);
      const blocks = blocksOf(seriesWith(level, selection.ids), level, selection, await everyMeasure());
      const sums = await database.scan(sql<BlockSums>`select b.block, b.measure, ${COLUMN_SUMS}
        from ${blocks} group by b.block, b.measure`);
      const timeline: Timeline = new Map();
      for (const row of sums) spread(row, selection, timeline);
      return timeline;
    },

    async history({ user, tenant }, first, last) {
      const span = { step: 'hour', first, last } as const;
      const series = [seriesWith(GRANT_LEVEL, { user, tenant }), sql`s.agent_id is not null`];
      if (tenant === undefined) series.push(sql`s.tenant_id is null`);
      const blocks = blocksOf(allOf(series), GRANT_LEVEL, span, await everyMeasure());
      const sums = await database.scan(sql<BlockSums & { agent_id: string }>`
        select s.agent_id, b.block, b.measure, ${COLUMN_SUMS}
        from ${blocks} group by s.agent_id, b.block, b.measure`);
      const byAgent = new Map<string, Timeline>();
      for (const row of sums) {
        const timeline = getOrInsert(byAgent, unescaped(row.agent_id), (): Timeline => new Map());
        spread(row, span, timeline);
      }
      return byAgent;
    },
  };
}

/** The ids of a report's rows, in order. It reads only the measures that they are ranked by. */
function topRows(ranking: Ranking, level: number, dialect: Database['dialect']): RawBuilder<Partial<SeriesColumns>> {
  const { by, limit } = ranking;
  // The last clause keeps the database from merging the two selects, after which it would sort all the columns and not their sum.
  const amounts = sql`select b.series, ${amountIn(ranking)} as amount
    from ${candidates(ranking, level, dialect)} ${sql.raw(dialect === 'sqlite' ? 'limit -1' : 'offset 0')}`;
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
function candidates(ranking: Ranking, level: number, dialect: Database['dialect']): RawBuilder<unknown> {
  const { by, ids, search, sortBy } = ranking;
  const series = allOf([seriesWith(level, ids), ...(search === undefined ? [] : [matching(search, by, dialect)])]);
  if (Object.keys(ids).length > 0) return blocksOf(series, level, ranking, sortBy);
  const all = sql`${BLOCKS} b where ${blocksInSpan(level, ranking, sortBy)}`;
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
  const main = mainIdOf(ranking.by);
  const series = seriesWith(level, { ...ranking.ids, [main]: rows.map(({ ids }) => ids[main]) });
  const columns = sql.join(IDS_BY[ranking.by].map(columnOf));
  return sql`select ${columns}, b.measure, sum(${amountIn(ranking)}) as amount
    from ${blocksOf(series, level, ranking, measures)} group by ${columns}, b.measure`;
}

function matching(search: string, by: Ranking['by'], dialect: Database['dialect']): RawBuilder<boolean> {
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

function blocksInSpan(level: number, { step, first, last }: Span, measures: readonly string[]): RawBuilder<boolean> {
  return blocksIn(level, step, range(blockOf(first), blockOf(last)), measures);
}

/** The sum of those columns of a block that lie within the span. */
function amountIn({ first, last }: Span): RawBuilder<number> {
  const sumOf = (block: number): string =>
    COLUMNS.filter((_, i) => block * BLOCK_LENGTH + i >= first && block * BLOCK_LENGTH + i <= last)
      .map((column) => `coalesce(${column}, 0)`)
      .join(' + ');
  const [firstBlock, lastBlock] = [blockOf(first), blockOf(last)];
  const between = lastBlock - firstBlock > 1 ? `else ${sumOf(firstBlock + 1)}` : '';
  const edges = [...new Set([firstBlock, lastBlock])].map((block) => `when ${block} then ${sumOf(block)}`);
  return sql.raw(`case b.block ${edges.join(' ')} ${between} end`);
}

/** Puts each of a block's amounts that lies within the span in its place on the timeline. */
function spread(row: BlockSums, { first, last }: Span, timeline: Timeline): void {
  for (const [i, column] of COLUMNS.entries()) {
    const [period, amount] = [row.block * BLOCK_LENGTH + i, row[column]];
    if (!amount || period < first || period > last) continue;
    const measures = getOrInsert(timeline, period, (): Measures => new Map());
    addTo(measures, row.measure, amount);
  }
}
