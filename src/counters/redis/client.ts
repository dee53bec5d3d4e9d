import { Cluster, type ClusterOptions, Redis, type RedisOptions } from 'ioredis';
import type { RedisSettings } from './options.ts';

const backOff = (attempt: number): number => Math.min(50 * attempt, 500);

// A command is sent once, now, or not at all. One that is resent could charge twice, and a queued one lands late.
const NODE = {
  autoResendUnfulfilledCommands: false,
  maxRetriesPerRequest: 0,
  connectTimeout: 2000,
  stringNumbers: false,
} as const satisfies RedisOptions;

const CLIENT = { enableOfflineQueue: false, enableAutoPipelining: false, lazyConnect: false } as const;

const SINGLE = { ...NODE, ...CLIENT, retryStrategy: backOff } as const satisfies RedisOptions;

/** A command is still sent on after MOVED, ASK and TRYAGAIN, each of which says that it was not run. */
const CLUSTER = {
  ...CLIENT,
  scaleReads: 'master',
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  retryDelayOnTryAgain: 10,
  clusterRetryStrategy: backOff,
  slotsRefreshInterval: 2000,
} as const satisfies ClusterOptions;

export type Address = Pick<RedisSettings, 'url' | 'cluster' | 'sentinel' | 'client' | 'tls'>;

export function openClient({ url, cluster, sentinel, client, tls }: Address): Redis | Cluster {
  if (client?.isCluster) return (client as Cluster).duplicate([], { ...CLUSTER, redisOptions: NODE });
  if (client) return (client as Redis).duplicate(SINGLE);
  if (url) return new Redis(url, { ...SINGLE, ...(tls && { tls }) });

  const urls = (cluster ?? sentinel?.urls ?? []).map((text) => new URL(text));
  const nodes = urls.map(({ hostname, port }) => ({
    host: hostname.replace(/^\[|\]$/g, ''),
    port: Number(port || (cluster ? 6379 : 26_379)),
  }));
  const first = urls[0] as URL;
  const [username, password] = [first.username, first.password].map((text) => decodeURIComponent(text) || undefined);
  const secure = first.protocol === 'rediss:' ? (tls ?? {}) : undefined;
  if (sentinel === undefined) {
    // A certificate is for the name as written, so it must not be resolved first.
    const dnsLookup: ClusterOptions['dnsLookup'] = secure && ((name, done) => done(null, name));
    return new Cluster(nodes, {
      ...CLUSTER,
      ...(dnsLookup && { dnsLookup }),
      redisOptions: { ...NODE, username, password, tls: secure },
    });
  }
  return new Redis({
    ...SINGLE,
    sentinels: nodes,
    name: sentinel.name,
    username: sentinel.username,
    password: sentinel.password,
    sentinelUsername: username,
    sentinelPassword: password,
    sentinelTLS: secure,
    enableTLSForSentinelMode: secure !== undefined,
    tls: secure,
    sentinelRetryStrategy: backOff,
    sentinelCommandTimeout: 1000,
    failoverDetector: true,
  });
}
