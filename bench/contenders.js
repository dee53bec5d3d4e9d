// Each contender decides calls for 10,000 users with three agents each, under limits too high to be reached.
// `counted` reads back how many calls its store holds, so that a contender cannot win by not counting.

import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';
import { Redis } from 'ioredis';
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible';

const WINDOW_S = 60;
const LIMITS = { grant: 500_000, user: 1_000_000, operator: 1_000_000_000 };

export const USERS = Array.from({ length: 10_000 }, (_, id) => `user-${id}`);
export const AGENTS = ['agent-a', 'agent-b', 'agent-c'];

async function grantquota(url) {
  const quotas = createQuotas({
    policy: {
      user: [{ limit: LIMITS.user, per: `${WINDOW_S}s` }],
      operators: { acme: { limits: [{ limit: LIMITS.operator, per: `${WINDOW_S}s` }] } },
    },
    counters: url && redisCounters({ url }),
  });
  await quotas.ready();
  return {
    decide: (user, agent) => quotas.charge({ user, agent, operator: 'acme' }),
    counted: async (user) => (await quotas.usage({ user })).limits[0].used,
    close: () => quotas.close(),
  };
}

/** `tuned` is the quickest set-up that we found: no key prefix in memory, and auto-pipelining on Redis. */
async function flexible(url, scopes, tuned) {
  const storeClient = url && new Redis(url, { enableAutoPipelining: tuned });
  const limiter = (scope) => {
    const options = { points: LIMITS[scope], duration: WINDOW_S };
    return url
      ? new RateLimiterRedis({ ...options, storeClient, keyPrefix: scope })
      : new RateLimiterMemory({ ...options, keyPrefix: tuned ? '' : scope });
  };
  const [grants, users, operators] = ['grant', 'user', 'operator'].map(limiter);
  const inParallel = (user, agent) =>
    Promise.all([grants.consume(`${user}:${agent}`), users.consume(user), operators.consume('acme')]);
  const inTurn = async (user, agent) => {
    await grants.consume(`${user}:${agent}`);
    await users.consume(user);
    await operators.consume('acme');
  };
  return {
    decide: scopes === 1 ? (user) => users.consume(user) : url ? inParallel : inTurn,
    counted: async (user) => (await users.get(user))?.consumedPoints ?? 0,
    close: () => storeClient?.disconnect(),
  };
}

export const CONTENDERS = {
  grantquota,
  'rate-limiter-flexible × 3': (url) => flexible(url, 3, false),
  'rate-limiter-flexible × 3, tuned': (url) => flexible(url, 3, true),
  'rate-limiter-flexible × 1': (url) => flexible(url, 1, false),
  'rate-limiter-flexible × 1, tuned': (url) => flexible(url, 1, true),
};
