import * as z from 'zod';
import { section } from '../../policy/faults.ts';
import { listenSchema, sectionOrOff } from '../config-parts.ts';

/** Where the console is, on the admin address. */
export const CONSOLE_PATH = '/console';

const SECRET_RULE = 'must be 32 or more random characters with no spaces, such as from `openssl rand -base64 32`';

const secretSchema = z
  .string({ error: SECRET_RULE })
  .trim()
  .regex(/^[!-~]{32,}$/, SECRET_RULE);

const sectionSchema = section({
  /** With none, the gateway takes the usual port on loopback, or a free one if that is in use. */
  listen: listenSchema.optional(),
  secret: secretSchema.optional(),
  /** It may only charge, hold, settle and release. */
  chargeSecret: secretSchema.optional(),
})
  .refine((admin) => !hasDecisionApi(admin) || admin.listen !== undefined, {
    // Support commands and clients must never reach another gateway that happened to take the usual port first.
    path: ['listen'],
    error: 'is required with a secret, such as 127.0.0.1:9464; give each gateway on a host its own',
  })
  .refine(({ secret, chargeSecret }) => secret === undefined || secret !== chargeSecret, {
    path: ['chargeSecret'],
    error: 'must differ from admin.secret, which can also read and erase users',
  });

export const adminSchema = sectionOrOff(sectionSchema);

export function hasDecisionApi(admin: { secret?: unknown; chargeSecret?: unknown } | null): boolean {
  return (admin?.secret ?? admin?.chargeSecret) !== undefined;
}
