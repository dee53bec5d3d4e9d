import { z } from 'zod';
import { section } from './faults.ts';
import { durationSchema, formatDuration, idSchema, percentSchema, unitsSchema } from './values.ts';

const WINDOW_RULE = 'must be from 100ms to 366d';
const WORD_RULE = 'must be 1 to 40 letters, digits, underscores or hyphens';

const wordSchema = z.string({ error: WORD_RULE }).regex(/^[\w-]{1,40}$/, WORD_RULE);

const limitSchema = section({
  limit: unitsSchema(1),
  per: durationSchema.refine((perMs) => perMs >= 100 && perMs <= 366 * 86_400_000, WINDOW_RULE),
  name: wordSchema.optional(),
}).transform(({ limit, per, name }) => ({
  key: `requests/${formatDuration(per)}`,
  name: name ?? formatDuration(per),
  unit: 'requests',
  period: { kind: 'rolling', perMs: per } as const,
  size: limit,
  shadow: false,
}));

const limitsSchema = z
  .array(limitSchema, { error: 'must be a list of limits, such as [{ limit: 100, per: 1m }]' })
  .min(1, 'must have at least one limit, such as { limit: 100, per: 1m }')
  .max(16, 'must have at most 16 limits')
  .superRefine(
    (limits, context) => {
      limits.forEach((limit, index) => {
        const earlier = limits.slice(0, index);
        const fault = (message: string): void => context.addIssue({ code: 'custom', path: [index], message });
        if (earlier.some(({ key }) => key === limit.key)) {
          fault('has the same unit and period as an earlier limit; keep one of the two');
        } else if (earlier.some(({ name }) => name.toLowerCase() === limit.name.toLowerCase())) {
          fault(`has the same name as an earlier limit, ${limit.name}; give each its own`);
        }
      });
    },
    { when: ({ issues }) => issues.length === 0 },
  );

const planSchema = section({
  user: limitsSchema,
  agentShare: percentSchema.optional(),
  reserve: percentSchema.optional(),
});

const operatorSchema = section({
  clients: z.array(idSchema, { error: 'must be a list of OAuth client ids' }).default([]),
  limits: limitsSchema.optional(),
});

function named<T extends z.ZodType>(schema: T, what: string): z.ZodRecord<typeof idSchema, T> {
  return z.record(idSchema, schema, { error: `must be a mapping from each ${what}'s name to its settings` });
}

export const policySchema = section({
  user: limitsSchema,
  agentShare: percentSchema.prefault('50%'),
  reserve: percentSchema.prefault('20%'),
  plans: named(planSchema, 'plan').default({}),
  operators: named(operatorSchema, 'operator').default({}),
}).superRefine(
  ({ operators }, context) => {
    const owners = new Map<string, string>();
    for (const [name, { clients }] of Object.entries(operators)) {
      clients.forEach((client, index) => {
        const owner = owners.get(client) ?? name;
        owners.set(client, owner);
        if (owner === name) return;
        const message = `is also a client of ${owner}; a client has one operator`;
        context.addIssue({ code: 'custom', path: ['operators', name, 'clients', index], message });
      });
    }
  },
  { when: ({ issues }) => issues.length === 0 },
);

/** A policy as it is written, in code or under `policy:` in the config file. */
export type PolicyInput = z.input<typeof policySchema>;
export type LimitsSpec = z.output<typeof limitsSchema>;
