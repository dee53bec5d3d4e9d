import * as z from 'zod';
import { RESETS } from '../../model/limit.ts';

export const units = z.int().nonnegative();
export const percent = z.templateLiteral([z.number(), '%']);
export const reason = z.enum(['exhausted', 'too-costly', 'paused', 'pending', 'denied', 'unavailable']);
export const scope = z.enum(['grant', 'agents', 'user', 'operator', 'tenant', 'service']);
export const time = z.number().describe('Unix milliseconds.');
export const unit = z.string().describe('Money has the unit microusd: millionths of a US dollar.');
export const amounts = z
  .record(z.string(), units)
  .describe('By unit. Money is in microusd: millionths of a US dollar.');

/** Whom a row concerns. */
export const ids = z
  .object({ tenant: z.string(), user: z.string(), agent: z.string(), operator: z.string() })
  .partial();

export const period = z.union([
  z.object({ kind: z.literal('rolling'), perMs: units, aligned: z.boolean() }),
  z.object({
    kind: z.literal('calendar'),
    resets: z.enum(RESETS),
    timeZone: z.string(),
    renewsOn: z.int().optional().describe("A tenant's billing day."),
  }),
  z.object({ kind: z.literal('concurrent'), perMs: units }),
]);
