import type { Quotas } from 'grantquota';
import { type RedisCountersOptions, redisCounters } from 'grantquota/redis';
import { type PostgresCountersOptions, postgresCounters } from 'grantquota/sql';
import type { View } from './record.ts';

/** Where the counters are. It is plain data, so that it can be handed to another process. */
export type CountersAddress = { readonly redis: RedisCountersOptions } | { readonly postgres: PostgresCountersOptions };

/** A timeout so long that a busy machine never looks like an outage. */
export const PATIENT = { timeoutMs: 20_000 } as const;

export function openCounters(address: CountersAddress, options?: typeof PATIENT): ReturnType<typeof redisCounters> {
  return 'redis' in address
    ? redisCounters({ ...address.redis, ...options })
    : postgresCounters({ ...address.postgres, ...options });
}

/** `usage()` brings the process's replica up to date and then reads it, so a replica that has gone wrong shows here. */
export async function viewOf(quotas: Quotas, users: readonly string[], plan: string): Promise<View> {
  const view: View = {};
  for (const user of users) {
    const [budget] = (await quotas.usage({ user, plan })).limits;
    view[user] = { person: budget?.person ?? 0, agents: budget?.agents ?? 0 };
  }
  return view;
}
