import { KEPT_DAYS } from '../../settings/demand/store.ts';

type DayColumn = `day_${number}`;

/**
 * The table of what callers wanted in shadow mode. It has one row for each limit and user, with a column for each day
 * that is kept, so that a month of 100,000 users is read from 100,000 rows and not three million. See store.ts.
 */
export interface DemandTables {
  demand: {
    limit_key: string;
    account_key: string;
    user_id: string;
    tenant_id: string | null;
    expires_at: number;
    [day: DayColumn]: number;
  };
}

/** The columns are used in turn, so a day takes over the column of the day five weeks before. */
export const columnOf = (day: number): DayColumn => `day_${day % KEPT_DAYS}`;

/** A part of the migration to format 3. */
export function createDemandTables(p: string, dialect: 'sqlite' | 'postgres'): string[] {
  const days = Array.from({ length: KEPT_DAYS }, (_, day) => `${columnOf(day)} bigint not null default 0`);
  // This keeps a limit's rows together in the file.
  const layout = dialect === 'sqlite' ? 'without rowid' : '';
  return [
    `create table ${p}demand (
      limit_key text not null, account_key text not null, user_id text not null, tenant_id text,
      expires_at double precision not null, ${days.join(', ')},
      primary key (limit_key, account_key)) ${layout}`,
    `create index ${p}demand_expiry on ${p}demand (expires_at)`,
  ];
}
