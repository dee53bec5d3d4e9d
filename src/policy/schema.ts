import * as z from 'zod';
import { addFaults, type Fault, section } from './faults.ts';
import { type LimitEntry, limitsSchema, omittedUnits, replacementSchema, sharedLimitsSchema } from './limits.ts';
import { durationSchema, flagSchema, idSchema, percentSchema, unitsSchema } from './values.ts';

const ORIGIN_RULE = 'must be an https origin with no path, such as https://agent.example.com';
const KEYS_RULE = 'must be the https URL that the operator sends as Signature-Agent, such as https://agent.example.com';
const WEIGHT_RULE = 'must be a whole number from 1 to 1000';

function httpsSchema(rule: string, accepts: (url: URL) => boolean): z.ZodType<URL, string> {
  return z.string({ error: rule }).transform((text, context) => {
    const url = URL.parse(text);
    if (url?.protocol === 'https:' && url.href === url.origin + url.pathname && accepts(url)) return url;
    context.addIssue(rule);
    return z.NEVER;
  });
}

function listOf<T extends z.ZodType>(schema: T, what: string): z.ZodDefault<z.ZodArray<T>> {
  return z.array(schema, { error: `must be a list of ${what}` }).default([]);
}

function named<T extends z.ZodType>(schema: T, what: string): z.ZodRecord<typeof idSchema, T> {
  return z.record(idSchema, schema, { error: `must be a mapping from each ${what}'s name to its settings` });
}

const planSchema = section({
  user: replacementSchema(limitsSchema),
  tenant: replacementSchema(sharedLimitsSchema).optional(),
  agentShare: percentSchema.optional(),
  reserve: percentSchema.optional(),
});

const treatment = {
  access: z.enum(['allow', 'deny'], { error: 'must be allow or deny' }).default('allow'),
  limits: sharedLimitsSchema.optional(),
  maxShare: percentSchema
    .refine((share) => share !== 0, 'must be above 0%; to refuse, write access: deny')
    .prefault('100%'),
};

const operatorSchema = section({
  ...treatment,
  displayName: idSchema.optional(),
  clients: listOf(idSchema, 'OAuth client ids'),
  origins: listOf(
    httpsSchema(ORIGIN_RULE, (url) => url.pathname === '/').transform((url) => url.origin),
    'origins',
  ),
  signatureAgents: listOf(
    httpsSchema(KEYS_RULE, () => true).transform((url) => url.href),
    'URLs',
  ),
});

const tenantSchema = section({
  limits: sharedLimitsSchema.optional(),
  overrides: named(
    section({
      limits: replacementSchema(sharedLimitsSchema).optional(),
      weight: z.int({ error: WEIGHT_RULE }).min(1, WEIGHT_RULE).max(1000, WEIGHT_RULE).default(1),
    }),
    'tenant',
  ).default({}),
});

const overheadSchema = section({
  limit: unitsSchema(1).max(1e9, 'must be at most 1000000000').default(600),
  per: durationSchema.refine((perMs) => perMs >= 100, 'must be at least 100ms').prefault('1m'),
});

/** A plan or an override replaces the whole default list, so a unit that it forgot would have no limit at all. */
function omissionFaults(path: string[], defaults: LimitEntry[] = [], replacement?: LimitEntry[] | null): Fault[] {
  return (replacement ? omittedUnits(defaults, replacement) : []).map((unit) => ({
    path,
    message:
      `replaces the default limits, but has none for ${unit}; ` +
      `give ${unit} a limit here, or add { unit: ${unit}, limit: unlimited }`,
  }));
}

export const policySchema = section({
  user: limitsSchema,
  agentShare: percentSchema.prefault('50%'),
  reserve: percentSchema.prefault('20%'),
  plans: named(planSchema, 'plan').default({}),
  operators: named(operatorSchema, 'operator').default({}),
  unverified: section(treatment).prefault({}),
  anonymous: limitsSchema.optional(),
  tenant: tenantSchema.prefault({}),
  service: sharedLimitsSchema.optional(),
  overhead: overheadSchema.prefault({}),
  shadow: flagSchema.default(false),
}).superRefine(
  ({ user, plans, tenant, operators }, context) => {
    for (const [name, plan] of Object.entries(plans)) {
      addFaults(context, omissionFaults(['plans', name, 'user'], user, plan.user));
      addFaults(context, omissionFaults(['plans', name, 'tenant'], tenant.limits, plan.tenant));
    }
    for (const [name, { limits }] of Object.entries(tenant.overrides)) {
      addFaults(context, omissionFaults(['tenant', 'overrides', name, 'limits'], tenant.limits, limits));
    }
    const lists = { clients: 'a client', origins: 'an origin', signatureAgents: 'a signature agent' } as const;
    for (const [list, what] of Object.entries(lists)) {
      const owners = new Map<string, string>();
      for (const [name, operator] of Object.entries(operators)) {
        operator[list as keyof typeof lists].forEach((item, index) => {
          const owner = owners.get(item) ?? name;
          owners.set(item, owner);
          if (owner === name) return;
          const message = `is also ${what} of ${owner}; ${what} has one operator`;
          context.addIssue({ code: 'custom', path: ['operators', name, list, index], message });
        });
      }
    }
  },
  { when: ({ issues }) => issues.length === 0 },
);

/** A policy as it is written, in code or under `policy:` in the config file. */
export type PolicyInput = z.input<typeof policySchema>;
export type PolicySpec = z.output<typeof policySchema>;
