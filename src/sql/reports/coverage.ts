// What the tables of use lack: expired days, hours that are kept only as days, and use that is not yet written.

import { sql } from 'kysely';
import { DAY_MS } from '../../model/period.ts';
import { DEFAULT_REPORT_DAYS, MAX_REPORT_DAYS, type UseStore } from '../../settings/reports/store.ts';
import type { Database } from '../database.ts';
import type { Defer } from '../deferral.ts';
import type { Queries } from '../tables.ts';
import { BLOCK_LENGTH, blockOf, STEPS, USE_LOCK } from './schema.ts';
import { BLOCKS, range } from './series.ts';

const RETENTION = sql.table('use_retention');
const UNWRITTEN = sql.table('use_unwritten');

export async function addCoverageTables(queries: Queries, p: string): Promise<void> {
  // Version 0.2 did not store its `reportDays`. If it kept more than the default allows, all is kept until one is stated.
  const mostBlocks = Math.ceil(DEFAULT_REPORT_DAYS / BLOCK_LENGTH);
  for (const statement of [
    `create table ${p}use_unwritten (
      writer text primary key, since double precision not null, written_at double precision not null)`,
    `create table ${p}use_retention (id integer primary key, days integer not null, first_day integer not null)`,
    `insert into ${p}use_retention
      select 1, case when max(block) - min(block) > ${mostBlocks} then ${MAX_REPORT_DAYS} else ${DEFAULT_REPORT_DAYS} end, 0
      from ${p}use_blocks where level = 0 and step = ${STEPS.day}`,
  ])
    await sql.raw(statement).execute(queries);
}

export function coverageIn(
  database: Database,
  now: () => number,
): Pick<UseStore, 'firstDay' | 'hasHours' | 'unwritten'> {
  return {
    firstDay: () => firstKeptDay(database, now()),

    /** Version 0.2 deletes hours after two days, also during a deploy. A day still has its hours if they add up to it. */
    async hasHours(day) {
      const column = (period: number): string => `coalesce(c${period % BLOCK_LENGTH}, 0)`;
      const terms = [
        ...range(24 * day, 24 * day + 23).map((hour) => [STEPS.hour, hour, column(hour)] as const),
        [STEPS.day, day, `-${column(day)}`] as const,
      ].map(
        ([step, period, amount]) => `case when step = ${step} and block = ${blockOf(period)} then ${amount} else 0 end`,
      );
      const blocks = [24 * day, 24 * day + 23, day].map(blockOf);
      const { rows } = await sql`select measure from ${BLOCKS}
        where level = 0 and step in (${sql.raw(Object.values(STEPS).join())}) and block in (${sql.raw(blocks.join())})
        group by measure having sum(${sql.raw(terms.join(' + '))}) <> 0`.execute(database.read);
      return rows.length === 0;
    },

    unwritten: () => database.read.selectFrom('use_unwritten').select(['since as from', 'written_at as to']).execute(),
  };
}

export async function firstKeptDay({ read }: Database, now: number): Promise<number> {
  const { days, first_day } = await read.selectFrom('use_retention').selectAll().executeTakeFirstOrThrow();
  return Math.max(first_day, Math.floor(now / DAY_MS) - days);
}

/** It is stored, so a process that states no `reportDays` deletes nothing that another has asked to keep. */
export async function setReportDays(database: Database, days: number): Promise<void> {
  const stored = await database.read.selectFrom('use_retention').select('days').executeTakeFirstOrThrow();
  if (stored.days !== days)
    await database.write([USE_LOCK], (_, defer) => defer(sql`update ${RETENTION} set days = ${days}`));
}

/** Reports then know that the days before `firstDay` are gone, even if `reportDays` is raised. */
export function noteDeleted(defer: Defer, firstDay: number): void {
  defer(sql`update ${RETENTION} set first_day = ${firstDay} where first_day < ${firstDay}`);
}

/** See `Batch.unwrittenSince`. */
export function noteUnwritten(defer: Defer, writer: string, since: number | undefined, now: number): void {
  defer(
    since === undefined
      ? sql`delete from ${UNWRITTEN} where writer = ${writer}`
      : sql`insert into ${UNWRITTEN} (writer, since, written_at) values (${writer}, ${since}, ${now})
          on conflict (writer) do update set since = excluded.since, written_at = excluded.written_at`,
  );
}
