import { locationOf } from '../common/database-url.ts';
import type { Config } from '../gateway/config.ts';
import { isInPostgres, storeName } from '../gateway/counters-config.ts';
import { openShared } from '../gateway/stores.ts';
import { DEFAULT_PREFIX, migrate } from '../upgrade/migrations.ts';
import { openDatabase, openingError } from '../upgrade/open-database.ts';

/** Checks each store, makes or upgrades the tables, and resolves to an account of that. It starts nothing. */
export async function migrateStores({ counters, settings }: Pick<Config, 'counters' | 'settings'>): Promise<string> {
  let checking: Promise<void> | undefined;
  async function check(): Promise<void> {
    const shared = counters === 'embedded' ? undefined : await openShared(counters);
    await shared?.check().finally(() => shared.close());
  }
  const checkOnce = (): Promise<void> => (checking ??= check());

  const ofSettings =
    settings === 'memory'
      ? 'Settings are in memory.'
      : await migrateSettings(settings, checkOnce, counters === 'embedded');
  await checkOnce();
  if (counters === 'embedded') return ofSettings;
  const state = isInPostgres(counters) ? 'their tables are ready' : 'it answers, and allows every command';
  return `${ofSettings}\nCounters in ${storeName(counters)}: ${state}.`;
}

async function migrateSettings(url: string, checkCounters: () => Promise<void>, isEmbedded: boolean): Promise<string> {
  const location = locationOf(url);
  let done = 'the tables were up to date';
  try {
    const database = await openDatabase(location, DEFAULT_PREFIX);
    await migrate(database, DEFAULT_PREFIX, async ({ from, to, claimEmbedded }) => {
      await (isEmbedded ? claimEmbedded() : checkCounters());
      if (from === 0) done = 'made the tables';
      else done = from < to ? `migrated the tables from format ${from} to ${to}` : 'added tables, columns and indexes';
    }).finally(() => database.close());
  } catch (cause) {
    throw openingError(location, cause);
  }
  return `Settings in ${location.label}: ${done}.`;
}
