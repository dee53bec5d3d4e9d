import { parseOrThrow } from '../../policy/faults.ts';
import type { Counters } from '../counters.ts';
import { optionsSchema, type RedisCountersOptions } from './options.ts';
import { RedisCounters } from './redis-counters.ts';

export type { RedisCountersOptions };

/** Counters in Redis or Valkey, shared by every process that uses the same servers and prefix. */
export function redisCounters(options: RedisCountersOptions): Counters {
  return new RedisCounters(parseOrThrow(optionsSchema, options, 'redisCounters', 'invalid-options'));
}
