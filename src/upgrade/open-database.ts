import type { Location } from '../common/database-url.ts';
import { QuotaError } from '../common/errors.ts';
import { adviceFor } from '../common/postgres/errors.ts';
import type { Database } from '../sql/database.ts';

/** Only the driver in use is loaded. */
export async function openDatabase(location: Location, prefix: string): Promise<Database> {
  return 'path' in location
    ? (await import('../sql/sqlite.ts')).openSqlite(location.path, prefix)
    : (await import('../sql/postgres.ts')).openPostgres(location.url, prefix);
}

/** For a failure to open or to migrate the settings database. */
export function openingError(location: Location, cause: unknown): QuotaError {
  if (cause instanceof QuotaError) return cause;
  const { message, code } = cause as NodeJS.ErrnoException;
  const advice = 'url' in location ? adviceFor(cause) : undefined;
  return new QuotaError(
    'settings-unavailable',
    `settings in ${location.label} could not be opened: ${message || code}${advice ? `; ${advice}` : ''}`,
    { cause },
  );
}
