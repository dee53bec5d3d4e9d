import * as z from 'zod';
import { reason, scope, units } from './parts.ts';

const headers = z.record(z.string(), z.string());
const remaining = units.optional().describe('What the caller can still spend. Absent if no limit applies.');

const allowed = z.object({
  allowed: z.literal(true),
  remaining,
  shadow: z.object({ reason, scope }).optional().describe('The refusal that shadow mode held back.'),
  headers: headers.describe('Add these to your own response.'),
});

const refused = z.object({
  allowed: z.literal(false),
  remaining,
  reason,
  scope,
  retryAfterMs: units.optional().describe('Present only where waiting helps.'),
  status: z.int().describe('Answer your caller with this status, these headers and this body.'),
  headers,
  body: z.string(),
});

export const chargeReply = z.union([allowed, refused]);
export const holdReply = z.union([allowed.extend({ hold: z.string().describe('Settle or release this.') }), refused]);

export const closeReply = z.object({
  counted: z
    .boolean()
    .describe('False if the hold was already settled or released, or is too old. Then nothing changed.'),
});
