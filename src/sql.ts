import type { Checkpoints } from './common/checkpoints.ts';
import { locationOf, TABLE_PREFIX, TABLE_PREFIX_RULE } from './common/database-url.ts';
import { QuotaError } from './common/errors.ts';
import { checkRuntime } from './common/runtime.ts';
import { wallClock } from './common/time.ts';
import { checkKeys } from './policy/faults.ts';
import { type RetentionOptions, reportDaysOf } from './settings/reports/store.ts';
import { checkpointsIn } from './sql/checkpoints.ts';
import { openStore } from './sql/store.ts';
import { withEarlierCheckpoints } from './upgrade/earlier-checkpoints.ts';
import { type BeforeMigration, DEFAULT_PREFIX, migrate } from './upgrade/migrations.ts';
import { openDatabase, openingError } from './upgrade/open-database.ts';
import { Settings, type SettingsOptions } from './users/settings.ts';

export type { Checkpoint, Checkpoints } from './common/checkpoints.ts';
export { type EmbeddedCountersOptions, embeddedCounters } from './counters/memory/embedded-counters.ts';
export { type PostgresCountersOptions, postgresCounters } from './counters/postgres/index.ts';

export interface SqlSettingsOptions extends SettingsOptions, RetentionOptions {
  /** The path of a SQLite file on a local disk, or `postgres://…`. */
  readonly url: string;
  /** Put before each table's name. Default: `grantquota_`. */
  readonly prefix?: string | undefined;
  /** Awaited before any table changes. If it rejects, none does. With shared counters: `() => counters.check()`. */
  readonly beforeMigration?: BeforeMigration | undefined;
}

export interface SqlSettings extends Settings {
  readonly checkpoints: Checkpoints;
}

/** Settings in SQLite or PostgreSQL. It creates or upgrades its tables, and rejects if the database cannot be used. */
export async function sqlSettings(options: SqlSettingsOptions): Promise<SqlSettings> {
  checkRuntime();
  checkKeys(options, { url: true, prefix: true, reportDays: true, onHealth: true, beforeMigration: true, now: true });
  const location = locationOf(options?.url);
  const { prefix = DEFAULT_PREFIX, now = wallClock } = options;
  if (typeof prefix !== 'string' || !TABLE_PREFIX.test(prefix)) {
    throw new QuotaError('invalid-options', `settings: prefix ${TABLE_PREFIX_RULE}`);
  }
  const reportDays = reportDaysOf(options);
  let opened: { close(): Promise<void> } | undefined;
  try {
    const database = await openDatabase(location, prefix);
    opened = database;
    await migrate(database, prefix, options.beforeMigration);
    const settings = new Settings(await openStore(database, now, reportDays), options);
    opened = settings;
    // The store follows the log of changes already, so the first poll gives whatever changes during this read.
    await settings.adjustments.refresh();
    return Object.assign(settings, {
      checkpoints: withEarlierCheckpoints(checkpointsIn(database, now), database, now),
    });
  } catch (cause) {
    await opened?.close();
    throw openingError(location, cause);
  }
}
