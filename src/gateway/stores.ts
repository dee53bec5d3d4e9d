import { readFile } from 'node:fs/promises';
import type { Logger } from 'pino';
import { QuotaError } from '../common/errors.ts';
import type { Counters } from '../counters/counters.ts';
import { createQuotas } from '../quotas/create-quotas.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { SignOutStore } from '../settings/sign-outs/store.ts';
import type { SqlSettings } from '../sql.ts';
import type { Settings } from '../users/settings.ts';
import { memorySettings } from '../users/settings.ts';
import type { Config } from './config.ts';
import { isInPostgres, type StoreConfig } from './counters-config.ts';

const NOT_MIGRATED =
  'the settings database has the tables of an earlier version, which could not start on them once they were changed; ' +
  "use that version's command, or upgrade with `grantquota migrate`";

interface OpenOptions {
  readonly logger: Logger;
  /**
   * A gateway claims the database for its embedded counters, and may change the tables' format. Any other process reads
   * embedded use as it was last saved.
   */
  readonly isGateway: boolean;
  /** Told when the settings store starts failing, and with no error when it is back. */
  readonly onSettingsHealth?: ((error?: Error) => void) | undefined;
  /** The clock of stores in memory. */
  readonly now?: (() => number) | undefined;
}

export interface Stores {
  /** Closing these closes the stores. */
  readonly quotas: Quotas;
  readonly signOuts: SignOutStore;
}

/** Opens the stores that the config names. A store's code is loaded only if it is used. */
export async function openStores(
  { policy, counters, settings: url, reportDays }: Pick<Config, 'reportDays' | 'policy' | 'counters' | 'settings'>,
  { logger, isGateway, onSettingsHealth, now }: OpenOptions,
): Promise<Stores> {
  const storesOf = (settings: Settings, counters: Counters | undefined): Stores => ({
    quotas: createQuotas({ policy, counters, settings, now }),
    signOuts: settings.signOuts,
  });
  if (url === 'memory') {
    const shared = counters === 'embedded' ? undefined : await openShared(counters);
    return storesOf(memorySettings({ reportDays, now }), shared);
  }
  const { sqlSettings, embeddedCounters } = await import('../sql.ts');
  let shared: Counters | undefined;
  let settings: SqlSettings | undefined;
  try {
    settings = await sqlSettings({
      url,
      reportDays,
      onHealth(error) {
        if (error) logger.error({ reason: error.message }, 'the settings store is failing');
        else logger.info('the settings store is back');
        onSettingsHealth?.(error);
      },
      async beforeMigration({ from, to, claimEmbedded }) {
        if (!isGateway && from > 0 && from < to) throw new QuotaError('store-misconfigured', NOT_MIGRATED);
        if (counters === 'embedded') return isGateway && claimEmbedded();
        shared = await openShared(counters);
        // With no tables yet there is no earlier version to lock out, so a first start may come during an outage.
        return from === 0 ? shared.ready() : shared.check();
      },
    });
    if (counters !== 'embedded') return storesOf(settings, shared ?? (await openShared(counters)));
    const onError = (error: Error): void => logger.warn({ reason: error.message }, 'the counters could not be saved');
    return storesOf(settings, isGateway ? embeddedCounters({ settings, onError }) : undefined);
  } catch (error) {
    await Promise.all([shared?.close(), settings?.close()]);
    throw error;
  }
}

export async function openShared({ tls, ...options }: StoreConfig): Promise<Counters> {
  if (isInPostgres(options)) {
    const { postgresCounters } = await import('../counters/postgres/index.ts');
    const { url, prefix, onOutage, timeoutMs } = options;
    return postgresCounters({ url: url as string, prefix, onOutage, timeoutMs });
  }
  const { redisCounters } = await import('../counters/redis/index.ts');
  if (!tls) return redisCounters(options);
  const [ca, cert, key] = await Promise.all((['ca', 'cert', 'key'] as const).map((name) => readPem(name, tls[name])));
  return redisCounters({ ...options, tls: { ...tls, ca, cert, key } });
}

async function readPem(name: string, path: string | undefined): Promise<Buffer | undefined> {
  if (path === undefined) return undefined;
  return readFile(path).catch((cause: NodeJS.ErrnoException) => {
    throw new QuotaError('invalid-options', `counters.tls.${name}: cannot read ${path} (${cause.code})`, { cause });
  });
}
