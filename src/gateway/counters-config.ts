import { z } from 'zod';
import { redisShape, redisUrlSchema } from '../counters/redis/options.ts';
import { section } from '../policy/faults.ts';
import { durationSchema } from '../policy/values.ts';

const COUNTERS_RULE =
  'must be embedded, a Redis URL such as redis://127.0.0.1:6379 (rediss:// for TLS, and with any special characters ' +
  'of its password percent-encoded), or a mapping with url, cluster or sentinel';
const PATH_RULE = 'must be the path of a PEM file, such as ./ca.pem';

/** A key pasted in place of its path would otherwise be shown in the fault about a missing file. */
const pemPathSchema = z.string({ error: PATH_RULE }).regex(/^(?!.*-----BEGIN).+$/, PATH_RULE);

const tlsSchema = section({
  ca: pemPathSchema.optional(),
  cert: pemPathSchema.optional(),
  key: pemPathSchema.optional(),
  servername: z.string({ error: 'must be a host name' }).min(1, 'must be a host name').optional(),
}).refine(({ cert, key }) => (cert === undefined) === (key === undefined), 'needs both cert and key, or neither');

const redisSchema = section({
  ...redisShape,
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
  .transform(({ timeout, ...rest }) => ({ ...rest, timeoutMs: timeout }));

export type RedisConfig = z.output<typeof redisSchema>;

/** A URL is short for `{ url }`. A union would blur the places of faults inside the mapping. */
export const countersSchema = z
  .preprocess((written: string | z.input<typeof redisSchema>, context) => {
    if (written === 'embedded') return null;
    if (redisUrlSchema.safeParse(written).success) return { url: written };
    if (typeof written !== 'object' || written === null) context.addIssue(COUNTERS_RULE);
    return written;
  }, redisSchema.nullable())
  .transform((redis) => redis ?? ('embedded' as const));
