import { join } from 'node:path';
import { Redis } from 'ioredis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { startCluster } from '../support/cluster.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { agent, burst, PATIENT, person, send } from '../support/stores.ts';

const TEN = { user: [{ limit: 10, per: '1m' }] };
const BUDGET = { user: [{ limit: 100, unit: 'tokens', resets: 'monthly' }] };
const tokens = (amount) => ({ cost: { tokens: amount } });
const A = agent('a');

async function start(options) {
  const server = await startRedis(options);
  onTestFinished(() => server.stop());
  return server;
}

function open(url, options = {}) {
  const quotas = createQuotas({ policy: TEN, counters: redisCounters({ url, ...options }) });
  onTestFinished(() => quotas.close());
  return quotas;
}

const usedIn = async (server) => (await open(server.url, PATIENT).usage({ user: 'u' })).limits[0].used;

describe.skipIf(!hasRedis)('faults that only Redis has', () => {
  test('flushed scripts go unnoticed', async () => {
    const server = await start();
    const quotas = open(server.url, PATIENT);
    await send(quotas, A, 2);
    const admin = new Redis(server.url);
    await admin.script('FLUSH');
    admin.disconnect();
    expect(await send(quotas, A, 9)).toBe(3);
    expect(await usedIn(server)).toBe(5);
  });

  test.each([
    ['a wrong password', ['--requirepass', 'right'], ':hunter2@', /WRONGPASS/],
    ['a missing password', ['--requirepass', 'right'], '', /NOAUTH/],
    [
      'a user who may not run scripts',
      ['--user', 'app', 'on', '>hunter2', '~*', '+@all', '-@scripting'],
      'app:hunter2@',
      /NOPERM/,
    ],
    [
      'a user who may not write',
      ['--user', 'app', 'on', '>hunter2', '~*', '+@all', '-rpush'],
      'app:hunter2@',
      /NOPERM|ERR/,
    ],
  ])('%s is an error, not a silent fallback', async (_, args, credentials, cause) => {
    const { port } = await start({ args });
    const quotas = open(`redis://${credentials}127.0.0.1:${port}`);
    const error = await quotas.ready().catch((error) => error);
    expect(error).toMatchObject({ code: 'store-misconfigured', message: expect.stringMatching(cause) });
    expect(error.message).not.toContain('hunter2');
    await expect(quotas.charge(A)).rejects.toBe(error);
  });

  test('when one shard falls silent, the others are tried before a call needs them', async () => {
    const { cluster, nodes, stop } = await startCluster();
    onTestFinished(stop);
    const quotas = createQuotas({ policy: TEN, counters: redisCounters({ cluster }) });
    onTestFinished(() => quotas.close());
    await quotas.ready();
    const away = new Set();
    quotas.events.on('outage', (server) => away.add(server));
    for (const { pid } of nodes) process.kill(pid, 'SIGSTOP');
    await quotas.charge(A);
    await expect.poll(() => away.size, { timeout: 20_000 }).toBe(3);
  });

  test('a new budget is not restored from another process’s copy of that same budget', async () => {
    const server = await start();
    const url = join(await scratchFolder(), 'settings.db');
    const another = async (change = (settings) => settings) => {
      const counters = redisCounters({ url: server.url, ...PATIENT });
      const quotas = createQuotas({ policy: BUDGET, counters, settings: change(await sqlSettings({ url })) });
      onTestFinished(() => quotas.close());
      return quotas;
    };
    const quick = await another();
    const slow = await another((settings) => {
      const { get } = settings.checkpoints;
      settings.checkpoints.get = async (...args) => {
        await quick.charge(person(), tokens(7));
        await quick.close();
        return get(...args);
      };
      return settings;
    });
    await slow.charge(person(), tokens(5));
    await slow.close();
    expect((await (await another()).usage({ user: 'u' })).limits[0].used).toBe(12);
  });

  test('with SQL settings, a budget survives Redis losing its data, and is restored once', async () => {
    const server = await start();
    const url = join(await scratchFolder(), 'settings.db');
    const [first, second, third] = await Promise.all(
      [1, 2, 3].map(async () => {
        const counters = redisCounters({ url: server.url, ...PATIENT });
        const quotas = createQuotas({ policy: BUDGET, counters, settings: await sqlSettings({ url }) });
        onTestFinished(() => quotas.close());
        return quotas;
      }),
    );
    await first.charge(A, tokens(45));
    await first.charge(person(), tokens(12));
    await first.close();
    const admin = new Redis(server.url);
    await admin.flushall();
    admin.disconnect();
    expect(await burst(second, A, 3, tokens(4))).toBe(1);
    await third.charge(person(), tokens(1));
    expect((await third.usage({ user: 'u' })).limits[0]).toMatchObject({ person: 13, agents: 49 });
  });
});
