import type { z } from 'zod';
import { section } from '../../policy/faults.ts';
import { durationSchema, flagSchema } from '../../policy/values.ts';

const offByDefault = flagSchema.default(false);

const skewSchema = durationSchema.refine((skewMs) => skewMs <= 600_000, 'must be at most 10m');

export const signaturesSchema = section({
  /** The longest time from a signature's `created` to its `expires`. */
  maxLifetime: durationSchema.prefault('24h'),
  /** How far a signer's clock may be from ours, either way. */
  clockSkew: skewSchema.prefault('30s'),
  /** A signature with no nonce can be used again by anyone who sees it, until it expires. */
  requireNonce: offByDefault,
  /** Accepts the example keys of RFCs 9421 and 8037, whose private halves are published. */
  allowTestKeys: offByDefault,
}).transform(({ maxLifetime, clockSkew, ...flags }) => ({ ...flags, maxLifetimeMs: maxLifetime, skewMs: clockSkew }));

export type Rules = z.output<typeof signaturesSchema>;
