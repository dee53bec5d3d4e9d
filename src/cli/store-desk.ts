import { existsSync } from 'node:fs';
import { pino } from 'pino';
import { QuotaError } from '../common/errors.ts';
import { MemoryCounters } from '../counters/memory/memory-counters.ts';
import { Saver } from '../counters/memory/saver.ts';
import { createQuotas, type Quotas } from '../engine/quotas.ts';
import { type Config, settingsKind } from '../gateway/config.ts';
import { openQuotas } from '../gateway/stores.ts';
import { type User, userKey } from '../policy/caller.ts';
import { sqlSettings } from '../settings/sql/index.ts';
import { type Desk, SupportError, type UsageReport } from './desk.ts';

const logger = pino({ enabled: false });

/**
 * Works in the config's stores, and refuses what only a running gateway can do rightly.
 * `remedy` says how to reach that gateway.
 */
export function storeDesk(config: Config, remedy: string): Desk {
  const kind = settingsKind(config.settings);
  if (kind === 'memory') throw new SupportError(`settings are in the running gateway's memory alone; ${remedy}`);
  // Opening it would make an empty one, in which every user has used nothing.
  if (kind === 'file' && !existsSync(config.settings)) {
    throw new SupportError(`there is no database at ${config.settings}; run this where the gateway runs`);
  }
  const embedded = config.counters === 'embedded';
  const besideGateway = async <T>(work: (quotas: Quotas) => Promise<T>): Promise<T> =>
    closing(await openQuotas(config, { logger, embedded: false }), work);

  /** A live gateway would save the user's counters again. Claiming them proves that there is none. */
  async function forgetEmbedded(user: User): Promise<void> {
    await closing(await openQuotas(config, { logger, embedded: true }), async (quotas) => {
      await quotas.ready().catch((cause) => {
        if (!(cause instanceof QuotaError && cause.code === 'store-misconfigured')) throw cause;
        throw new SupportError(`nothing was erased, since a running gateway has the counters; stop it, or ${remedy}`);
      });
      await quotas.forget(user);
    });
  }

  return {
    usage: (user) => (embedded ? savedUsage(config, user) : besideGateway((quotas) => redisUsage(quotas, user))),
    share: (grant, share) =>
      besideGateway((quotas) => (share === null ? quotas.resetShare(grant) : quotas.setShare(grant, share))),
    pause: (grant) => besideGateway((quotas) => quotas.pause(grant)),
    resume: (grant) => besideGateway((quotas) => quotas.resume(grant)),
    forget: (user) => (embedded ? forgetEmbedded(user) : besideGateway((quotas) => quotas.forget(user))),
  };
}

/** As of the gateway's last checkpoint. */
async function savedUsage({ policy, settings: url }: Config, user: User): Promise<UsageReport> {
  const settings = await sqlSettings({ url });
  const counters = new MemoryCounters(Date.now);
  return closing(createQuotas({ policy, counters, settings }), async (quotas) => {
    await new Saver(settings.checkpoints, counters.pools, Date.now).recall(userKey(user));
    return quotas.usage(user);
  });
}

/** Without Redis the quotas answer from this process's own counts, which are all zero. */
async function redisUsage(quotas: Quotas, user: User): Promise<UsageReport> {
  await quotas.ready();
  const usage = await quotas.usage(user);
  for (const [server, { message }] of quotas.outages)
    throw new SupportError(`Redis at ${server} does not answer: ${message}`);
  return usage;
}

function closing<T>(quotas: Quotas, work: (quotas: Quotas) => Promise<T>): Promise<T> {
  return work(quotas).finally(() => quotas.close());
}
