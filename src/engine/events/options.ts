import { z } from 'zod';
import { webhooksSchema } from '../webhooks/schema.ts';

export const DEFAULT_THRESHOLDS = [80, 100];

const PERCENT_RULE = 'must be a whole percentage from 1 to 100, such as 80';

const percentSchema = z.preprocess(
  (written: number | `${number}%`) => (typeof written === 'string' ? Number(written.replace(/%$/, '')) : written),
  z.int({ error: PERCENT_RULE }).min(1, PERCENT_RULE).max(100, PERCENT_RULE),
);

/** The keys that `createQuotas` and the config file have in common. */
export const eventsShape = {
  thresholds: z.array(percentSchema, { error: 'must be a list of percentages, such as [80, 100]' }).optional(),
  webhooks: webhooksSchema.optional(),
};
