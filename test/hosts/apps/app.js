// What the applications on every host have in common.
import { createQuotas } from 'grantquota';
import { reportCost } from 'grantquota/fetch';
import { redisCounters } from 'grantquota/redis';
import { sqlSettings } from 'grantquota/sql';

const policy = {
  user: [{ limit: 20, per: '1h' }, { limit: 100_000, unit: 'tokens', per: '1h' }, { concurrent: 4 }],
};

/** In memory, unless DATABASE says where the settings are. Then the counters are there too, or in REDIS. */
export async function openQuotas(waitUntil) {
  if (!process.env.DATABASE) return createQuotas({ policy, waitUntil });
  const settings = await sqlSettings({ url: process.env.DATABASE });
  const url = process.env.REDIS;
  const counters = url ? redisCounters({ url, prefix: process.env.PREFIX, timeoutMs: 20_000 }) : undefined;
  return createQuotas({ policy, settings, counters, waitUntil });
}

/** Stands in for real authentication. */
export function caller({ headers }) {
  const agent = headers.get('x-agent');
  return agent ? { user: 'ann', agent } : { user: 'ann', person: true };
}

/** With `?stream`, the response never ends. */
export function handle(request) {
  reportCost(request, { tokens: 7 });
  const start = (controller) => controller.enqueue(new Uint8Array(1));
  return new Response(new URL(request.url).searchParams.has('stream') ? new ReadableStream({ start }) : 'done');
}

export const pageOptions = { basePath: '/settings/agents', user: caller, allowVolatileSettings: true };
