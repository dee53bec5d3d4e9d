import * as z from 'zod';
import { parseOrThrow } from '../../policy/faults.ts';
import { webhooksSchema } from '../webhooks/schema.ts';
import type { EventOptions } from './types.ts';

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

const optionsSchema = z.object(eventsShape);

export function checkEventOptions(options: EventOptions): EventOptions {
  return parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
}
