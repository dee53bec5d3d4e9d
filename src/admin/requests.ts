import { z } from 'zod';
import { HOLD_ID, MAX_LIFETIME_MS } from '../engine/saved-holds.ts';
import { costSchema, reportsSchema, upToSchema } from '../policy/cost.ts';
import { section } from '../policy/faults.ts';
import { durationSchema, idSchema, MAX_ID_LENGTH, percentSchema } from '../policy/values.ts';

const id = idSchema.meta({ minLength: 1, maxLength: MAX_ID_LENGTH });
const flag = z.boolean({ error: 'must be true or false' });

type Optional<Schema extends z.ZodType> = z.ZodPipe<
  z.ZodOptional<z.ZodNullable<Schema>>,
  z.ZodType<NonNullable<z.output<Schema>> | undefined>
>;

/** Most languages write an absent value as null. */
function optional<Schema extends z.ZodType>(schema: Schema): Optional<Schema> {
  return schema.nullish().transform((value) => value ?? undefined);
}

const DAY_RULE = 'must be a day of the month, from 1 to 31';
const renewsOn = z
  .int({ error: DAY_RULE })
  .min(1, DAY_RULE)
  .max(31, DAY_RULE)
  .describe("The day of the month on which the user's monthly budgets start afresh.");

const user = { user: id, tenant: optional(id) };
const grant = { ...user, agent: id };

const caller = section({
  user: optional(id),
  tenant: optional(id),
  plan: optional(id),
  renewsOn: optional(renewsOn),
  agent: optional(id),
  agentName: optional(z.string({ error: 'must be text' })),
  person: optional(flag),
  machine: optional(flag),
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
});
export const settleRequest = section({ hold, cost });
export const releaseRequest = section({ hold });
export const usageRequest = section({ ...user, plan: optional(id), renewsOn: optional(renewsOn) });
export const userRequest = section(user);
export const grantRequest = section(grant);
export const shareRequest = section({ ...grant, share });
export const defaultShareRequest = section({ ...user, share });
