// Our tables are in the first schema of `search_path`, where PostgreSQL makes them. Those in a later schema are another
// installation's.

import { QuotaError } from '../errors.ts';

/** SQL for the id of that schema. */
export const OWN_SCHEMA = '(select oid from pg_namespace where nspname = current_schema())';

export interface SearchPath {
  readonly path: string;
  /** The first schema of the path that exists, and that this user may use. */
  readonly own: string | null;
  /** The first schema of the path that has the table. */
  readonly found: string | null;
}

/** SQL that gives a `SearchPath`. */
export const searchPathTo = (table: string): string => `
  select current_setting('search_path') as path, current_schema() as own,
    (select nspname from pg_class join pg_namespace n on n.oid = relnamespace where pg_class.oid = to_regclass('${table}')) as found`;

/** Call it before making tables. It throws if it is unclear whose tables are meant, and warns of any passed over. */
export function checkSearchPath(table: string, { path, own, found }: SearchPath): void {
  const names = path.split(',').map((name) => name.trim().replaceAll('"', ''));
  const named = names.find((name) => !name.endsWith('$user'));
  const isNamed = named?.toLowerCase() === own?.toLowerCase();
  // PostgreSQL skips a schema that is missing, so a staging site would get the tables of the next.
  if (named && !isNamed && (own === null || names.includes(own)))
    throw misconfigured(`search_path starts with ${named}; create that schema, and grant this user the use of it`);
  if (found === null || found === own) return;
  const remedy = `to go on with those in ${found}, add options=-csearch_path=${found} to the URL`;
  // `"$user", public` is the default, so nobody has asked for tables of their own.
  if (!isNamed) {
    throw misconfigured(
      `${table} is in the schema ${found}, but "$user" puts ${own} first in search_path; ${remedy}, or name ${own} there for new tables`,
    );
  }
  process.emitWarning(`grantquota makes new tables in the schema ${own}, although ${table} is in ${found}; ${remedy}`);
}

function misconfigured(problem: string): QuotaError {
  return new QuotaError('store-misconfigured', `PostgreSQL cannot be used: ${problem}`);
}
