import * as z from 'zod';
import { isPostgresUrl } from '../common/database-url.ts';
import { DEFAULT_WAIT_MS, waitSchema } from '../engine/calls.ts';
import { eventsShape } from '../history/events/options.ts';
import { corsSchema } from '../http/cors.ts';
import { maxOpenSchema } from '../http/open-requests.ts';
import { accountUrlSchema } from '../http/refusal.ts';
import { routeFaults, routesSchema } from '../http/routes.ts';
import { addressShape } from '../identity/address.ts';
import { authSchema, originSchema } from '../identity/schema.ts';
import { METERED_RESPONSE_MS } from '../llm/admission.ts';
import { pricesSchema } from '../llm/prices.ts';
import { mcpSchema, priceFaults } from '../mcp/config.ts';
import { DAY_MS } from '../model/period.ts';
import { addFaults, faultsOf, section } from '../policy/faults.ts';
import { compilePolicy } from '../policy/policy.ts';
import { type PolicyInput, policySchema } from '../policy/schema.ts';
import { durationSchema, flagSchema, formatDuration } from '../policy/values.ts';
import { MAX_REPORT_DAYS, REPORT_DAYS_RULE } from '../settings/reports/store.ts';
import { accountSchema } from './account/config.ts';
import { adminSchema, hasDecisionApi } from './admin/config.ts';
import { listenSchema } from './config-parts.ts';
import { countersSchema, isInPostgres } from './counters-config.ts';
import { forwardAuthFaults, forwardAuthSchema } from './forward-auth/config.ts';
import { METER_THE_REST, meteredRouteFaults } from './llm/config.ts';
import { upstreamHeadersSchema } from './proxy/third-party.ts';

const SETTINGS_RULE = 'must be the path of a SQLite file such as ./grantquota.db, a postgres:// URL, or memory';

/** Words that were meant as a kind of store, and not as the name of a file. */
const STORE_WORD = /^((in.?)?memory|embedded|none|off|sqlite|postgres(ql)?|redis)[.,;]?$/i;

const settingsSchema = z
  .string({ error: SETTINGS_RULE })
  .trim()
  // A mistyped URL or connection string must not become the name of a new, empty database.
  .refine((text) => isPostgresUrl(text) || !/^$|^[\w+.-]{2,}:|^:|^~|:\/\/|=/.test(text), SETTINGS_RULE)
  .refine((text) => text === 'memory' || !STORE_WORD.test(text.normalize('NFKC')), SETTINGS_RULE);

/** The kind of store that a checked `settings` value names. */
export function settingsKind(settings: string): 'memory' | 'postgres' | 'file' {
  if (settings === 'memory') return 'memory';
  return isPostgresUrl(settings) ? 'postgres' : 'file';
}

const timeoutSchema = durationSchema.refine((timeoutMs) => !(timeoutMs > DAY_MS), 'must be at most 1d');

const RESPONSE_MS = 300_000;

const timeoutsSchema = section({
  connect: timeoutSchema.prefault('5s'),
  // Node checks this only every 30 s, and then answers 408.
  upload: timeoutSchema.prefault('5m'),
  response: timeoutSchema.optional(),
  wait: waitSchema.prefault(formatDuration(DEFAULT_WAIT_MS)),
  report: timeoutSchema.prefault('5s'),
  // Longer than most load balancers keep an idle connection (60 s), so they never reuse one that we are closing.
  // Google's keeps one for 600 s, and so needs 620s here.
  clientIdle: timeoutSchema.prefault('75s'),
  // Shorter than any common server keeps one (gunicorn: 2 s), since a POST that meets the close cannot be sent again.
  upstreamIdle: timeoutSchema.prefault('1s'),
  drain: timeoutSchema.prefault('20s'),
}).transform(({ connect, wait, upload, response, report, clientIdle, upstreamIdle, drain }) => ({
  connectMs: connect,
  waitMs: wait,
  uploadMs: upload,
  responseMs: response,
  reportMs: report,
  clientIdleMs: clientIdle,
  upstreamIdleMs: upstreamIdle,
  drainMs: drain,
}));

/** Checked here so that its faults get their place in the file, but kept as written, which `createQuotas` takes. */
const writtenPolicySchema = z.custom<PolicyInput>().superRefine((written, context) => {
  const { error } = policySchema.safeParse(written);
  addFaults(context, error ? faultsOf(error) : []);
});

const SETTINGS_NEEDED =
  'is required when counters are in Redis; give the postgres:// URL that all gateways share, or write ' +
  '`settings: memory` to accept that each gateway keeps its own shares and pauses, until it stops';
const LOGIN_NEEDS_URL =
  'is required with account.login, since the issuer sends people back to it; write where they reach the gateway, ' +
  'such as https://api.example.com';

const OWN_PATH = 'must not be under /_quota, which belongs to the gateway';

const SIGNATURES_NEED_URL =
  'is required when an operator has signatureAgents, since signatures are made for it; write where agents reach the ' +
  'gateway, such as https://api.example.com';

const UPSTREAM_NEEDED =
  'is required: your API, such as http://127.0.0.1:3000; behind your own proxy, use forwardAuth instead';
const AUTH_NEEDED = 'is required, and must say how callers are identified, as in the file from `grantquota init`';
const NOT_BOTH = 'cannot be used with upstream, since your own proxy forwards the calls; remove one of the two';

/** Not a default in the schema, which must tell whether `listen` was written. */
export const DEFAULT_LISTEN = '127.0.0.1:8080';

/** The keys that only the public listener uses. */
const PUBLIC_KEYS = [
  ...['listen', 'upstream', 'upstreamHeaders', 'preserveHost', 'forwardAuth', 'publicUrl', 'trustedProxies'],
  ...['ipv6Prefix', 'maxOpen', 'cors', 'auth', 'account', 'routes', 'prices', 'mcp'],
];

/** The `PUBLIC_KEYS` that a config uses. An empty list and `account: off` ask for nothing. */
function publicKeysOf(config: Readonly<Record<string, unknown>>): string[] {
  return PUBLIC_KEYS.filter((key) => [config[key] ?? []].flat().length > 0);
}

/** A config with a secret and none of the `PUBLIC_KEYS` serves the decision API, and has no public listener. */
function isDecisionsOnly(config: { readonly admin: z.output<typeof adminSchema> }): boolean {
  return hasDecisionApi(config.admin) && publicKeysOf(config).length === 0;
}

export const configSchema = section({
  listen: listenSchema.optional(),
  upstream: originSchema('http://127.0.0.1:3000').optional(),
  upstreamHeaders: upstreamHeadersSchema.optional(),
  preserveHost: flagSchema.optional(),
  forwardAuth: forwardAuthSchema.optional(),
  publicUrl: originSchema('https://api.example.com').optional(),
  admin: adminSchema.prefault({}),
  ...addressShape,
  timeouts: timeoutsSchema.prefault({}),
  maxOpen: maxOpenSchema.optional(),
  cors: corsSchema.optional(),
  auth: authSchema.optional(),
  counters: countersSchema.default('embedded'),
  settings: settingsSchema.optional(),
  reportDays: z.int(REPORT_DAYS_RULE).min(1, REPORT_DAYS_RULE).max(MAX_REPORT_DAYS, REPORT_DAYS_RULE).optional(),
  account: accountSchema.optional(),
  accountUrl: accountUrlSchema.optional(),
  policy: writtenPolicySchema,
  routes: routesSchema.prefault([]),
  prices: pricesSchema.optional(),
  ...eventsShape,
  // In YAML, `mcp:` with nothing under it is null.
  mcp: z.preprocess((written: z.input<typeof mcpSchema>) => written ?? {}, mcpSchema).optional(),
})
  .superRefine(
    (config, context) => {
      if (isDecisionsOnly(config)) return;
      if (config.upstream === undefined && config.forwardAuth === undefined) {
        const step = hasDecisionApi(config.admin) ? `remove ${publicKeysOf(config).join(', ')}` : 'set admin.secret';
        addFaults(context, [
          { path: ['upstream'], message: `${UPSTREAM_NEEDED}; for the decision API alone, ${step}` },
        ]);
      }
      if (config.auth === undefined) addFaults(context, [{ path: ['auth'], message: AUTH_NEEDED }]);
    },
    {
      // Beside the faults of other keys, as for any key that is required.
      when: ({ value }) => typeof value === 'object' && value !== null && !Array.isArray(value),
    },
  )
  .superRefine(
    (config, context) => {
      const { counters, settings, account, publicUrl, routes, policy, auth, mcp } = config;
      const compiled = compilePolicy(policy);
      const { units, signatureAgents } = compiled;
      const faults = [...routeFaults(routes, units), ...forwardAuthFaults(config)];
      if (!config.forwardAuth) faults.push(...meteredRouteFaults(routes, compiled));
      if (config.upstream && config.forwardAuth) faults.push({ path: ['forwardAuth'], message: NOT_BOTH });
      if (mcp) faults.push(...priceFaults(mcp, units, ['mcp']));
      if (mcp && /^\/_quota(\/|$)/i.test(mcp.path)) faults.push({ path: ['mcp', 'path'], message: OWN_PATH });
      if (signatureAgents.size > 0 && publicUrl === undefined && !isDecisionsOnly(config))
        faults.push({ path: ['publicUrl'], message: SIGNATURES_NEED_URL });
      if (account?.login && (account.login.issuer ?? auth?.issuer) === undefined) {
        faults.push({ path: ['account', 'login', 'issuer'], message: 'is required without auth.issuer' });
      }
      if (counters !== 'embedded' && !isInPostgres(counters) && settings === undefined)
        faults.push({ path: ['settings'], message: SETTINGS_NEEDED });
      if (account?.login && publicUrl === undefined) faults.push({ path: ['publicUrl'], message: LOGIN_NEEDS_URL });
      addFaults(context, faults);
    },
    { when: ({ issues }) => issues.length === 0 },
  )
  .transform((config) => {
    const { listen, settings, ...rest } = config;
    // A fleet that counts in PostgreSQL needs no second database.
    const countersUrl = rest.counters !== 'embedded' && isInPostgres(rest.counters) ? rest.counters.url : undefined;
    const isMetered = rest.routes.some(({ meter }) => meter);
    const { responseMs = isMetered ? METERED_RESPONSE_MS : RESPONSE_MS } = rest.timeouts;
    const isPublic = !isDecisionsOnly(config);
    const { auth = {} as z.output<typeof authSchema>, account = isPublic ? accountSchema.parse({}) : null } = rest;
    return {
      /** Absent if the config serves only the decision API. */
      listen: isPublic ? (listen ?? listenSchema.parse(DEFAULT_LISTEN)) : undefined,
      ...rest,
      auth,
      account,
      // A third party answers only to its own name.
      preserveHost: rest.preserveHost ?? rest.upstreamHeaders === undefined,
      routes: isMetered && rest.upstreamHeaders ? [...rest.routes, ...METER_THE_REST] : rest.routes,
      timeouts: { ...rest.timeouts, responseMs },
      settings: settings ?? countersUrl ?? './grantquota.db',
    };
  });

/** A checked config, with every default filled in. */
export type Config = z.output<typeof configSchema>;
export type ConfigInput = z.input<typeof configSchema>;
