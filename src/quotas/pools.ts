import type { Counters, OwnerView, SharedOwner } from '../counters/counters.ts';
import type { Engine } from '../engine/engine.ts';
import type { Reports } from '../history/reports/types.ts';
import { fullnessOf, type Limit, type Period, type SharedScope } from '../model/limit.ts';
import { ABSENT, AGENTS, type OwnerState, PERSON } from '../model/owner-state.ts';
import { spanAround } from '../model/period.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import type { Policy } from '../policy/policy.ts';
import { isTenant } from '../policy/target.ts';
import { idSchema } from '../policy/values.ts';
import {
  type CreditFigures,
  creditFigures,
  periodsOfPool,
  type TopUps,
  withCredit,
} from '../users/adjustments/credit.ts';
import type { AdjustmentsInForce } from '../users/adjustments/in-force.ts';
import type { LimitOwner } from '../users/adjustments/limits.ts';
import type { Settings } from '../users/settings.ts';

/** How full one limit that spans users is, across all processes. */
export interface PoolUsage extends CreditFigures {
  /** Whose limit it is. */
  readonly scope: SharedScope;
  /** The operator or tenant. Undefined for the service, and for the pool of all unverified agents. */
  readonly owner: string | undefined;
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** What the limit counts: `requests`, `microusd` for money, or a unit of your own. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** Whether it only reports what it would refuse. */
  readonly shadow: boolean;
  /** Its size, with any override and credit. */
  readonly limit: number;
  /**
   * `person` plus `agents`. It includes units that processes have leased, which they spend or return within a second. A
   * true cost can take it above `limit`.
   */
  readonly used: number;
  /** What people have used. */
  readonly person: number;
  /** What agents, machines and unknown callers have used. */
  readonly agents: number;
  /** Unix milliseconds: when a budget's period ends, or when all that a rate holds has expired. Undefined for an idle rate. */
  readonly resetsAt: number | undefined;
}

export interface PoolReports {
  /**
   * The limits of operators, tenants and the service, fullest first. Of many tenants, it reads the 100 busiest under
   * each limit, and all with limits of their own. With `tenant`, it gives only that tenant's limits. It rejects while
   * the counter store is away.
   */
  pools(query?: { readonly tenant?: string | undefined }): Promise<PoolUsage[]>;
}

export interface PoolParts {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly report: Reports['report'];
  engine(): Engine;
  checkOpen(): void;
}

/** An operator, a tenant or the service, with its limits as any override has changed them. */
interface LimitedOwner extends SharedOwner, LimitOwner {
  readonly topUps?: TopUps | undefined;
}

const BUSIEST_PER_LIMIT = 100;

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
  state: OwnerState,
  { key, period }: Limit,
  now: number,
): Pick<PoolUsage, 'used' | 'person' | 'agents' | 'resetsAt'> {
  const periodEnd = period.kind === 'calendar' ? spanAround(period, now).endsAt : undefined;
  const pool = state.findPool(key);
  if (pool === ABSENT) return { used: 0, person: 0, agents: 0, resetsAt: periodEnd };
  const person = state.heldAt(pool, PERSON, now);
  const agents = state.heldAt(pool, AGENTS, now);
  const used = person + agents;
  return { used, person, agents, resetsAt: periodEnd ?? (used > 0 ? state.lastExpiry(pool) : undefined) };
}

/**
 * The tenants whose pools are worth reading, since there may be thousands. Among tenants with the same limits, the busiest
 * are the fullest. A tenant with limits of its own may be full with little use.
 */
async function tenantsToRead(
  { defaultTenant, plans, tenants }: Policy,
  inForce: AdjustmentsInForce,
  report: Reports['report'],
  now: number,
): Promise<string[]> {
  const adjusted = [...inForce.values()].flatMap(({ kind, target }) =>
    kind !== 'block' && isTenant(target) ? [target.tenant] : [],
  );
  const ofPlans = [...plans.values()].flatMap(({ tenant }) => tenant ?? []);
  const limits = [defaultTenant, ...tenants.values(), ...ofPlans].flatMap((tenant) => tenant.limits);
  const rankings = [...new Map(limits.map((limit) => [limit.key, limit])).values()].map((limit) =>
    report({ by: 'tenant', sort: limit.unit, from: startOfWindow(limit, now), limit: BUSIEST_PER_LIMIT }),
  );
  const busiest = (await Promise.all(rankings)).flat().flatMap(({ tenant }) => tenant ?? []);

  // Use is counted under the name as calls spell it, which may be in another case than the policy's.
  const seen = new Set(busiest.map((name) => name.toLowerCase()));
  const own = [...adjusted, ...tenants.keys()].filter((name) => !seen.has(name.toLowerCase()));
  return [...new Set([...busiest, ...own])];
}

function startOfWindow({ period }: Limit, now: number): number {
  return Math.max(0, period.kind === 'calendar' ? spanAround(period, now).startsAt : now - period.perMs);
}
