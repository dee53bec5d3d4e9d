import * as z from 'zod';
import { amounts, ids, percent, time } from './parts.ts';

const size = z.union([z.number(), z.string()]);

/** As it was written, in the form that a policy has. */
const writtenLimit = z
  .object({
    limit: size,
    concurrent: size,
    unit: z.string(),
    per: z.string(),
    resets: z.string(),
    timeZone: z.string(),
    name: z.string(),
    shadow: z.boolean(),
  })
  .partial();

const made = { target: ids, at: time, by: z.string().optional() };
const overrideTerms = {
  plan: z.string().optional(),
  limits: z.array(writtenLimit).readonly().optional(),
  renewsOn: z.int().optional(),
  until: time.optional(),
};

export const override = z.object({ kind: z.literal('override'), ...made, ...overrideTerms });
export const topUp = z.object({
  kind: z.literal('top-up'),
  ...made,
  id: z.string(),
  amounts,
  until: time.optional(),
  left: amounts.optional().describe('What is unspent, in a list.'),
});
export const block = z.object({ kind: z.literal('block'), ...made });

export const topUpReply = topUp.extend({
  repeated: z.boolean().describe('True if the id had been used for this top-up already. Then nothing changed.'),
  stillRefusing: z
    .array(z.string())
    .readonly()
    .optional()
    .describe('The rolling limits that refuse calls now. Credit does not raise them.'),
});

export const cancelTopUpReply = topUp.extend({
  takenBack: amounts.describe('What was unspent.'),
  repeated: z.boolean().describe('True if it had been cancelled already. Then nothing changed.'),
});

const more = z.literal(true).optional().describe('Present if the limit left some out.');

export const adjustmentsReply = z.object({ adjustments: z.array(z.union([override, topUp, block])), more });

const auditEntry = z.object({
  number: z.int().describe('Later entries have higher numbers.'),
  action: z.string().describe("The name of the library's method, such as topUp. The other fields are its arguments."),
  ...made,
  ...overrideTerms,
  id: z.string().optional(),
  amounts: amounts.optional(),
  share: percent.optional(),
  nickname: z.string().optional(),
});

export const auditLogReply = z.object({ entries: z.array(auditEntry), more });
