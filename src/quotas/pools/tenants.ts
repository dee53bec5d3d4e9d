import type { Reports } from '../../history/reports/types.ts';
import type { Limit } from '../../model/limit.ts';
import { spanAround } from '../../model/period.ts';
import type { Policy } from '../../policy/policy.ts';
import { isTenant } from '../../policy/target.ts';
import type { AdjustmentsInForce } from '../../users/adjustments/in-force.ts';

const BUSIEST_PER_LIMIT = 100;

/**
 * The tenants whose pools are worth reading, since there may be thousands. Among tenants with the same limits, the busiest
 * are the fullest. A tenant with limits of its own may be full with little use.
 */
export async function tenantsToRead(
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
