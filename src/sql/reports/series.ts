import { type RawBuilder, sql } from 'kysely';
import type { Step } from '../../settings/reports/store.ts';
import { ALLOWED, type Id, pickIds, type UseIds } from '../../settings/reports/use.ts';
import { escaped, fromColumn } from '../tables.ts';
import { indexedPart, LEVELS, type SeriesColumns, STEPS } from './schema.ts';

export const SERIES = sql.table('use_series');
export const BLOCKS = sql.table('use_blocks');

/** Every id, the one that picks the fewest series first. */
const IDS: readonly Id[] = ['user', 'agent', 'tenant', 'operator'];

/** In a query that calls the table of series `s`. */
export const columnOf = (id: Id): RawBuilder<string> => sql.raw(`s.${id}_id`);

export const allOf = (conditions: readonly RawBuilder<unknown>[]): RawBuilder<boolean> =>
  sql`${sql.join(conditions, sql` and `)}`;

export const numbers = (list: readonly number[]): RawBuilder<number> => sql`(${sql.join(list.map(sql.lit))})`;

export const range = (first: number, last: number): number[] =>
  Array.from({ length: last - first + 1 }, (_, i) => first + i);

/** The level with the fewest series that has all of `ids`. */
export function levelWith(ids: readonly Id[]): number {
  return LEVELS.findIndex((level) => ids.every((id) => level.includes(id)));
}

/**
 * For each of `LEVELS`, the name of the series in which this use counts: its level and ids in JSON, from which its key is
 * made. A level of users or of agents has no series for use that has none.
 */
export function namesOfSeries(ids: UseIds): (string | undefined)[] {
  const [tenant, user, agent, operator] = [
    quoted(ids.tenant),
    quoted(ids.user),
    quoted(ids.agent),
    quoted(ids.operator),
  ];
  return [
    `["0",${operator}]`,
    `["1",${tenant},${operator}]`,
    ids.agent === undefined ? undefined : `["2",${agent}]`,
    ids.agent === undefined ? undefined : `["3",${tenant},${agent},${operator}]`,
    ids.user === undefined ? undefined : `["4",${tenant},${user}]`,
    ids.user === undefined ? undefined : `["5",${tenant},${user},${agent},${operator}]`,
  ];
}

const quoted = (id: string | undefined): string => (id === undefined ? 'null' : JSON.stringify(id));

export function idsOf(row: Partial<SeriesColumns>): UseIds {
  return pickIds(Object.fromEntries(IDS.map((id) => [id, fromColumn(row[`${id}_id`] ?? null)])), IDS);
}

/** Picks the series of a level that have, for each id given, that value or one of those values. */
export function seriesWith(level: number, ids: { [Name in Id]?: string | string[] | undefined }): RawBuilder<boolean> {
  const conditions = IDS.filter((id) => ids[id] !== undefined).flatMap((id, i) => {
    const values = [ids[id] as string | string[]].flat().map((value) => sql`${escaped(value)}`);
    const exactly = sql`${columnOf(id)} in (${sql.join(values)})`;
    // Only one index is offered, since SQLite has no statistics by which to choose.
    return i > 0 ? [exactly] : [sql`${indexedPart(columnOf(id))} in (${sql.join(values.map(indexedPart))})`, exactly];
  });
  return allOf([sql`s.level = ${sql.lit(level)}`, ...conditions]);
}

/** Lists the measures in use, from the level with the fewest series. */
export const MEASURES = sql<{ measure: string }>`
  select distinct measure from ${BLOCKS} where level = 0 and step = ${sql.lit(STEPS.day)}`;

/** Picks blocks `b`. Naming each block and measure lets the primary key find one series' rows among them. */
export function blocksIn(
  level: number,
  steps: readonly Step[],
  blocks: readonly number[],
  measures: readonly string[],
): RawBuilder<boolean> {
  return sql`b.level = ${sql.lit(level)} and b.step in ${numbers(steps.map((step) => STEPS[step]))}
    and b.block in ${numbers(blocks)} and b.measure in (${sql.join(measures.length > 0 ? measures : [ALLOWED])})`;
}
