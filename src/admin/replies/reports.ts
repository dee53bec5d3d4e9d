import * as z from 'zod';
import { amounts, ids, period, reason, scope, time, unit, units } from './parts.ts';

const use = { allowed: units, refused: units, units: amounts };

const gap = z.object({ reason: z.enum(['expired', 'unwritten', 'unfinished']), from: time, to: time });
const coverage = {
  from: time,
  to: time.describe('The first moment that is left out, in Unix milliseconds.'),
  missing: z.array(gap).readonly().describe('The times from which the rows lack use, or may.'),
};

export const reportReply = z.object({ ...coverage, rows: z.array(ids.extend(use)) });
export const timelineReply = z.object({ ...coverage, rows: z.array(z.object({ start: time, end: time, ...use })) });

const limit = { name: z.string(), unit, period, shadow: z.boolean() };
const outcome = z.object({ size: units, met: units.describe('How many users would have met a limit of this size.') });

const limitDemand = z.object({
  plan: z.string().optional(),
  ...limit,
  users: units,
  present: outcome.describe('For the size in the policy.'),
  asked: outcome.optional().describe("For the request's `size`."),
  sizes: z.array(outcome).readonly(),
  percentiles: z
    .array(outcome.extend({ percent: z.number() }))
    .readonly()
    .describe('The smallest size that had room for each percentage of the users.'),
});

export const demandReply = z.object({ from: time, to: time, limits: z.array(limitDemand).readonly() });

const pool = z.object({
  scope: scope.extract(['operator', 'tenant', 'service']),
  owner: z.string().optional().describe('Absent for the service, and for the pool of unverified agents.'),
  ...limit,
  limit: units,
  used: units,
  person: units,
  agents: units,
  resetsAt: time.optional(),
});

export const poolsReply = z.object({ pools: z.array(pool) });

const loop = z.object({
  tenant: z.string().optional(),
  user: z.string(),
  agent: z.string(),
  retries: units,
  sinceMs: time,
  lastMs: time,
  refusal: z.object({ reason, scope, limit: z.string().optional() }),
});

export const loopsReply = z.object({ loops: z.array(loop) });
