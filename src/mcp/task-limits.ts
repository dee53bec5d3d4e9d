import * as z from 'zod';
import { DAY_MS } from '../model/period.ts';
import { section } from '../policy/faults.ts';
import { durationSchema, unitsSchema } from '../policy/values.ts';

/** The bounds on tasks, and on other calls whose work outlives their response. */
export const taskLimitsSchema = section({
  max: unitsSchema(1).default(100),
  timeout: durationSchema.pipe(z.number().max(DAY_MS, 'must be at most a day')).prefault('1h'),
})
  .transform(({ max, timeout }) => ({ max, timeoutMs: timeout }))
  .prefault({});

export type TaskLimits = z.output<typeof taskLimitsSchema>;
