import type { Counters, OwnerView, SharedOwner } from '../../counters/counters.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Reports } from '../../history/reports/types.ts';
import { fullnessOf, type Limit } from '../../model/limit.ts';
import { ABSENT, AGENTS, type OwnerState, PERSON } from '../../model/owner-state.ts';
import { spanAround } from '../../model/period.ts';
import { parseOrThrow, section } from '../../policy/faults.ts';
import { idSchema } from '../../policy/values.ts';
import { creditFigures, periodsOfPool, type TopUps, withCredit } from '../../users/adjustments/credit.ts';
import type { LimitOwner } from '../../users/adjustments/limits.ts';
import type { Settings } from '../../users/settings.ts';
import { tenantsToRead } from './tenants.ts';
import type { PoolReports, PoolUsage } from './types.ts';

export interface PoolParts {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly report: Reports['report'];
  engine(): Engine;
  checkOpen(): void;
}

/** Its limits follow any override. */
interface LimitedOwner extends SharedOwner, LimitOwner {
  readonly topUps?: TopUps | undefined;
}

const querySchema = section({ tenant: idSchema.optional() });

export function createPoolReports({ counters, settings, report, engine, checkOpen }: PoolParts): PoolReports {
  function tenantOwner(name: string): LimitedOwner {
    const topUps = settings.adjustments.inForce.topUpsOf({ tenant: name });
    return { ...engine().adjusted.tenantOf(name), table: 'tenant', owner: topUps?.tenant ?? name, topUps };
  }

  async function allOwners(): Promise<LimitedOwner[]> {
    const { policy, adjusted } = engine();
    const operators = [...policy.operators.values(), policy.unverified].map((operator): LimitedOwner => {
      const topUps = settings.adjustments.inForce.topUpsOf({ operator: operator.name });
      return { table: 'operator', owner: operator.name ?? '', limits: adjusted.operatorOf(operator).limits, topUps };
    });
    const tenants = await tenantsToRead(policy, settings.adjustments.inForce, report, counters.now());
    return [{ table: 'service', owner: '', limits: policy.service }, ...operators, ...tenants.map(tenantOwner)];
  }

  return {
    async pools(query = {}) {
      checkOpen();
      const { tenant } = parseOrThrow(querySchema, query, 'pools', 'invalid-options');
      const asked = tenant === undefined ? await allOwners() : [tenantOwner(tenant)];
      const owners = asked.filter(({ limits }) => limits.length > 0);
      const { views, outage } = await counters.read(owners);
      if (outage) throw outage;
      const now = counters.now();
      const pools = owners.flatMap((one, i) => {
        const { state } = views[i] as OwnerView;
        const credit = withCredit(one, one.topUps, state, periodsOfPool(one.limits, now), now);
        return credit.limits.map((limit, index): PoolUsage => {
          const { name, unit, period, size } = limit;
          const shadow = limit.shadow || engine().policy.shadow;
          const figures = { ...figuresOf(state, limit, now), ...creditFigures(one.limits, credit, index) };
          return {
            scope: one.table,
            owner: one.owner || undefined,
            name,
            unit,
            period,
            shadow,
            limit: size,
            ...figures,
          };
        });
      });
      return pools.sort((a, b) => fullnessOf(b.used, b.limit) - fullnessOf(a.used, a.limit));
    },
  };
}

function figuresOf(
  state: OwnerState | undefined,
  { key, period }: Limit,
  now: number,
): Pick<PoolUsage, 'used' | 'person' | 'agents' | 'resetsAt'> {
  const periodEnd = period.kind === 'calendar' ? spanAround(period, now).endsAt : undefined;
  const pool = state?.findPool(key) ?? ABSENT;
  if (state === undefined || pool === ABSENT) return { used: 0, person: 0, agents: 0, resetsAt: periodEnd };
  const person = state.heldAt(pool, PERSON, now);
  const agents = state.heldAt(pool, AGENTS, now);
  const used = person + agents;
  return { used, person, agents, resetsAt: periodEnd ?? (used > 0 ? state.lastExpiry(pool) : undefined) };
}
