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
  /** Replaces the default `user` list, and so must name each of its units, if only as `unlimited`. */
  user: replacementSchema(limitsSchema),
  /** The pool of a tenant that an override has put on this plan. A caller's `plan` never changes a tenant's pool. */
  tenant: replacementSchema(sharedLimitsSchema).optional(),
  /** Default: the policy's. */
  agentShare: percentSchema.optional(),
  /** Default: the policy's. */
  reserve: percentSchema.optional(),
});

const treatment = {
  /** `deny` refuses these agents' calls. Default: `allow`. */
  access: z.enum(['allow', 'deny'], { error: 'must be allow or deny' }).default('allow'),
  /** Limits on all these agents together, across users. They never apply to the person. */
  limits: sharedLimitsSchema.optional(),
  /** The largest share that such an agent gets, whatever its user sets. Default: `100%`. */
  maxShare: percentSchema
    .refine((share) => share !== 0, 'must be above 0%; to refuse, write access: deny')
    .prefault('100%'),
};

const operatorSchema = section({
  ...treatment,
  /** The name that users see. Default: the operator's key. */
  displayName: idSchema.optional(),
  /** The OAuth client ids that are the operator's. */
  clients: listOf(idSchema, 'OAuth client ids'),
  /** A client id that is a URL under one of these https origins is the operator's. */
  origins: listOf(
    httpsSchema(ORIGIN_RULE, (url) => url.pathname === '/').transform((url) => url.origin),
    'origins',
  ),
  /** The URLs that the operator sends as `Signature-Agent` in signed requests. */
  signatureAgents: listOf(
    httpsSchema(KEYS_RULE, () => true).transform((url) => url.href),
    'URLs',
  ),
});

const tenantSchema = section({
  /** Limits that each tenant's users share. They do not apply to callers with no tenant. */
  limits: sharedLimitsSchema.optional(),
  /** By tenant: other `limits`, which replace the whole list, or another `weight`. */
  overrides: named(
    section({
      limits: replacementSchema(sharedLimitsSchema).optional(),
      /** From 1 (the default) to 1000. Tenants that compete for a `service` limit get parts in proportion to it. */
      weight: z.int({ error: WEIGHT_RULE }).min(1, WEIGHT_RULE).max(1000, WEIGHT_RULE).default(1),
    }),
    'tenant',
  ).default({}),
});

const overheadSchema = section({
  /** Default: 600. */
  limit: unitsSchema(1).max(1e9, 'must be at most 1000000000').default(600),
  /** Default: `1m`. */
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
  /** Each user's limits, at most 16. A call must fit them all. */
  user: limitsSchema,
  /** An agent's share until its user sets one. At `0%`, agents wait for approval. Default: `50%`. */
  agentShare: percentSchema.prefault('50%'),
  /** What agents leave to people, in user, tenant and service limits. Default: `20%`. */
  reserve: percentSchema.prefault('20%'),
  /** By name: other limits for the users whose caller or override names that plan. */
  plans: named(planSchema, 'plan').default({}),
  /** By name: rules for the agents of each company that runs some. */
  operators: named(operatorSchema, 'operator').default({}),
  /** Rules for all agents with no verified operator. */
  unverified: section(treatment).prefault({}),
  /** Limits for each address of unknown callers. */
  anonymous: limitsSchema.optional(),
  /** Limits for customer organisations. */
  tenant: tenantSchema.prefault({}),
  /** Limits on all callers together. Callers with no tenant compete for them as one more tenant. */
  service: sharedLimitsSchema.optional(),
  /** Each caller's limit on messages that spend no quota, such as MCP handshakes. */
  overhead: overheadSchema.prefault({}),
  /** Report what would be refused, and refuse only paused and blocked callers. Default: false. */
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
