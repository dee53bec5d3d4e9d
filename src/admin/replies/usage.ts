import * as z from 'zod';
import { block, override, topUp } from './adjustments.ts';
import { amounts, percent, period, scope, time, unit, units } from './parts.ts';

const reserved = units.optional().describe('What running calls have reserved with `upTo`. It is no part of `used`.');

const limitUsage = z.object({
  name: z.string(),
  unit,
  period,
  resetsAt: z.number().optional().describe('Only for a budget: when its present period ends, in Unix milliseconds.'),
  shadow: z.boolean(),
  limit: units,
  credit: units.optional().describe('The credit that is left in this unit.'),
  toppedUp: units.optional().describe('How much of `limit` comes from credit.'),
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

const refusal = z.object({
  reason: z.enum(['exhausted', 'too-costly']).describe('A call that is too costly never passes.'),
  scope,
  limit: z.object({
    name: z.string(),
    unit,
    period,
    size: units.describe('Do not show a user the size of a limit that spans users.'),
  }),
  owner: z.string().optional().describe("Whose pool it is: the operator's name, or the tenant."),
  cost: amounts.optional().describe('What the refused call asked for. Absent if its last call passed.'),
  since: time.optional().describe('When the refusals began, in Unix milliseconds.'),
  until: time.optional().describe('When the call passes, in Unix milliseconds, if that is known.'),
  intermittent: z
    .literal(true)
    .optional()
    .describe('It keeps retrying, and gets a call through whenever units expire.'),
  remedy: z.union([
    z.object({
      kind: z.literal('share'),
      share: percent,
      thenWait: z.literal(true).optional().describe('At that share it still has to wait.'),
    }),
    z.object({ kind: z.enum(['wait', 'limit', 'smaller-call', 'running-calls', 'kept']) }),
  ]),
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
  refusal: refusal.optional().describe('The limit that would refuse its next call, and what would help.'),
  lastRefusal: z
    .object({ scope, limit: z.object({ name: z.string(), unit, period }), since: time, at: time })
    .optional()
    .describe('The limit that last refused it, from `since` to `at`, even if its calls have passed since.'),
  surplus: z.boolean().describe('Whether it shares one allowance with other new agents.'),
  nickname: z.string().optional(),
  name: z.string().optional().describe('What the agent last called itself. Escape it before you show it.'),
  operator: z.string().optional(),
  firstSeen: time.optional(),
  lastSeen: time.optional(),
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
  override: override.optional().describe("The override that `plan` and `limits` follow: the user's or the tenant's."),
  topUps: z.array(topUp).readonly().optional().describe('The top-ups that have something left.'),
  block: block.optional().describe("The block of the user, or of the user's tenant."),
});
