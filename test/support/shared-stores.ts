import { randomUUID } from 'node:crypto';
import { Redis } from 'ioredis';
import { beforeAll, describe, onTestFinished } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';
import { postgresCounters } from '../../src/sql.ts';
import { createDatabase, hasPostgres } from './postgres.ts';
import { hasRedis, startRedis } from './redis.ts';
import { sharedPostgres } from './shared-servers.ts';
import { PATIENT } from './stores.ts';

/** Long enough for a busy test machine, as the options of `expect.poll`. */
export const EVENTUALLY = { timeout: 20_000, interval: 20 };

/** A prefix that no other test uses, and that suits both stores. */
export const newPrefix = () => `t${randomUUID().replaceAll('-', '')}_`;

/** Counters in Redis or PostgreSQL, as the address says. */
export const countersAt = (options) =>
  (options.url?.startsWith('postgres') ? postgresCounters : redisCounters)({ ...PATIENT, ...options });

/** One process's quotas, closed when the test ends. `options` are those of its counters. */
export function openProcess(policy, { settings = memorySettings(), ...options }) {
  const quotas = createQuotas({ policy, counters: countersAt(options), settings, now: options.now });
  onTestFinished(() => quotas.close());
  return quotas;
}

/** What a user has used under each limit. */
export const usedBy = async (quotas, user = 'u') => (await quotas.usage({ user })).limits.map(({ used }) => used);

/** Sends one command, on a connection of its own. */
export function callRedis(url, ...command) {
  const redis = new Redis(url);
  return redis.call(...command).finally(() => redis.disconnect());
}

/**
 * Runs a suite on a Redis and on a PostgreSQL database of its own, for tests that need the address. `store.url` is set
 * before the first test.
 */
export function onRedisAndPostgres(suite) {
  for (const [name, present, start] of [
    ['Redis', hasRedis, startRedis],
    ['PostgreSQL', hasPostgres, async () => ({ url: await createDatabase(await sharedPostgres()) })],
  ]) {
    describe.skipIf(!present)(`on ${name}`, () => {
      const store = { name, url: '' };
      beforeAll(async () => {
        const server = await start();
        store.url = server.url;
        return server.stop;
      });
      suite(store);
    });
  }
}
