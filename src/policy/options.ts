import * as z from 'zod';
import type { Policy } from './policy.ts';

export function functionSchema<T = unknown>(rule = 'must be a function'): z.ZodType<T, T> {
  return z.custom<T>((value) => typeof value === 'function', rule);
}

/** The schema for the `quotas` option of middleware, the account page and the like. */
export function quotasSchema<Quotas extends { readonly policy: Policy }>(): z.ZodType<Quotas, Quotas> {
  return z.custom<Quotas>(
    (value) => typeof Object(value).charge === 'function',
    'must be the result of createQuotas()',
  );
}
