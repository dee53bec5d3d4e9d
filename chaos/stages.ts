// Every stage by its name, and the plain stages on Redis.

import { setTimeout as sleep } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { type ClusterNode, startCluster } from '../test/support/cluster.ts';
import { type RedisNode, startNode } from '../test/support/nodes.ts';
import type { PostgresServer } from '../test/support/postgres.ts';
import { startRelay } from '../test/support/relay.ts';
import { startSentinel } from '../test/support/sentinel.ts';
import { PATIENT } from './counters.ts';
import { eventually } from './fleet.ts';
import { redisKey, redisLogs } from './logs.ts';
import * as onPostgres from './postgres-stages.ts';
import { rollback } from './rollback.ts';
import { dropReplies, type Stage } from './stage.ts';
import { METER, type Random } from './workload.ts';

const METER_KEY = redisKey(`operator:${METER}`);

export const STAGES = {
  single,
  cluster,
  sentinel,
  rollback,
  postgres: onPostgres.direct,
  pgbouncer: onPostgres.pooled,
  'one-database': onPostgres.oneDatabase,
  compaction: crowded,
  'compaction-postgres': onPostgres.crowded,
} as const;

async function single(random: Random, postgres: PostgresServer): Promise<Stage> {
  const node = await startNode({});
  const relay = await startRelay(node.port);

  return {
    counters: { redis: { url: `redis://127.0.0.1:${relay.port}` } },
    faults: [
      ['flushed scripts', 'harmless', () => flushScripts([node])],
      ['frozen Redis', 'freeze', () => freeze([node], 2000 + random() * 1000)],
      ['dropped replies', 'silence', () => dropReplies(relay, random)],
      ['restarted PostgreSQL', 'harmless', () => postgres.crash().then(() => sleep(1000).then(postgres.restart))],
    ],
    openLogs: async () => redisLogs([node]),
    stop() {
      relay.stop();
      return node.stop();
    },
  };
}

async function cluster(random: Random): Promise<Stage> {
  const { cluster, nodes, primaries, stop } = await startCluster({ replicas: 1 });

  /** That of the metered operator, so that leases of a budget are among what is lost. */
  async function killPrimary(): Promise<void> {
    const all = await primaries();
    const keys = await Promise.all(all.map((node) => node.call('KEYS', METER_KEY) as Promise<string[]>));
    await failOver(all[keys.findIndex((found) => found.length > 0)] as RedisNode, primaries, all.length);
  }

  return {
    counters: { redis: { cluster } },
    faults: [
      ['flushed scripts', 'harmless', () => flushScripts(nodes)],
      ['resharding', 'harmless', async () => reshard(await primaries())],
      // Shorter than the nodes' own timeout, so that no replica takes over.
      ['all shards frozen', 'freeze', async () => freeze(await primaries(), 600 + random() * 100)],
      ['primary killed', 'failover', killPrimary],
    ],
    openLogs: () => primaries().then(redisLogs),
    stop,
  };
}

async function sentinel(): Promise<Stage> {
  const { sentinel, nodes, primaries, stop } = await startSentinel();
  const killPrimary = (): Promise<void> => failOver(nodes[0] as RedisNode, primaries, 1);
  return {
    counters: { redis: { sentinel } },
    faults: [['primary killed', 'failover', killPrimary]],
    openLogs: () => primaries().then(redisLogs),
    stop,
  };
}

async function crowded(): Promise<Stage> {
  const node = await startNode({});
  return {
    counters: { redis: { url: node.url, ...PATIENT } },
    workload: 'crowd',
    faults: [],
    openLogs: async () => redisLogs([node]),
    stop: node.stop,
  };
}

async function flushScripts(nodes: readonly RedisNode[]): Promise<void> {
  for (let round = 0; round < 5; round++) {
    await Promise.all([...nodes.map((node) => node.call('SCRIPT', 'FLUSH')), sleep(100)]);
  }
}

async function freeze(nodes: readonly RedisNode[], ms: number): Promise<void> {
  for (const { pid } of nodes) process.kill(pid, 'SIGSTOP');
  await sleep(ms);
  for (const { pid } of nodes) process.kill(pid, 'SIGCONT');
}

async function failOver(victim: RedisNode, primaries: () => Promise<RedisNode[]>, count: number): Promise<void> {
  await victim.kill();
  if (!(await eventually(async () => (await primaries()).length === count))) throw new Error('no replica took over');
}

/** Moves every slot that has keys to the next shard, by the steps of `redis-cli --cluster reshard`. */
async function reshard(shards: readonly ClusterNode[]): Promise<void> {
  const slotsOf = async (shard: ClusterNode): Promise<Set<number>> =>
    new Set(((await shard.call('KEYS', '*')) as string[]).map((key) => slotOf(key)));
  for (const [index, slots] of (await Promise.all(shards.map(slotsOf))).entries()) {
    const [from, to, other] = [...shards.slice(index), ...shards] as [ClusterNode, ClusterNode, ClusterNode];
    for (const slot of slots) {
      await to.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', from.id);
      await from.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', to.id);
      const keysLeft = () => from.call('CLUSTER', 'GETKEYSINSLOT', slot, 10) as Promise<string[]>;
      for (let keys = await keysLeft(); keys.length > 0; keys = await keysLeft()) {
        await from.call('MIGRATE', '127.0.0.1', to.port, '', 0, 5000, 'KEYS', ...keys);
      }
      for (const node of [to, from, other]) await node.call('CLUSTER', 'SETSLOT', slot, 'NODE', to.id);
      await sleep(50);
    }
  }
}
