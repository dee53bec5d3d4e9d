import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { BY_THE_USER, isByAdministrator } from '../pages/authors.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { idSchema } from '../policy/values.ts';

export interface Staff {
  /** Goes in the audit log, beside each change. */
  readonly name: string;
  /** Limits the console to this tenant. For the service's own staff, leave the key out: `undefined` is an error. */
  readonly tenant?: string;
}

export const MAX_NAME_LENGTH = 120;

const NAME_RULE = `must be one line of text, of 1 to ${MAX_NAME_LENGTH} characters`;
const AUTHOR_RULE = 'must not be what the audit log calls a user or a tenant’s administrator';

export const staffNameSchema = z
  .string({ error: NAME_RULE })
  .trim()
  .min(1, NAME_RULE)
  .max(MAX_NAME_LENGTH, NAME_RULE)
  .refine((name) => name.isWellFormed() && !/\p{Cc}/u.test(name), NAME_RULE)
  // The author's name is what lets a tenant's administrator undo a change.
  .refine((name) => name !== BY_THE_USER && !isByAdministrator({ by: name }), AUTHOR_RULE);

const staffSchema = section({ name: staffNameSchema, tenant: idSchema.optional() });

/**
 * Having no tenant opens everything, so it must never come about by mistake: neither from a misspelt key such as
 * `tenantId`, nor from `tenant: user.org` for a user who has none.
 */
export function checkStaff(given: Staff): Staff {
  const staff = parseOrThrow(staffSchema, given, 'staff()', 'invalid-options');
  if (staff.tenant === undefined && 'tenant' in given) {
    const advice = "return no tenant key for the service's own staff, or undefined for a visitor who is not staff";
    throw new QuotaError('invalid-options', `staff().tenant: is undefined; ${advice}`);
  }
  return staff;
}
