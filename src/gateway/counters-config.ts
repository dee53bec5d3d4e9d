import * as z from 'zod';
import {
  isPostgresUrl,
  POSTGRES_URL_RULE,
  postgresAddressOf,
  TABLE_PREFIX,
  TABLE_PREFIX_RULE,
} from '../common/database-url.ts';
import { redisShape, redisUrlSchema } from '../counters/redis/options.ts';
import { section } from '../policy/faults.ts';
import { durationSchema } from '../policy/values.ts';

const COUNTERS_RULE =
  'must be embedded, a Redis URL such as redis://127.0.0.1:6379 (rediss:// for TLS, and with any special characters ' +
  'of its password percent-encoded), a postgres:// URL, or a mapping with url, cluster or sentinel';
const PATH_RULE = 'must be the path of a PEM file, such as ./ca.pem';

/** A key pasted in place of its path would otherwise be shown in the fault about a missing file. */
const pemPathSchema = z.string({ error: PATH_RULE }).regex(/^(?!.*-----BEGIN).+$/, PATH_RULE);

const tlsSchema = section({
  ca: pemPathSchema.optional(),
  cert: pemPathSchema.optional(),
  key: pemPathSchema.optional(),
  servername: z.string({ error: 'must be a host name' }).min(1, 'must be a host name').optional(),
}).refine(({ cert, key }) => (cert === undefined) === (key === undefined), 'needs both cert and key, or neither');

const urlSchema = z.string({ error: 'must be a Redis URL or a postgres:// URL' }).superRefine((url, context) => {
  if (!isPostgresUrl(url))
    for (const { message } of redisUrlSchema.safeParse(url).error?.issues ?? []) context.addIssue(message);
  else if (postgresAddressOf(url) === undefined) context.addIssue(POSTGRES_URL_RULE);
});

/** Redis and PostgreSQL have the same keys here, and `url` tells which is meant. Each has its own default `prefix`. */
const storeSchema = section({
  ...redisShape,
  url: urlSchema.optional(),
  prefix: redisShape.prefix.unwrap().optional(),
  timeout: durationSchema.refine((ms) => !(ms < 10 || ms > 60_000), 'must be from 10ms to 1m').optional(),
  tls: tlsSchema.optional(),
})
  .refine(
    ({ url, cluster, sentinel }) => [url, cluster, sentinel].filter(Boolean).length === 1,
    'needs exactly one of url, cluster and sentinel',
  )
  .refine(
    ({ tls, url, cluster, sentinel }) => !tls || !(url ?? (cluster ?? sentinel?.urls)?.[0])?.startsWith('redis:'),
    {
      path: ['tls'],
      error: 'needs rediss:// URLs',
    },
  )
  .refine((store) => !(isInPostgres(store) && store.tls), {
    path: ['tls'],
    error: 'is for Redis; for PostgreSQL, put sslmode and sslrootcert in the URL',
  })
  .refine((store) => !isInPostgres(store) || TABLE_PREFIX.test(store.prefix ?? 'default'), {
    path: ['prefix'],
    error: TABLE_PREFIX_RULE,
  })
  .transform(({ timeout, ...rest }) => ({ ...rest, timeoutMs: timeout }));

export type StoreConfig = z.output<typeof storeSchema>;

export function isInPostgres(counters: 'embedded' | { readonly url?: string | undefined }): boolean {
  return counters !== 'embedded' && isPostgresUrl(counters.url ?? '');
}

/** For messages. */
export function storeName(counters: StoreConfig): string {
  return isInPostgres(counters) ? 'PostgreSQL' : 'Redis';
}

/** A URL is short for `{ url }`. A union would blur the places of faults inside the mapping. */
export const countersSchema = z
  .preprocess((written: string | z.input<typeof storeSchema>, context) => {
    if (written === 'embedded') return null;
    if (urlSchema.safeParse(written).success) return { url: written };
    if (typeof written !== 'object' || written === null) context.addIssue(COUNTERS_RULE);
    return written;
  }, storeSchema.nullable())
  .transform((store) => store ?? ('embedded' as const));
