import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import { digestOfJson } from '../../settings/digest.ts';
import { periodOf, type Step } from '../../settings/reports/store.ts';
import type { UseIds } from '../../settings/reports/use.ts';
import { type Dialect, tableOf } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { toColumn } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, LEVELS, STEPS } from './schema.ts';
import { BLOCKS, namesOfSeries, SERIES } from './series.ts';

/** Rows are sent as JSON, just as they are kept here. */
export type SeriesRow = [key: string, level: number, lastDay: number, ...ids: (string | null)[]];
type BlockRow = [key: string, level: number, measure: string, ...amounts: number[]];
export const LAST_DAY = 2;
const FIRST_AMOUNT = 3;

/** What to add to one block of hours. Each row has an amount for each of `hours`, in the same order. */
interface Block {
  readonly hours: number[];
  readonly rowsByMeasure: Map<string, Map<SeriesRow, BlockRow>>;
}

/** Collects amounts to add to the tables, summed so that each series gets one write for each measure and block. */
export class UseAdditions {
  readonly #series = new Map<string, SeriesRow>();
  readonly #blocks = new Map<number, Block>();

  /** Adds to an hour and its day, at every level. */
  addHour(ids: UseIds, hour: number, amounts: readonly (readonly [string, number])[]): void {
    const series = this.#seriesOf(ids, periodOf(hour, 'day'));
    const { hours, rowsByMeasure } = getOrInsert(
      this.#blocks,
      blockOf(hour),
      (): Block => ({ hours: [], rowsByMeasure: new Map() }),
    );
    if (!hours.includes(hour)) hours.push(hour);
    const place = FIRST_AMOUNT + hours.indexOf(hour);
    for (const [measure, amount] of amounts) {
      const rows = getOrInsert(rowsByMeasure, measure, () => new Map<SeriesRow, BlockRow>());
      for (const one of series) {
        const row = getOrInsert(rows, one, (): BlockRow => [one[0], one[1], measure, 0]);
        row[place] = ((row[place] as number | undefined) ?? 0) + amount;
      }
    }
  }

  /** The caller must hold `USE_LOCK`. */
  write(defer: Defer, dialect: Dialect): void {
    if (this.#series.size === 0) return;
    addSeries(defer, dialect, [...this.#series.values()]);
    for (const [number, block] of this.#blocks) defer(upsertOf(number, block, dialect));
  }

  #seriesOf(ids: UseIds, day: number): SeriesRow[] {
    const found: SeriesRow[] = [];
    const names = namesOfSeries(ids);
    for (let level = 0; level < names.length; level++) {
      const name = names[level];
      if (name === undefined) continue;
      const series = getOrInsert(this.#series, name, () => seriesRow(name, level, ids, day));
      series[LAST_DAY] = Math.max(series[LAST_DAY], day);
      found.push(series);
    }
    return found;
  }
}

/** Makes the series that are new, and moves the last day of the others forward. No series may be given twice. */
export function addSeries(defer: Defer, dialect: Dialect, rows: readonly SeriesRow[]): void {
  // Most series are up to date, and are passed over before they cost PostgreSQL an id and a row lock.
  defer(sql`insert into ${SERIES} (series_key, level, last_day, tenant_id, user_id, agent_id, operator_id)
    select value->>0, cast(value->>1 as integer), cast(value->>2 as integer), value->>3, value->>4, value->>5, value->>6
    from ${tableOf(rows, dialect)}
    where cast(value->>2 as integer) > coalesce((select last_day from ${SERIES} where series_key = value->>0), -1)
    on conflict (series_key) do update set last_day = excluded.last_day`);
}

export function seriesRow(name: string, level: number, ids: UseIds, lastDay: number): SeriesRow {
  const column = (id: keyof UseIds): string | null => (LEVELS[level]?.includes(id) ? toColumn(ids[id]) : null);
  return [digestOfJson(name), level, lastDay, column('tenant'), column('user'), column('agent'), column('operator')];
}

/** Adds to a block of hours and to the block of days that contains it: 32 days are exactly 24 blocks of hours. */
function upsertOf(block: number, { hours, rowsByMeasure }: Block, dialect: Dialect): RawBuilder<unknown> {
  const rows: BlockRow[] = [];
  for (const some of rowsByMeasure.values()) for (const row of some.values()) rows.push(row);
  const amounts = hours.map((hour, i) => `coalesce(${amountAt(FIRST_AMOUNT + i)}, 0) as h${hour % BLOCK_LENGTH}`);
  const columnOf = (hour: number, step: Step): string => `c${periodOf(hour, step) % BLOCK_LENGTH}`;
  const columns = [...new Set(hours.flatMap((hour) => [columnOf(hour, 'hour'), columnOf(hour, 'day')]))];
  function selectFor(step: Step): string {
    const sums = columns.map((column) => {
      const terms = hours.filter((hour) => columnOf(hour, step) === column).map((hour) => `h${hour % BLOCK_LENGTH}`);
      return terms.join(' + ') || 'null';
    });
    const number = blockOf(periodOf(block * BLOCK_LENGTH, step));
    // Without a `where`, SQLite would take the `on conflict` that follows for a join's.
    return `select level, ${STEPS[step]}, ${number}, measure, series, ${sums} from added where true`;
  }
  // In the order of the primary key, so that neighbouring rows are written together.
  return addToBlocks(
    columns,
    sql`with added as (
      select cast(value->>1 as integer) as level, value->>2 as measure, ${SERIES_ID} as series, ${sql.raw(amounts.join())}
      from ${tableOf(rows, dialect)} order by 1, 2, 3)
    ${sql.raw(`${selectFor('hour')} union all ${selectFor('day')}`)}`,
  );
}

/** `select` gives the level, step, block, measure and series of each row, and then what to add to each of `columns`. */
export function addToBlocks(columns: readonly string[], select: RawBuilder<unknown>): RawBuilder<unknown> {
  const sums = columns.map((name) => `${name} = coalesce(b.${name} + excluded.${name}, b.${name}, excluded.${name})`);
  return sql`insert into ${BLOCKS} as b (level, step, block, measure, series, ${sql.raw(columns.join())}) ${select}
    on conflict (level, step, block, measure, series) do update set ${sql.raw(sums.join())}`;
}

/** These two read a row of `tableOf`. The row must begin with the key of its series. */
export const SERIES_ID = sql`(select id from ${SERIES} where series_key = value->>0)`;
export const amountAt = (place: number): string => `cast(value->>${place} as double precision)`;
