import * as z from 'zod';
import { waitSchema } from '../engine/calls.ts';
import { HOLD_ID, MAX_LIFETIME_MS } from '../engine/saved-holds.ts';
import type { ReportBy } from '../history/reports/types.ts';
import { costSchema, reportsSchema, upToSchema } from '../policy/cost.ts';
import { section } from '../policy/faults.ts';
import {
  dayOfMonthSchema,
  durationSchema,
  flagSchema,
  idSchema,
  MAX_ID_LENGTH,
  percentSchema,
} from '../policy/values.ts';
import { IDS_BY } from '../settings/reports/use.ts';

const id = idSchema.meta({ minLength: 1, maxLength: MAX_ID_LENGTH });
const text = z.string({ error: 'must be text' });

type Optional<Schema extends z.ZodType> = z.ZodPipe<
  z.ZodOptional<z.ZodNullable<Schema>>,
  z.ZodType<NonNullable<z.output<Schema>> | undefined>
>;

/** Most languages write an absent value as null. */
function optional<Schema extends z.ZodType>(schema: Schema): Optional<Schema> {
  return schema.nullish().transform((value) => value ?? undefined);
}

const renewsOn = dayOfMonthSchema.describe("The day of the month on which the user's monthly budgets start afresh.");

const by = optional(id).describe('Who makes the change, for the audit log.');
const user = { user: id, tenant: optional(id) };
const grant = { ...user, agent: id, by };

const caller = section({
  user: optional(id),
  tenant: optional(id),
  plan: optional(id),
  renewsOn: optional(renewsOn),
  agent: optional(id),
  agentName: optional(text),
  actors: optional(z.array(id, { error: 'must be a list of ids' })).describe('Whom a delegated call came through.'),
  person: optional(flagSchema),
  machine: optional(flagSchema),
  operator: id.nullish().describe("A verified operator, or null for none. If absent, the policy's lists decide."),
  address: optional(id),
}).describe('A user with exactly one of agent, person: true and machine: true; or an address alone.');

const cost = costSchema.describe('A number of requests, whole amounts by unit, or dollars such as "$0.01".');
const upTo = upToSchema.describe('The most that it may cost. So much is reserved while it runs, or else what is left.');
const reports = reportsSchema.describe('The units that it may be settled in, beyond those of cost. Default: all.');
const HOLD_RULE = 'must be the id that /v1/hold gave';
const hold = z.string({ error: HOLD_RULE }).regex(HOLD_ID, HOLD_RULE);
const share = percentSchema.nullable().describe('A percentage such as "25%", or null for the default.');
const lifetime = durationSchema
  .refine((lifetimeMs) => !(lifetimeMs > MAX_LIFETIME_MS), 'must be at most 1d')
  .describe('How long the hold keeps its slot, such as "30s". Default: 5m. At most 1d.');

export const chargeRequest = section({ caller, cost: optional(cost) });
export const holdRequest = section({
  caller,
  cost: optional(cost),
  upTo: optional(upTo),
  reports: optional(reports),
  lifetime: optional(lifetime),
  wait: optional(waitSchema.describe('How long it may wait for a slot or a reservation, such as "15s". Default: 0s.')),
});
export const settleRequest = section({ hold, cost });
export const releaseRequest = section({ hold });
export const usageRequest = section({ ...user, plan: optional(id), renewsOn: optional(renewsOn) });
export const userRequest = section(user);
export const grantRequest = section(grant);
export const shareRequest = section({ ...grant, share });
export const defaultShareRequest = section({ ...user, share, by });

// The schemas below check only each value's type. The library has the rules.

const count = z.number({ error: 'must be a number' });
const time = z
  .union([z.number(), z.string()], { error: 'must be ISO 8601 text, such as 2027-01-31T09:00Z, or Unix milliseconds' })
  .describe('ISO 8601 text, such as "2027-01-31T09:00Z", or Unix milliseconds.');

const target = { user: optional(id), tenant: optional(id), operator: optional(id) };
const anyTarget = { ...target, agent: optional(id) };
const range = { from: optional(time), to: optional(time) };

const LIMITS_RULE = 'must be a list of limits as in a policy, such as [{ "limit": 500, "per": "1m" }]';
const limits = z
  .array(z.record(z.string(), z.unknown(), { error: LIMITS_RULE }), { error: LIMITS_RULE })
  .transform((list) => list.map((limit) => Object.fromEntries(Object.entries(limit).filter(([, v]) => v !== null))))
  .describe('Limits as in a policy, such as [{ "limit": 500, "per": "1m" }].');
const amounts = z
  .union([z.record(z.string(), count), z.string()], {
    error: 'must be amounts by unit, such as { "tokens": 500000 }, or dollars such as "$5"',
  })
  .describe('Whole amounts by unit, or dollars such as "$5".');

export const createKeyRequest = section({
  ...grant,
  share: optional(text).describe('A percentage such as "25%". Without it, a new agent gets the default share.'),
  until: optional(time),
});
export const deleteKeyRequest = section({ id, by });
export const callerOfKeyRequest = section({ secret: text });

export const overrideRequest = section({
  ...target,
  plan: optional(id),
  limits: optional(limits),
  renewsOn: optional(dayOfMonthSchema).describe("A tenant's billing day. If it is left out, the tenant keeps its day."),
  until: optional(time),
  by,
});
export const clearOverrideRequest = section({ ...target, by });
export const topUpRequest = section({
  ...target,
  plan: optional(id),
  renewsOn: optional(renewsOn),
  amounts,
  id: optional(id).describe("Such as a payment's id. A top-up is made once for each id, so it is safe to retry."),
  until: optional(time),
  by,
});
export const cancelTopUpRequest = section({ id, by });
export const blockRequest = section({ ...anyTarget, by });
const ROWS_RULE = 'must be a whole number of 1 or more';
const rows = z.int({ error: ROWS_RULE }).min(1, ROWS_RULE);

export const adjustmentsRequest = section({ ...anyTarget, limit: optional(rows).describe('Default: all.') });
export const AUDIT_PAGE = 100;
export const auditLogRequest = section({
  ...anyTarget,
  limit: optional(rows).describe(`Default: ${AUDIT_PAGE}.`),
  before: optional(count).describe('For the next page: the `number` of the last entry of this one.'),
});

const REPORT_KINDS = Object.keys(IDS_BY) as ReportBy[];

export const reportRequest = section({
  by: z.enum(REPORT_KINDS, { error: `must be one of ${REPORT_KINDS.join(', ')}` }),
  ...range,
  ...anyTarget,
  search: optional(text),
  sort: optional(text).describe('calls (the default), allowed, refused or a unit.'),
  limit: optional(count),
});
export const timelineRequest = section({ ...range, ...anyTarget });
export const demandRequest = section({
  ...range,
  tenant: optional(id),
  plan: optional(id),
  name: optional(text).describe('Only the limits with this name.'),
  size: optional(count).describe("A size to try, in each limit's own unit."),
});
export const poolsRequest = section({ tenant: optional(id) });
export const loopsRequest = section({ tenant: optional(id), user: optional(id) });
