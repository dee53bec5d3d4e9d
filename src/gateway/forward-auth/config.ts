import * as z from 'zod';
import { messageCostFaults, meterFaults, type Route } from '../../http/routes.ts';
import { type Fault, section } from '../../policy/faults.ts';
import { isLimit, type LimitEntry } from '../../policy/limits.ts';
import { type PolicyInput, type PolicySpec, policySchema } from '../../policy/schema.ts';

const UNITS_RULE = 'must be a list of units, such as [credits]';

export const forwardAuthSchema = section({
  proxy: z.enum(['nginx', 'caddy', 'traefik'], { error: 'must be nginx, caddy or traefik' }),
  /** Units other than requests in which routes' costs are final, and not estimates. */
  fixedUnits: z.array(z.string({ error: UNITS_RULE }), { error: UNITS_RULE }).default([]),
});

export type ForwardAuthConfig = z.output<typeof forwardAuthSchema>;

/** What is read of a config whose keys are each valid. */
interface Checked {
  readonly forwardAuth?: ForwardAuthConfig | undefined;
  readonly trustedProxies: readonly unknown[];
  readonly policy: PolicyInput;
  readonly mcp?: unknown;
  readonly upstreamHeaders?: unknown;
  readonly routes?: readonly Route[];
}

const PROXY_NEEDED =
  'is required with forwardAuth, since only the proxy may say what a request was; write its address, such as [127.0.0.1]';
const NEEDS_BODY = "needs the request's body, which forwardAuth never sees; remove it, or use upstream instead";
const NEEDS_UPSTREAM = 'has no effect with forwardAuth, which forwards nothing; set the headers in your own proxy';
const NEEDS_END =
  'is a concurrent limit, but forwardAuth never learns when a response ends; remove it, or use upstream instead';

const needsReport = (unit: string): string =>
  `counts ${unit}, but forwardAuth never sees the response that would settle an estimate; use upstream instead, or ` +
  `add ${unit} to forwardAuth.fixedUnits if the routes' costs are final`;

/** What a config asks for that forward-auth cannot do. Empty without `forwardAuth`. */
export function forwardAuthFaults(config: Checked): Fault[] {
  const { forwardAuth, trustedProxies, policy, mcp, routes = [] } = config;
  if (!forwardAuth) return [];
  const faults = [...messageCostFaults(routes), ...meterFaults(routes, NEEDS_BODY)];
  if (config.upstreamHeaders) faults.push({ path: ['upstreamHeaders'], message: NEEDS_UPSTREAM });
  if (trustedProxies.length === 0) faults.push({ path: ['trustedProxies'], message: PROXY_NEEDED });
  if (mcp) faults.push({ path: ['mcp'], message: NEEDS_BODY });
  const fixed = new Set(['requests', ...forwardAuth.fixedUnits]);
  for (const [place, entries] of listsOf(policySchema.parse(policy))) {
    entries?.forEach((entry, index) => {
      if (!isLimit(entry)) return;
      const { period, unit } = entry;
      const path = ['policy', ...place, index];
      if (period.kind === 'concurrent') faults.push({ path, message: NEEDS_END });
      else if (!fixed.has(unit)) faults.push({ path, message: needsReport(unit) });
    });
  }
  return faults;
}

function* listsOf(policy: PolicySpec): Generator<[place: string[], entries: LimitEntry[] | null | undefined]> {
  for (const key of ['user', 'anonymous', 'service'] as const) yield [[key], policy[key]];
  for (const key of ['unverified', 'tenant'] as const) yield [[key, 'limits'], policy[key].limits];
  for (const [name, { user }] of Object.entries(policy.plans)) yield [['plans', name, 'user'], user];
  for (const [name, { limits }] of Object.entries(policy.operators)) yield [['operators', name, 'limits'], limits];
  for (const [name, { limits }] of Object.entries(policy.tenant.overrides)) {
    yield [['tenant', 'overrides', name, 'limits'], limits];
  }
}
