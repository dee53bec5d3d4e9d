import { type RawBuilder, sql } from 'kysely';
import { DAY_MS } from '../../model/period.ts';
import { firstHourlyAt } from '../../settings/reports/store.ts';
import type { Database } from '../database.ts';
import { PAGE } from '../tables.ts';
import { firstKeptDay, noteDeleted } from './coverage.ts';
import { BLOCK_LENGTH, blockOf, LEVELS, STEPS, USE_LOCK } from './schema.ts';
import { BLOCKS, SERIES } from './series.ts';

/** Among the kinds of row below, the blocks of days at level 0. All use counts there, so they are the first days to go. */
const DAYS_OF_TOTALS = 1;

/** Deletes one batch of expired use. Returns whether there was any. A block goes once all of it has expired. */
export async function pruneUse(database: Database, now: number): Promise<boolean> {
  const firstDay = await firstKeptDay(database, now);
  const blocks = LEVELS.flatMap((_, level) =>
    (['hour', 'day'] as const).map((step) => {
      const first = step === 'day' ? firstDay : Math.max(firstDay * 24, firstHourlyAt(now));
      const expired = sql`level = ${level} and step = ${STEPS[step]} and block < ${blockOf(first)}`;
      return expiredRows(BLOCKS, 'level, step, block, measure, series', expired);
    }),
  );
  // Series come after blocks, so that no block is left without its series.
  const kinds = [
    ...blocks,
    expiredRows(SERIES, 'last_day, id', sql`last_day < ${blockOf(firstDay) * BLOCK_LENGTH}`),
    expiredRows(sql.table('use_writers'), 'expires_at, writer', sql`expires_at <= ${now}`),
    expiredRows(sql.table('use_unwritten'), 'writer', sql`written_at < ${(firstDay - 1) * DAY_MS}`),
  ];
  // Directly inside `exists`, PostgreSQL would drop the batch's order, and might then scan the whole table.
  const searches = kinds.map(
    ({ batch }, i) => sql`select ${sql.lit(i)} as kind where exists (select 1 from (${batch}) as batch)`,
  );
  const { rows } = await sql<{ kind: number }>`${sql.join(searches, sql` union all `)} order by kind`.execute(
    database.read,
  );
  const [found] = rows;
  const deletion = found && kinds[found.kind]?.deletion;
  if (deletion === undefined) return false;
  await database.write([USE_LOCK], (_, defer) => {
    defer(deletion);
    if (found?.kind === DAYS_OF_TOTALS) noteDeleted(defer, blockOf(firstDay) * BLOCK_LENGTH);
  });
  return true;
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
