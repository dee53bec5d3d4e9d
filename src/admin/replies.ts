import { z } from 'zod';
import { RESETS } from '../model/limit.ts';

const units = z.int().nonnegative();
const percent = z.templateLiteral([z.number(), '%']);
const reason = z.enum(['exhausted', 'too-costly', 'paused', 'pending', 'denied', 'unavailable']);
const scope = z.enum(['grant', 'agents', 'user', 'operator', 'tenant', 'service']);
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

export const doneReply = z.object({});

const period = z.union([
  z.object({ kind: z.literal('rolling'), perMs: units, aligned: z.boolean() }),
  z.object({ kind: z.literal('calendar'), resets: z.enum(RESETS), timeZone: z.string() }),
  z.object({ kind: z.literal('concurrent'), perMs: units }),
]);

const reserved = units.optional().describe('What running calls have reserved with `upTo`. It is no part of `used`.');

const limitUsage = z.object({
  name: z.string(),
  unit: z.string().describe('Money has the unit microusd: millionths of a US dollar.'),
  period,
  resetsAt: z.number().optional().describe('Only for a budget: when its present period ends, in Unix milliseconds.'),
  shadow: z.boolean(),
  limit: units,
  reserve: units,
  used: units,
  person: units,
  agents: units,
  reserved,
});

const grantLimitUsage = z.object({
  name: z.string(),
  limit: units,
  used: units.describe('For a surplus agent, this includes what the others that share its allowance hold.'),
  own: units.optional().describe('Only for a surplus agent: how much of `used` is its own.'),
  reserved,
});

const grantUsage = z.object({
  agent: z.string(),
  share: percent,
  shareChosen: z.boolean(),
  maxShare: percent,
  paused: z.boolean(),
  pending: z.boolean(),
  barred: z
    .enum(['paused', 'denied', 'pending'])
    .optional()
    .describe('The reason with which all of its calls are refused.'),
  surplus: z.boolean().describe('Whether it shares one allowance with other new agents.'),
  nickname: z.string().optional(),
  name: z.string().optional().describe('What the agent last called itself. Escape it before you show it.'),
  operator: z.string().optional(),
  firstSeen: z.number().optional().describe('Unix milliseconds.'),
  lastSeen: z.number().optional().describe('Unix milliseconds.'),
  limits: z.array(grantLimitUsage).readonly(),
});

export const usageReply = z.object({
  plan: z.string().optional(),
  defaultShare: percent,
  defaultShareChosen: z.boolean(),
  tooManyNewAgents: z
    .boolean()
    .describe('Whether an agent that is not in `grants` is refused until it is given a share.'),
  limits: z.array(limitUsage).readonly(),
  grants: z.array(grantUsage).readonly(),
});

export const problemReply = z.object({
  status: z.int(),
  title: z.string(),
  detail: z.string(),
  code: z.string(),
  error: z.object({ message: z.string() }),
});
