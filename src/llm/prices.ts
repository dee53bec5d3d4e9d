import { z } from 'zod';
import { moneySchema } from '../policy/money.ts';

/** Dollars for a million tokens, by model. */
export const pricesSchema = z.record(
  z.string(),
  z.strictObject({
    input: moneySchema,
    cachedInput: moneySchema.optional(),
    cacheWrite: moneySchema.optional(),
    output: moneySchema.optional(),
  }),
);

export type Prices = z.output<typeof pricesSchema>;
