import { type RawBuilder, sql } from 'kysely';
import { HOUR_MS } from '../../../model/period.ts';
import { HISTORY_HOURS, periodOf, RECENT_HOURS, type Step } from '../../reports/store.ts';
import { addTo, entryOf, type Measures, pickIds, type UseIds } from '../../reports/use.ts';
import type { Database } from '../database.ts';
import { keyOf, type Queries, toColumn } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, GRANT_LEVEL, LEVELS, STEPS } from './schema.ts';
import { BLOCKS, SERIES } from './series.ts';

interface Series {
  readonly key: string;
  readonly level: number;
  readonly ids: UseIds;
  lastDay: number;
}

/** The first hour that a level keeps by the hour. */
export function firstHourOf(level: number, now: number): number {
  return Math.floor(now / HOUR_MS) - (level === GRANT_LEVEL ? HISTORY_HOURS : RECENT_HOURS);
}

/** Collects amounts to add to the tables, summed so that each series gets one write for each measure and period. */
export class Additions {
  readonly #now: number;
  readonly #series = new Map<string, Series>();
  readonly #periods: Record<Step, Map<number, Map<Series, Measures>>> = { hour: new Map(), day: new Map() };

  constructor(now: number) {
    this.#now = now;
  }

  get series(): Series[] {
    return [...this.#series.values()];
  }

  /** Adds to an hour and its day, at every level. */
  addHour(ids: UseIds, hour: number, amounts: readonly [string, number][]): void {
    for (const series of this.seriesOf(ids)) {
      this.add(series, 'hour', hour, amounts);
      this.add(series, 'day', periodOf(hour, 'day'), amounts);
    }
  }

  /** The series in which use with these ids counts. */
  seriesOf(ids: UseIds): Series[] {
    return LEVELS.flatMap((names, level) => {
      // A level of users or of agents has no series for use that has none.
      const needed = names.find((name) => name === 'user' || name === 'agent');
      if (needed !== undefined && ids[needed] === undefined) return [];
      const parts = [String(level), ...names.map((name) => ids[name])];
      const create = (): Series => ({ key: keyOf(...parts), level, ids: pickIds(ids, names), lastDay: 0 });
      return entryOf(this.#series, JSON.stringify(parts), create);
    });
  }

  add(series: Series, step: Step, period: number, amounts: readonly [string, number][]): void {
    if (step === 'day') series.lastDay = Math.max(series.lastDay, period);
    else if (period < firstHourOf(series.level, this.#now)) return;
    const bySeries = entryOf(this.#periods[step], period, () => new Map<Series, Measures>());
    const measures = entryOf(bySeries, series, (): Measures => new Map());
    for (const [measure, amount] of amounts) addTo(measures, measure, amount);
  }

  /** The caller must hold `USE_LOCK`. */
  async write(queries: Queries, dialect: Database['dialect']): Promise<void> {
    const series = this.series
      .filter(({ lastDay }) => lastDay > 0)
      .map(({ key, level, lastDay, ids }) => {
        return [key, level, lastDay, ...[ids.tenant, ids.user, ids.agent, ids.operator].map(toColumn)];
      });
    if (series.length > 0) {
      // Most series are up to date, and are passed over before they cost PostgreSQL an id and a row lock.
      await sql`insert into ${SERIES} as s (series_key, level, last_day, tenant_id, user_id, agent_id, operator_id)
        select value->>0, cast(value->>1 as integer), cast(value->>2 as integer),
          value->>3, value->>4, value->>5, value->>6
        from ${tableOf(series, dialect)}
        where cast(value->>2 as integer) > coalesce((select last_day from ${SERIES} where series_key = value->>0), 0)
        on conflict (series_key) do update set last_day = excluded.last_day`.execute(queries);
    }
    for (const step of ['hour', 'day'] as const) {
      for (const [period, bySeries] of this.#periods[step]) {
        const rows = [...bySeries].flatMap(([{ key, level }, measures]) =>
          Array.from(measures, ([measure, amount]) => [level, key, measure, amount]),
        );
        const column = sql.raw(`c${period % BLOCK_LENGTH}`);
        await sql`insert into ${BLOCKS} as b (level, step, block, series, measure, ${column})
          select cast(value->>0 as integer), ${sql.lit(STEPS[step])}, cast(${blockOf(period)} as integer),
            (select id from ${SERIES} where series_key = value->>1), value->>2, cast(value->>3 as double precision)
          from ${tableOf(rows, dialect)} where true
          on conflict (level, step, block, measure, series)
          do update set ${column} = coalesce(b.${column}, 0) + excluded.${column}`.execute(queries);
      }
    }
  }
}

/** A table whose column `value` has each row as a JSON array. One parameter lets a statement be prepared only once. */
function tableOf(rows: readonly unknown[][], dialect: Database['dialect']): RawBuilder<unknown> {
  const json = JSON.stringify(rows);
  return dialect === 'sqlite' ? sql`json_each(${json})` : sql`jsonb_array_elements(cast(${json} as jsonb))`;
}
