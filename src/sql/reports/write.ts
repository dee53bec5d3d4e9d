import { type RawBuilder, sql } from 'kysely';
import { getOrInsert } from '../../common/get-or-insert.ts';
import { HOUR_MS } from '../../model/period.ts';
import { HISTORY_HOURS, periodOf, RECENT_HOURS, type Step } from '../../settings/reports/store.ts';
import type { UseIds } from '../../settings/reports/use.ts';
import { type Database, tableOf } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { keyOfJson, toColumn } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, GRANT_LEVEL, LEVELS, STEPS } from './schema.ts';
import { BLOCKS, namesOfSeries, SERIES } from './series.ts';

type Dialect = Database['dialect'];

/** Rows are sent as JSON, just as they are kept here. */
type SeriesRow = [key: string, level: number, lastDay: number, ...ids: (string | null)[]];
type BlockRow = [key: string, level: number, measure: string, ...amounts: number[]];
const LAST_DAY = 2;
const FIRST_AMOUNT = 3;

/** What to add to one block of hours. Each row has an amount for each of `hours`, in the same order. */
interface Block {
  readonly hours: number[];
  readonly rowsByMeasure: Map<string, Map<SeriesRow, BlockRow>>;
}

/** The first hour that a level keeps by the hour. */
export function firstHourOf(level: number, now: number): number {
  return Math.floor(now / HOUR_MS) - (level === GRANT_LEVEL ? HISTORY_HOURS : RECENT_HOURS);
}

/** Collects amounts to add to the tables, summed so that each series gets one write for each measure and block. */
export class Additions {
  readonly #now: number;
  readonly #series = new Map<string, SeriesRow>();
  readonly #blocks = new Map<number, Block>();

  constructor(now: number) {
    this.#now = now;
  }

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
    // Most series are up to date, and are passed over before they cost PostgreSQL an id and a row lock.
    defer(sql`insert into ${SERIES} (series_key, level, last_day, tenant_id, user_id, agent_id, operator_id)
      select value->>0, cast(value->>1 as integer), cast(value->>2 as integer), value->>3, value->>4, value->>5, value->>6
      from ${tableOf([...this.#series.values()], dialect)}
      where cast(value->>2 as integer) > coalesce((select last_day from ${SERIES} where series_key = value->>0), 0)
      on conflict (series_key) do update set last_day = excluded.last_day`);
    for (const [number, block] of this.#blocks) defer(upsertOf(number, block, dialect, this.#now));
  }

  #seriesOf(ids: UseIds, day: number): SeriesRow[] {
    const found: SeriesRow[] = [];
    const names = namesOfSeries(ids);
    for (let level = 0; level < names.length; level++) {
      const name = names[level];
      if (name === undefined) continue;
      const series = getOrInsert(this.#series, name, () => seriesRow(name, level, ids));
      series[LAST_DAY] = Math.max(series[LAST_DAY], day);
      found.push(series);
    }
    return found;
  }
}

function seriesRow(name: string, level: number, ids: UseIds): SeriesRow {
  const column = (id: keyof UseIds): string | null => (LEVELS[level]?.includes(id) ? toColumn(ids[id]) : null);
  return [keyOfJson(name), level, 0, column('tenant'), column('user'), column('agent'), column('operator')];
}

/** Adds to a block of hours and to the block of days that contains it: 32 days are exactly 24 blocks of hours. */
function upsertOf(block: number, { hours, rowsByMeasure }: Block, dialect: Dialect, now: number): RawBuilder<unknown> {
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
    const levels = LEVELS.map((_, level) => level).filter((level) => isKept(level, step, number, now));
    return `select level, ${STEPS[step]}, ${number}, measure, series, ${sums} from added where level in (${[-1, ...levels]})`;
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

/** Whether a level still keeps this block. Days go only once they are past `reportDays`. */
export function isKept(level: number, step: Step, block: number, now: number): boolean {
  return step === 'day' || block >= blockOf(firstHourOf(level, now));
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
