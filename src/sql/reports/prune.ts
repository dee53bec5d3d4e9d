import { type RawBuilder, sql } from 'kysely';
import { DAY_MS } from '../../model/period.ts';
import type { Database } from '../database.ts';
import { PAGE } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, LEVELS, STEPS, USE_LOCK } from './schema.ts';
import { BLOCKS, SERIES } from './series.ts';
import { firstHourOf } from './write.ts';

/** Deletes one batch of expired use. Returns whether there was any. A block goes once all of it has expired. */
export async function pruneUse(database: Database, now: number, reportDays: number): Promise<boolean> {
  const firstDay = Math.floor(now / DAY_MS) - reportDays;
  const blocks = LEVELS.flatMap((_, level) =>
    (['hour', 'day'] as const).map((step) => {
      const first = step === 'day' ? firstDay : Math.max(firstDay * 24, firstHourOf(level, now));
      const expired = sql`level = ${level} and step = ${STEPS[step]} and block < ${blockOf(first)}`;
      return expiredRows(BLOCKS, 'level, step, block, measure, series', expired);
    }),
  );
  // Series come after blocks, so that no block is left without its series.
  const kinds = [
    ...blocks,
    expiredRows(SERIES, 'last_day, id', sql`last_day < ${blockOf(firstDay) * BLOCK_LENGTH}`),
    expiredRows(sql.table('use_writers'), 'expires_at, writer', sql`expires_at <= ${now}`),
  ];
  // Directly inside `exists`, PostgreSQL would drop the batch's order, and might then scan the whole table.
  const found = kinds.map(
    ({ batch }, i) => sql`select ${sql.lit(i)} as kind where exists (select 1 from (${batch}) as batch)`,
  );
  const { rows } = await sql<{ kind: number }>`${sql.join(found, sql` union all `)} order by kind`.execute(
    database.read,
  );
  const deletion = rows[0] && kinds[rows[0].kind]?.deletion;
  if (deletion) await database.write([USE_LOCK], (_, defer) => defer(deletion));
  return deletion !== undefined;
}

/** `key` lists columns that tell rows apart, and begins with those of an index. */
function expiredRows(
  table: RawBuilder<unknown>,
  key: string,
  expired: RawBuilder<unknown>,
): Record<'batch' | 'deletion', RawBuilder<unknown>> {
  const columns = sql.raw(key);
  const batch = sql`select ${columns} from ${table} where ${expired} order by ${columns} limit ${sql.lit(PAGE)}`;
  return { batch, deletion: sql`delete from ${table} where (${columns}) in (${batch})` };
}
