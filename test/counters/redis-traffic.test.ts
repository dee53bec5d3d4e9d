import { join } from 'node:path';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { startCluster } from '../support/cluster.ts';
import { scratchFolder } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';
import { agent, PATIENT } from '../support/stores.ts';
import { startTap } from '../support/tap.ts';

const user = [
  { limit: 1000, per: '1m' },
  { limit: 5000, resets: 'daily' },
];

describe.skipIf(!hasRedis)('what a process costs Redis', () => {
  test('on a Cluster, it leaves few keys of replies, whether it falls idle or closes', async () => {
    const { cluster, nodes, stop } = await startCluster();
    onTestFinished(stop);
    const quotas = createQuotas({ policy: { user }, counters: redisCounters({ cluster, ...PATIENT }) });
    const callAll = () => Promise.all(Array.from({ length: 1000 }, (_, id) => quotas.charge(agent('a', `user-${id}`))));
    const replies = async () => (await Promise.all(nodes.map((node) => node.call('KEYS', '*:ran:*')))).flat().length;
    await callAll();
    await expect.poll(replies, EVENTUALLY).toBeLessThan(20);
    await callAll();
    await quotas.close();
    expect(await replies()).toBeLessThan(20);
  });

  test('with waitUntil, a warm call takes a trip for its lease and one for its user, and one save', async () => {
    const server = await startRedis();
    onTestFinished(server.stop);
    let trips = 0;
    const { url } = await startTap(server.url, (request) => {
      trips += String(request).split(/evalsha/i).length - 1;
      return request;
    });
    const settings = await sqlSettings({ url: join(scratchFolder(), 'quotas.db') });
    const policy = { user, operators: { acme: { clients: ['a'], limits: [{ limit: 10_000, per: '1m' }] } } };
    const flushes = [];
    const counters = redisCounters({ url, ...PATIENT });
    const quotas = createQuotas({ policy, settings, counters, waitUntil: (flush) => flushes.push(flush) });
    onTestFinished(() => quotas.close());
    const call = () => quotas.charge(agent('a')).then(() => Promise.all(flushes));
    await call();
    const [reads, saves] = [vi.spyOn(settings.checkpoints, 'get'), vi.spyOn(settings.checkpoints, 'save')];
    trips = 0;
    for (let calls = 0; calls < 20; calls++) await call();
    // Every few records, a log takes one more to be compacted.
    expect(trips).toBeLessThanOrEqual(20 * 2.5);
    expect([reads.mock.calls.length, saves.mock.calls.length]).toEqual([0, 20]);
  });
});
