import type { Counters, SharedOwner } from '../../counters/counters.ts';
import type { Limit } from '../../model/limit.ts';
import { ABSENT, AGENTS, type OwnerState, PERSON } from '../../model/owner-state.ts';
import { spanAround } from '../../model/period.ts';
import type { Policy } from '../../policy/policy.ts';
import type { PoolUsage } from './types.ts';

/** An operator, a tenant or the service, with the limits that apply to it now. */
export interface LimitedOwner extends SharedOwner {
  readonly limits: readonly Limit[];
}

export function tenantOwner(policy: Policy, tenant: string): LimitedOwner {
  return { table: 'tenant', owner: tenant, limits: (policy.tenants.get(tenant) ?? policy.defaultTenant).limits };
}

export function operatorsAndService({ operators, unverified, service }: Policy): LimitedOwner[] {
  return [
    ...[...operators.values(), unverified].map(
      ({ name = '', limits }): LimitedOwner => ({ table: 'operator', owner: name, limits }),
    ),
    { table: 'service', owner: '', limits: service },
  ];
}

/** Fullest first. */
export async function poolsOf(all: readonly LimitedOwner[], counters: Counters, policy: Policy): Promise<PoolUsage[]> {
  const owners = all.filter(({ limits }) => limits.length > 0);
  const states = await counters.readShared(owners);
  const now = counters.now();
  const pools = owners.flatMap(({ table, owner, limits }, i) =>
    limits.map((limit): PoolUsage => {
      const { name, unit, period, size, shadow } = limit;
      const figures = figuresOf(states[i], limit, now);
      return {
        scope: table,
        owner: owner || undefined,
        name,
        unit,
        period,
        shadow: shadow || policy.shadow,
        limit: size,
        ...figures,
      };
    }),
  );
  return pools.sort((a, b) => b.used / b.limit - a.used / a.limit);
}

function figuresOf(
  state: OwnerState | undefined,
  { key, period }: Limit,
  now: number,
): Pick<PoolUsage, 'used' | 'person' | 'agents' | 'resetsAt'> {
  const periodEnd = period.kind === 'calendar' ? spanAround(period, now).endsAt : undefined;
  const pool = state?.findPool(key) ?? ABSENT;
  if (state === undefined || pool === ABSENT) return { used: 0, person: 0, agents: 0, resetsAt: periodEnd };
  const [person, agents] = [state.heldAt(pool, PERSON, now), state.heldAt(pool, AGENTS, now)];
  const used = person + agents;
  return { used, person, agents, resetsAt: periodEnd ?? (used > 0 ? state.lastExpiry(pool) : undefined) };
}
