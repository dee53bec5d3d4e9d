import { type FleetOptions, primariesOf, type RedisNode, startNode, untilAll } from './nodes.ts';
import { freePort } from './server.ts';

const SHARDS = 3;
const SLOTS = 16_384;

export interface ClusterNode extends RedisNode {
  /** Its name in CLUSTER commands. */
  readonly id: string;
  readonly busPort: number;
}

export interface RedisCluster {
  /** The option of `redisCounters`. */
  readonly cluster: string[];
  /** The three that began as primaries, in the order of their slots, and then the replicas. */
  readonly nodes: ClusterNode[];
  /** The living nodes that are primaries now. */
  primaries(): Promise<ClusterNode[]>;
  stop(): Promise<void>;
}

/** Three shards on loopback, with `replicas` for each. With replicas, a silent node is failed after a second. */
export async function startCluster({
  replicas = 0,
  ...options
}: FleetOptions & { replicas?: number } = {}): Promise<RedisCluster> {
  // Where nothing could take over, a short timeout would only let a busy machine bring the cluster down.
  const timeoutMs = replicas > 0 ? 1000 : 15_000;
  const count = SHARDS * (1 + replicas);
  const nodes = await Promise.all(Array.from({ length: count }, () => startMember(options, timeoutMs)));
  const stop = async (): Promise<void> => void (await Promise.all(nodes.map((node) => node.stop())));
  try {
    await join(nodes);
  } catch (error) {
    await stop();
    throw error;
  }
  return { cluster: nodes.map(({ url }) => url), nodes, primaries: () => primariesOf(nodes), stop };
}

async function startMember(options: FleetOptions, timeoutMs: number): Promise<ClusterNode> {
  let busPort = 0;
  const node = await startNode(options, async () => {
    busPort = await freePort();
    return [
      'cluster-enabled yes',
      `cluster-port ${busPort}`,
      `cluster-node-timeout ${timeoutMs}`,
      'cluster-replica-validity-factor 0',
      'cluster-require-full-coverage no',
    ];
  });
  return Object.assign(node, { busPort, id: String(await node.call('CLUSTER', 'MYID')) });
}

async function join(nodes: ClusterNode[]): Promise<void> {
  const edge = (shard: number): number => Math.round((shard * SLOTS) / SHARDS);
  for (const [index, node] of nodes.entries()) {
    await node.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    if (index < SHARDS) await node.call('CLUSTER', 'ADDSLOTSRANGE', edge(index), edge(index + 1) - 1);
    for (const { port, busPort } of nodes.slice(0, index))
      await node.call('CLUSTER', 'MEET', '127.0.0.1', port, busPort);
  }
  await untilAll(nodes, ['CLUSTER', 'NODES'], (reply) => nodes.every(({ id }) => reply.includes(id)));

  const replicas = nodes.slice(SHARDS);
  for (const [index, node] of replicas.entries()) await node.call('CLUSTER', 'REPLICATE', nodes[index % SHARDS].id);
  await untilAll(replicas, ['INFO', 'replication'], (reply) => reply.includes('master_link_status:up'));
  await untilAll(nodes, ['CLUSTER', 'NODES'], (reply) => reply.split('slave').length - 1 === replicas.length);
  await untilAll(nodes, ['CLUSTER', 'INFO'], (reply) => /state:ok.*slots_ok:16384/s.test(reply));
}
