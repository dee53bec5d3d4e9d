import { z } from 'zod';
import { parseOrThrow, section } from '../../policy/faults.ts';
import { durationSchema } from '../../policy/values.ts';

const flagSchema = z.boolean({ error: 'must be true or false' }).default(false);

/** A duration that stays as written, so that a checked config can be passed on as options. */
function writtenDuration(schema: z.ZodType<number, string>): z.ZodType<string, string> {
  return z.custom<string>().superRefine((text, context) => {
    for (const { message } of schema.safeParse(text).error?.issues ?? []) context.addIssue(message);
  });
}

const skewSchema = durationSchema.refine((skewMs) => skewMs <= 600_000, 'must be at most 10m');

export const signaturesSchema = section({
  /** The longest time from a signature's `created` to its `expires`. */
  maxLifetime: writtenDuration(durationSchema).default('24h'),
  /** How far a signer's clock may be from ours, either way. */
  clockSkew: writtenDuration(skewSchema).default('30s'),
  /** A signature with no nonce can be used again by anyone who sees it, until it expires. */
  requireNonce: flagSchema,
  /** Accepts the example keys of RFCs 9421 and 8037, whose private halves are published. */
  allowTestKeys: flagSchema,
});

export type SignaturesInput = z.input<typeof signaturesSchema>;

export interface Rules {
  readonly maxLifetimeMs: number;
  readonly skewMs: number;
  readonly requireNonce: boolean;
  readonly allowTestKeys: boolean;
}

export function rulesFrom(written: SignaturesInput): Rules {
  const { maxLifetime, clockSkew, ...flags } = parseOrThrow(signaturesSchema, written, 'signatures', 'invalid-options');
  return { ...flags, maxLifetimeMs: durationSchema.parse(maxLifetime), skewMs: durationSchema.parse(clockSkew) };
}
