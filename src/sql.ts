import type { Checkpoints } from './common/checkpoints.ts';
import { type Location, locationOf, TABLE_PREFIX, TABLE_PREFIX_RULE } from './common/database-url.ts';
import { QuotaError } from './common/errors.ts';
import { adviceFor } from './common/postgres/errors.ts';
import { checkRuntime } from './common/runtime.ts';
import { type RetentionOptions, reportDaysOf } from './settings/reports/store.ts';
import { checkpointsIn } from './sql/checkpoints.ts';
import type { Database } from './sql/database.ts';
import { openStore } from './sql/store.ts';
import { withEarlierCheckpoints } from './upgrade/earlier-checkpoints.ts';
import { migrate } from './upgrade/migrations.ts';
import { Settings, type SettingsOptions } from './users/settings.ts';

export type { Checkpoint, Checkpoints } from './common/checkpoints.ts';
export { type EmbeddedCountersOptions, embeddedCounters } from './counters/memory/embedded-counters.ts';
export { type PostgresCountersOptions, postgresCounters } from './counters/postgres/index.ts';

export interface SqlSettingsOptions extends SettingsOptions, RetentionOptions {
  /** The path of a SQLite file, or `postgres://…`. */
  readonly url: string;
  /** Put before each table's name. Default: `grantquota_`. */
  readonly prefix?: string | undefined;
}

export interface SqlSettings extends Settings {
  readonly checkpoints: Checkpoints;
}

/** Settings in SQLite or PostgreSQL. It creates or upgrades its tables, and rejects if the database cannot be used. */
export async function sqlSettings(options: SqlSettingsOptions): Promise<SqlSettings> {
  checkRuntime();
  const location = locationOf(options?.url);
  const { prefix = 'grantquota_', now = Date.now } = options;
  if (typeof prefix !== 'string' || !TABLE_PREFIX.test(prefix)) {
    throw new QuotaError('invalid-options', `settings: prefix ${TABLE_PREFIX_RULE}`);
  }
  const reportDays = reportDaysOf(options);
  let opened: { close(): Promise<void> } | undefined;
  try {
    const database = await open(location, prefix);
    opened = database;
    await migrate(database, prefix, now);
    const settings = new Settings(await openStore(database, now, reportDays), options);
    opened = settings;
    // The store follows the log of changes already, so the first poll gives whatever changes during this read.
    await settings.adjustments.refresh();
    return Object.assign(settings, {
      checkpoints: withEarlierCheckpoints(checkpointsIn(database, now), database, now),
    });
  } catch (cause) {
    await opened?.close();
    if (cause instanceof QuotaError) throw cause;
    const { message, code } = cause as NodeJS.ErrnoException;
    const advice = 'url' in location ? adviceFor(cause) : undefined;
    throw new QuotaError(
      'settings-unavailable',
      `settings in ${location.label} could not be opened: ${message || code}${advice ? `; ${advice}` : ''}`,
      { cause },
    );
  }
}

/** Only the driver in use is loaded. */
async function open(location: Location, prefix: string): Promise<Database> {
  return 'path' in location
    ? (await import('./sql/sqlite.ts')).openSqlite(location.path, prefix)
    : (await import('./sql/postgres.ts')).openPostgres(location.url, prefix);
}
