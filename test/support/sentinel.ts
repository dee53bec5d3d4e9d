import { type FleetOptions, primariesOf, type RedisNode, startNode, untilAll } from './nodes.ts';

const NAME = 'quotas';

export interface RedisSentinel {
  /** The option of `redisCounters`. */
  readonly sentinel: { urls: string[]; name: string };
  /** The one that began as the primary, and its replica. */
  readonly nodes: RedisNode[];
  readonly sentinels: RedisNode[];
  /** The living nodes that say that they are primaries now. */
  primaries(): Promise<RedisNode[]>;
  stop(): Promise<void>;
}

/**
 * A primary, a replica and three sentinels on loopback, ready to fail over after `downAfterMs` of silence.
 * `args` are for the primary and the replica.
 */
export async function startSentinel({
  downAfterMs = 1000,
  ...options
}: FleetOptions & { downAfterMs?: number } = {}): Promise<RedisSentinel> {
  const nodes: RedisNode[] = [];
  const sentinels: RedisNode[] = [];
  const stop = async (): Promise<void> => void (await Promise.all([...sentinels, ...nodes].map((node) => node.stop())));
  try {
    const primary = await startNode(options);
    nodes.push(primary);
    nodes.push(await startNode(options, () => [`replicaof 127.0.0.1 ${primary.port}`]));
    await untilAll(nodes.slice(1), ['INFO', 'replication'], (reply) => reply.includes('master_link_status:up'));

    const settings = [
      `sentinel monitor ${NAME} 127.0.0.1 ${primary.port} 2`,
      `sentinel down-after-milliseconds ${NAME} ${downAfterMs}`,
      `sentinel failover-timeout ${NAME} 3000`,
      ...(options.password ? [`sentinel auth-pass ${NAME} ${options.password}`] : []),
    ];
    for (let i = 0; i < 3; i++) sentinels.push(await startNode({ ...options, args: ['--sentinel'] }, () => settings));
    await untilAll(sentinels, ['INFO', 'sentinel'], (reply) => /status=ok.*=1,sentinels=3/.test(reply));
  } catch (error) {
    await stop();
    throw error;
  }
  const sentinel = { urls: sentinels.map(({ url }) => url), name: NAME };
  return { sentinel, nodes, sentinels, primaries: () => primariesOf(nodes), stop };
}
