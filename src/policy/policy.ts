import { QuotaError } from '../common/errors.ts';
import { type BasisPoints, ceilingOf, type Limit, OVERHEAD_UNIT } from '../model/limit.ts';
import { parseOrThrow } from './faults.ts';
import { AnyCaseMap } from './letter-case.ts';
import { isLimit, type LimitEntry } from './limits.ts';
import { type PolicyInput, type PolicySpec, policySchema } from './schema.ts';
import { formatDuration } from './values.ts';

export interface Plan {
  /** The policy's own limits are the plan with no name. */
  readonly name: string | undefined;
  /** Each user's limits. */
  readonly limits: readonly Limit[];
  /** The share of an agent for which the user has set none. */
  readonly agentShare: BasisPoints;
  /** The part of each limit that is kept for the person. */
  readonly reserve: BasisPoints;
  /** The pool of a tenant whose override names this plan. Without it, the tenant keeps the pool that the policy gives it. */
  readonly tenant: Omit<Tenant, 'weight'> | undefined;
}

export interface Operator {
  /** All agents of no verified operator are treated as the operator with no name. */
  readonly name: string | undefined;
  /** The name that users see. */
  readonly displayName: string | undefined;
  /** Whether it has `access: deny`. */
  readonly denied: boolean;
  /** Limits on all of its agents together, across users. */
  readonly limits: readonly Limit[];
  /** None of this operator's agents gets a larger share, whatever its user sets. */
  readonly maxShare: BasisPoints;
}

export interface Tenant {
  /** Limits that the tenant's users share. */
  readonly limits: readonly Limit[];
  /** The tenant's weight when the service's capacity is divided: weight 2 gets twice as much as weight 1. */
  readonly weight: number;
  /** The part of each limit that is kept for people. */
  readonly reserve: BasisPoints;
}

/** A checked policy, with every default filled in and every limit in whole numbers. */
export interface Policy {
  /** For users with no plan. */
  readonly defaultPlan: Plan;
  /** By name, in any letter case. */
  readonly plans: ReadonlyMap<string, Plan>;
  /** For unknown callers, by address. */
  readonly anonymous: Plan | undefined;
  /** By name, in any letter case. */
  readonly operators: ReadonlyMap<string, Operator>;
  /** For agents with no verified operator. */
  readonly unverified: Operator;
  /** Operators by OAuth client id. */
  readonly clients: ReadonlyMap<string, Operator>;
  /** Operators by the origin of a client id that is a URL. */
  readonly origins: ReadonlyMap<string, Operator>;
  /** Operators by the URL of their signing keys. */
  readonly signatureAgents: ReadonlyMap<string, Operator>;
  /** For a tenant that is not in `tenants`. */
  readonly defaultTenant: Tenant;
  /** Those under `tenant.overrides`, by name, in any letter case. */
  readonly tenants: ReadonlyMap<string, Tenant>;
  /** Limits on all callers together. */
  readonly service: readonly Limit[];
  /** Each caller's limit on messages that spend no quota, such as MCP handshakes. */
  readonly overhead: Limit;
  /** Whether refusals are only reported. */
  readonly shadow: boolean;
  /** Every limit above, except `overhead`. */
  readonly limits: readonly Limit[];
  /** Every unit in which a cost may be given. */
  readonly units: ReadonlySet<string>;
}

export function compilePolicy(input: PolicyInput): Policy {
  const spec = parseOrThrow(policySchema, input, 'policy', 'invalid-policy');
  const plan = (name: string | undefined, written: PolicySpec['plans'][string]): Plan => {
    const { user, reserve = spec.reserve, agentShare = spec.agentShare } = written;
    const tenant = written.tenant === undefined ? undefined : { limits: withReserve(written.tenant, reserve), reserve };
    return { name, limits: withReserve(user, reserve), agentShare, reserve, tenant };
  };
  const defaultPlan = plan(undefined, { user: spec.user });
  const plans = mapOf(spec.plans, plan);
  const anonymous = spec.anonymous?.some(isLimit) ? plan(undefined, { user: spec.anonymous, reserve: 0 }) : undefined;

  const operators = mapOf(spec.operators, operatorFrom);
  const unverified = operatorFrom(undefined, spec.unverified);
  const listed = (list: 'clients' | 'origins' | 'signatureAgents'): Map<string, Operator> =>
    new Map(
      [...operators].flatMap(
        ([name, operator]) => spec.operators[name]?.[list].map((id) => [id, operator] as const) ?? [],
      ),
    );

  const defaultTenant = { limits: withReserve(spec.tenant.limits, spec.reserve), weight: 1, reserve: spec.reserve };
  const tenants = mapOf(spec.tenant.overrides, (_, { limits, weight }): Tenant => {
    const own = limits === undefined ? defaultTenant.limits : withReserve(limits, spec.reserve);
    return { ...defaultTenant, limits: own, weight };
  });
  const service = withReserve(spec.service, spec.reserve).map((limit): Limit => {
    return limit.period.kind === 'rolling' ? { ...limit, period: { ...limit.period, aligned: true } } : limit;
  });

  const owners = [
    defaultPlan,
    ...plans.values(),
    anonymous,
    ...operators.values(),
    unverified,
    defaultTenant,
    ...tenants.values(),
    ...[...plans.values()].map(({ tenant }) => tenant),
  ];
  const limits = [...owners.flatMap((owner) => owner?.limits ?? []), ...service];
  return {
    defaultPlan,
    plans: new AnyCaseMap(plans),
    anonymous,
    operators: new AnyCaseMap(operators),
    unverified,
    clients: listed('clients'),
    origins: listed('origins'),
    signatureAgents: listed('signatureAgents'),
    defaultTenant,
    tenants: new AnyCaseMap(tenants),
    service,
    overhead: overheadFrom(spec.overhead),
    shadow: spec.shadow,
    limits,
    units: new Set(['requests', ...limits.map(({ unit }) => unit)]),
  };
}

export function planOf(policy: Policy, name: string | undefined): Plan {
  return name === undefined ? policy.defaultPlan : (policy.plans.get(name) ?? unknownPlan(policy, name));
}

/** The policy's own limits, and then each named plan. */
export function plansOf({ defaultPlan, plans }: Policy): Plan[] {
  return [defaultPlan, ...plans.values()];
}

export function tenantOf({ tenants, defaultTenant }: Policy, name: string): Tenant {
  return tenants.get(name) ?? defaultTenant;
}

/** The operator that an OAuth client id verifies: one that lists it, or under whose origin its metadata document lies. */
export function operatorOfClient(
  { clients, origins }: Pick<Policy, 'clients' | 'origins'>,
  client: string,
): Operator | undefined {
  const operator = clients.get(client);
  if (operator !== undefined || origins.size === 0) return operator;
  // An origin matches only in its exact plain spelling, so differences between URL parsers cannot matter.
  return origins.get(client.slice(0, Math.max(0, client.indexOf('/', 'https://'.length))));
}

/**
 * The operator of a call. `operator` is the caller's field: a name, null for unverified, or undefined to go by
 * `client`.
 */
export function operatorOf(policy: Policy, client: string, operator: string | null | undefined): Operator {
  if (operator === null) return policy.unverified;
  return (
    (operator === undefined ? operatorOfClient(policy, client) : policy.operators.get(operator)) ?? policy.unverified
  );
}

function unknownPlan({ plans }: Policy, name: string): never {
  const known = plans.size > 0 ? `its plans are ${[...plans.keys()].join(', ')}` : 'it has no plans';
  throw new QuotaError('unknown-plan', `the policy has no plan ${JSON.stringify(String(name).slice(0, 80))}; ${known}`);
}

function operatorFrom(
  name: string | undefined,
  written: PolicySpec['unverified'] & { displayName?: string | undefined },
): Operator {
  const { access, limits, maxShare, displayName = name } = written;
  return { name, displayName, denied: access === 'deny', limits: withReserve(limits, 0), maxShare };
}

function overheadFrom({ limit, per }: PolicySpec['overhead']): Limit {
  const period = { kind: 'rolling', perMs: per, aligned: false } as const;
  const key = `${OVERHEAD_UNIT}/${formatDuration(per)}`;
  return { key, name: 'overhead', unit: OVERHEAD_UNIT, period, size: limit, shadow: false, ceiling: limit };
}

function withReserve(entries: readonly LimitEntry[] | null | undefined, reserve: BasisPoints): Limit[] {
  return (entries ?? []).filter(isLimit).map((limit) => ({ ...limit, ceiling: ceilingOf(limit.size, reserve) }));
}

function mapOf<Written, Value>(
  record: Record<string, Written>,
  make: (name: string, written: Written) => Value,
): Map<string, Value> {
  return new Map(Object.entries(record).map(([name, written]) => [name, make(name, written)]));
}
