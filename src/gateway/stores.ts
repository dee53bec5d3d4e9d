import type { Logger } from 'pino';
import type { Counters } from '../counters/counters.ts';
import { createQuotas, type Quotas } from '../quotas.ts';
import { memorySettings } from '../settings/memory.ts';
import type { Config } from './config.ts';

/** Quotas on the stores that the config names. A store's code is loaded only if it is used. */
export async function openQuotas({ policy, counters, settings: url }: Config, logger: Logger): Promise<Quotas> {
  if (url === 'memory') {
    const shared = counters === 'embedded' ? undefined : await inRedis(counters);
    return createQuotas({ policy, counters: shared, settings: memorySettings() });
  }
  const { sqlSettings } = await import('../settings/sql/index.ts');
  const settings = await sqlSettings({
    url,
    onHealth(error) {
      if (error) logger.error({ reason: error.message }, 'the settings store is failing');
      else logger.info('the settings store is back');
    },
  });
  try {
    if (counters !== 'embedded') return createQuotas({ policy, counters: await inRedis(counters), settings });
    const { embeddedCounters } = await import('../counters/embedded.ts');
    const onError = (error: Error): void => logger.warn({ reason: error.message }, 'the counters could not be saved');
    return createQuotas({ policy, counters: embeddedCounters({ settings, onError }), settings });
  } catch (error) {
    await settings.close();
    throw error;
  }
}

async function inRedis(url: string): Promise<Counters> {
  const { redisCounters } = await import('../counters/redis/index.ts');
  return redisCounters({ url });
}
