import type { Redis } from 'ioredis';
import { z } from 'zod';
import { parseOrThrow, section } from '../../policy/faults.ts';
import type { Counters } from '../counters.ts';
import { Connection, type RedisAddress } from './connection.ts';
import { Link } from './link.ts';
import { keyOf } from './protocol.ts';
import { RedisCounters } from './redis-counters.ts';

export type RedisCountersOptions = RedisAddress & {
  /** Starts every key, so that services can share one Redis. Default: `gq:`. */
  readonly prefix?: string | undefined;
  /** How long Redis may be silent before calls are decided without it. Default: 200. */
  readonly timeoutMs?: number | undefined;
  /** Replaces Redis's clock, for tests. Whole Unix milliseconds. */
  readonly now?: (() => number) | undefined;
};

const optionsSchema = section({
  url: z.url({ protocol: /^rediss?$/, error: 'must be a redis:// or rediss:// URL' }).optional(),
  client: z
    .custom<Redis>((client) => typeof Object(client).duplicate === 'function', 'must be an ioredis client')
    .optional(),
  prefix: z
    .string()
    .regex(/^[^{}]*$/, 'must have no braces, which would put all keys in one Cluster slot')
    .default('gq:'),
  timeoutMs: z.number().min(10).max(60_000).default(200),
  now: z.custom<() => number>((now) => typeof now === 'function', 'must be a function').optional(),
}).refine(({ url, client }) => (url === undefined) !== (client === undefined), 'needs either a url or a client');

/** Counters in Redis or Valkey, shared by every process that uses the same server and prefix. */
export function redisCounters(options: RedisCountersOptions): Counters {
  const { url, client, prefix, timeoutMs, now } = parseOrThrow(
    optionsSchema,
    options,
    'redisCounters',
    'invalid-options',
  );
  const connection = new Connection(client ? { client } : { url: url as string });
  return new RedisCounters(new Link(connection, { probeKey: keyOf(prefix, 'probe'), timeoutMs, now }), prefix);
}
