import type { ConnectionOptions } from 'node:tls';
import type { Cluster, Redis } from 'ioredis';
import * as z from 'zod';
import { section } from '../../policy/faults.ts';
import { nowSchema, onOutageSchema, timeoutMsSchema } from '../log/options.ts';

const URL_RULE = 'must be a redis:// or rediss:// URL, with any special characters of its password percent-encoded';

function isRedisUrl(text: string): boolean {
  try {
    const { protocol, hostname, username, password } = new URL(text);
    decodeURIComponent(`${username}:${password}`);
    return /^rediss?:$/.test(protocol) && hostname !== '';
  } catch {
    return false;
  }
}

export function isTlsUrl(url: string | URL): boolean {
  return URL.parse(String(url))?.protocol === 'rediss:';
}

export const redisUrlSchema = z.string({ error: URL_RULE }).refine(isRedisUrl, URL_RULE);

const urlsSchema = z
  .array(redisUrlSchema, { error: 'must be a list of Redis URLs' })
  .min(1, 'must have at least one URL')
  .refine(
    (urls) => !urls.some(isTlsUrl) || isTlsUrl(urls[0] ?? ''),
    'must start with a rediss:// URL if it has any, since the first scheme is used for all',
  );
const textSchema = z.string({ error: 'must be text; put a number in quotes' }).min(1, 'must not be empty');

/** The options that a config file can hold too. */
export const redisShape = {
  url: redisUrlSchema.optional(),
  /** Some of the nodes. The first one's scheme and credentials are used for all. */
  cluster: urlsSchema.optional(),
  sentinel: section({
    /** The sentinels, with their own credentials. If the first is `rediss://`, the primary is reached by TLS too. */
    urls: urlsSchema,
    name: textSchema,
    /** For the primary. */
    username: textSchema.optional(),
    password: textSchema.optional(),
  }).optional(),
  /** Starts every key, so that services can share one Redis. */
  prefix: textSchema
    .regex(/^[^{}]*$/, 'must have no braces, which would put all keys in one Cluster slot')
    .default('gq:'),
  onOutage: onOutageSchema,
};

export const optionsSchema = section({
  ...redisShape,
  /** It lends its address and credentials. grantquota opens and closes a connection of its own. */
  client: z
    .custom<Redis | Cluster>((client) => typeof Object(client).duplicate === 'function', 'must be an ioredis client')
    .optional(),
  /** For `rediss://` addresses, such as `{ ca }`. */
  tls: z.custom<ConnectionOptions>((tls) => typeof tls === 'object', 'must be options of node:tls').optional(),
  /** The silence that counts as an outage. */
  timeoutMs: timeoutMsSchema.default(200),
  now: nowSchema,
})
  .refine(
    ({ url, cluster, sentinel, client }) => [url, cluster, sentinel, client].filter(Boolean).length === 1,
    'needs exactly one of url, cluster, sentinel and client',
  )
  .refine(
    ({ tls, url, cluster, sentinel }) => !tls || isTlsUrl(url ?? (cluster ?? sentinel?.urls)?.[0] ?? ''),
    'has tls, which needs rediss:// URLs',
  );

export type RedisCountersOptions = z.input<typeof optionsSchema>;
export type RedisSettings = z.output<typeof optionsSchema>;
