import * as z from 'zod';
import { POSTGRES_URL_RULE, postgresAddressOf, TABLE_PREFIX, TABLE_PREFIX_RULE } from '../../common/database-url.ts';
import { checkRuntime } from '../../common/runtime.ts';
import { parseOrThrow, section } from '../../policy/faults.ts';
import type { Counters } from '../counters.ts';
import { LogCounters } from '../log/log-counters.ts';
import { nowSchema, onOutageSchema, timeoutMsSchema } from '../log/options.ts';
import { PostgresStore } from './postgres-store.ts';

const optionsSchema = section({
  url: z
    .string({ error: POSTGRES_URL_RULE })
    .trim()
    .refine((url) => postgresAddressOf(url) !== undefined, POSTGRES_URL_RULE),
  /** Put before each table's name, so that the database can be your application's. */
  prefix: z.string({ error: TABLE_PREFIX_RULE }).regex(TABLE_PREFIX, TABLE_PREFIX_RULE).default('grantquota_'),
  onOutage: onOutageSchema,
  /** Longer than for Redis, since each answer waits for a disk. */
  timeoutMs: timeoutMsSchema.default(1000),
  now: nowSchema,
});

export type PostgresCountersOptions = z.input<typeof optionsSchema>;

/** Counters in PostgreSQL, shared by every process that uses the same database and prefix. It makes its own tables. */
export function postgresCounters(options: PostgresCountersOptions): Counters {
  checkRuntime();
  const settings = parseOrThrow(optionsSchema, options, 'postgresCounters', 'invalid-options');
  return new LogCounters(new PostgresStore(settings.url, settings.prefix, settings.timeoutMs), settings);
}
