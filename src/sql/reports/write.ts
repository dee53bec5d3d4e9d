import { type RawBuilder, sql } from 'kysely';
import { HOUR_MS } from '../../model/period.ts';
import { HISTORY_HOURS, periodOf, RECENT_HOURS, type Step } from '../../settings/reports/store.ts';
import { getOrInsert, pickIds, type UseIds } from '../../settings/reports/use.ts';
import type { Database } from '../database.ts';
import type { Defer } from '../deferral.ts';
import { keyOf, toColumn } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, GRANT_LEVEL, LEVELS, STEPS } from './schema.ts';
import { BLOCKS, SERIES } from './series.ts';

interface Series {
  readonly key: string;
  readonly level: number;
  readonly ids: UseIds;
  lastDay: number;
}

/** What to add to one block: for each series and measure, amounts by the index of their column. */
interface Block {
  readonly columns: Set<number>;
  readonly rows: Map<Series, Map<string, number[]>>;
}

/** The first hour that a level keeps by the hour. */
export function firstHourOf(level: number, now: number): number {
  return Math.floor(now / HOUR_MS) - (level === GRANT_LEVEL ? HISTORY_HOURS : RECENT_HOURS);
}

/** Collects amounts to add to the tables, summed so that each series gets one write for each measure and block. */
export class Additions {
  readonly #now: number;
  readonly #series = new Map<string, Series>();
  readonly #blocks: Record<Step, Map<number, Block>> = { hour: new Map(), day: new Map() };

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
      return getOrInsert(this.#series, JSON.stringify(parts), create);
    });
  }

  add(series: Series, step: Step, period: number, amounts: readonly [string, number][]): void {
    if (step === 'day') series.lastDay = Math.max(series.lastDay, period);
    else if (period < firstHourOf(series.level, this.#now)) return;
    const block = getOrInsert(
      this.#blocks[step],
      blockOf(period),
      (): Block => ({ columns: new Set(), rows: new Map() }),
    );
    const column = period % BLOCK_LENGTH;
    block.columns.add(column);
    const measures = getOrInsert(block.rows, series, () => new Map<string, number[]>());
    for (const [measure, amount] of amounts) {
      const row = getOrInsert(measures, measure, (): number[] => []);
      row[column] = (row[column] ?? 0) + amount;
    }
  }

  /** The caller must hold `USE_LOCK`. */
  write(defer: Defer, dialect: Database['dialect']): void {
    const series = this.series
      .filter(({ lastDay }) => lastDay > 0)
      .map(({ key, level, lastDay, ids }) => {
        return [key, level, lastDay, ...[ids.tenant, ids.user, ids.agent, ids.operator].map(toColumn)];
      });
    if (series.length > 0) {
      // Most series are up to date, and are passed over before they cost PostgreSQL an id and a row lock.
      defer(sql`insert into ${SERIES} as s (series_key, level, last_day, tenant_id, user_id, agent_id, operator_id)
        select value->>0, cast(value->>1 as integer), cast(value->>2 as integer),
          value->>3, value->>4, value->>5, value->>6
        from ${tableOf(series, dialect)}
        where cast(value->>2 as integer) > coalesce((select last_day from ${SERIES} where series_key = value->>0), 0)
        on conflict (series_key) do update set last_day = excluded.last_day`);
    }
    for (const step of ['hour', 'day'] as const)
      for (const [number, block] of this.#blocks[step]) defer(upsertOf(step, number, block, dialect));
  }
}

function upsertOf(step: Step, number: number, block: Block, dialect: Database['dialect']): RawBuilder<unknown> {
  const columns = [...block.columns];
  const rows = [...block.rows].flatMap(([{ key, level }, measures]) =>
    Array.from(measures, ([measure, row]) => [level, key, measure, ...columns.map((column) => row[column] ?? null)]),
  );
  const names = columns.map((column) => `c${column}`);
  const amounts = names.map((_, i) => `cast(value->>${3 + i} as double precision)`);
  const sums = names.map((name) => `${name} = coalesce(b.${name} + excluded.${name}, b.${name}, excluded.${name})`);
  return sql`insert into ${BLOCKS} as b (level, step, block, series, measure, ${sql.raw(names.join())})
    select cast(value->>0 as integer), ${sql.lit(STEPS[step])}, cast(${number} as integer),
      (select id from ${SERIES} where series_key = value->>1), value->>2, ${sql.raw(amounts.join())}
    from ${tableOf(rows, dialect)} where true
    on conflict (level, step, block, measure, series) do update set ${sql.raw(sums.join())}`;
}

/** A table whose column `value` has each row as a JSON array. One parameter lets a statement be prepared only once. */
function tableOf(rows: readonly unknown[][], dialect: Database['dialect']): RawBuilder<unknown> {
  const json = JSON.stringify(rows);
  return dialect === 'sqlite' ? sql`json_each(${json})` : sql`jsonb_array_elements(cast(${json} as jsonb))`;
}
