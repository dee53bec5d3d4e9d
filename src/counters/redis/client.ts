import { Cluster, type ClusterOptions, Redis, type RedisOptions } from 'ioredis';
import { isTlsUrl, type RedisSettings } from './options.ts';

/** The first attempt is made at once, since a call may be waiting for it. */
const backOff = (attempt: number): number => Math.min(50 * (attempt - 1), 500);

const CONNECT_TIMEOUT_MS = 2000;

// ioredis never sends a command again by itself. The shard client decides when to.
const NODE = {
  autoResendUnfulfilledCommands: false,
  maxRetriesPerRequest: 0,
  connectTimeout: CONNECT_TIMEOUT_MS,
  disableClientInfo: true,
  maintNotifications: 'disabled',
  stringNumbers: false,
} as const satisfies RedisOptions;

const CLIENT = { enableAutoPipelining: false, lazyConnect: false } as const;

const SINGLE = {
  ...NODE,
  ...CLIENT,
  enableOfflineQueue: false,
  retryStrategy: backOff,
} as const satisfies RedisOptions;

/** A command is still sent on after MOVED, ASK and TRYAGAIN, each of which says that it was not run. */
const CLUSTER = {
  ...CLIENT,
  // Nodes are connected on first use. Without the queue, a healthy new primary would fail calls during its handshake.
  enableOfflineQueue: true,
  // ioredis's check fails without a word, and holds back the healthy shards too. Ours, of each shard, takes its place.
  enableReadyCheck: false,
  scaleReads: 'master',
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  retryDelayOnTryAgain: 10,
  clusterRetryStrategy: backOff,
  clusterNodeRetryStrategy: null,
  slotsRefreshInterval: 2000,
  slotsRefreshTimeout: CONNECT_TIMEOUT_MS,
} as const satisfies ClusterOptions;

export type Address = Pick<RedisSettings, 'url' | 'cluster' | 'sentinel' | 'client' | 'tls'>;

export function openClient({ url, cluster, sentinel, client, tls }: Address): Redis | Cluster {
  if (client?.isCluster) return (client as Cluster).duplicate([], { ...CLUSTER, redisOptions: NODE });
  if (client) return (client as Redis).duplicate(SINGLE);
  // ioredis by itself takes `REDISS://` for plain text.
  if (url) return new Redis(url, { ...SINGLE, ...(isTlsUrl(url) && { tls: tls ?? {} }) });

  const urls = (cluster ?? sentinel?.urls ?? []).map((text) => new URL(text));
  const nodes = urls.map(({ hostname, port }) => ({
    host: hostname.replace(/^\[|\]$/g, ''),
    port: Number(port || (cluster ? 6379 : 26_379)),
  }));
  const first = urls[0] as URL;
  const [username, password] = [first.username, first.password].map((text) => decodeURIComponent(text) || undefined);
  const secure = isTlsUrl(first) ? (tls ?? {}) : undefined;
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
