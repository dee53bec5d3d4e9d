// Each contender decides calls under a grant, a user and an operator limit. `counted` reads back how many of a user's
// calls its store holds, so that a contender cannot win by not counting.

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createQuotas } from 'grantquota';
import { redisCounters } from 'grantquota/redis';
import { embeddedCounters, sqlSettings } from 'grantquota/sql';
import { Redis } from 'ioredis';
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible';

/** Too high to be reached. */
export const LIMITS = { grant: 500_000, user: 1_000_000, operator: 1_000_000_000 };

export async function grantquota({ url, windowS = 60, limits = LIMITS, embedded = false, daily = false, now }) {
  const folder = mkdtempSync(join(tmpdir(), 'grantquota-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true }));
  const settings = await sqlSettings({ url: join(folder, 'settings.db'), now });
  const quotas = createQuotas({
    policy: {
      user: [
        { limit: limits.user, per: `${windowS}s` },
        ...(daily ? [{ limit: 100 * limits.user, resets: 'daily' }] : []),
      ],
      operators: { acme: { limits: [{ limit: limits.operator, per: `${windowS}s` }] } },
    },
    counters: url ? redisCounters({ url }) : embedded ? embeddedCounters({ settings, now }) : undefined,
    settings,
    now,
  });
  await quotas.ready();
  quotas.events.on('outage', (_, error) => {
    throw error;
  });
  return {
    decide: (user, agent) => quotas.charge({ user, agent, operator: 'acme' }),
    counted: async (user) => (await quotas.usage({ user })).limits[0].used,
  };
}

/** `tuned` is the quickest set-up that we found: no key prefix in memory, and auto-pipelining on Redis. */
export async function flexible({ url, windowS = 60, limits = LIMITS }, scopes, tuned) {
  const storeClient = url && new Redis(url, { enableAutoPipelining: tuned });
  const limiter = (scope) => {
    const options = { points: limits[scope], duration: windowS };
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
    inParallel,
    inTurn,
    decide: scopes === 1 ? (user) => users.consume(user) : url ? inParallel : inTurn,
    counted: async (user) => (await users.get(user))?.consumedPoints ?? 0,
  };
}

/** The least that any limiter must do: look the user up, read a clock and add one. It has no limit and no window. */
export async function bareCounter({ url }) {
  if (url) {
    const redis = new Redis(url);
    redis.defineCommand('count', {
      numberOfKeys: 1,
      lua: "return { redis.call('TIME'), redis.call('INCR', KEYS[1]) }",
    });
    return { decide: (user) => redis.count(user), counted: async (user) => Number(await redis.get(user)) };
  }
  const counters = new Map();
  return {
    async decide(user) {
      const counter = counters.get(user) ?? counters.set(user, { count: 0 }).get(user);
      return { count: ++counter.count, at: Date.now() };
    },
    counted: async (user) => counters.get(user).count,
  };
}

export const CONTENDERS = {
  grantquota,
  'grantquota, and a daily budget': (options) => grantquota({ ...options, daily: true }),
  'rate-limiter-flexible × 3': (options) => flexible(options, 3, false),
  'rate-limiter-flexible × 3, tuned': (options) => flexible(options, 3, true),
  'rate-limiter-flexible × 1': (options) => flexible(options, 1, false),
  'rate-limiter-flexible × 1, tuned': (options) => flexible(options, 1, true),
  'a bare counter': bareCounter,
};
