import { QuotaError } from '../../common/errors.ts';
import type { Counters } from '../../counters/counters.ts';
import { readUse } from '../../counters/views.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Reports } from '../../history/reports/types.ts';
import type { Limit } from '../../model/limit.ts';
import { renews } from '../../model/renewal.ts';
import type { TopUp } from '../../policy/adjustment.ts';
import { type User, userKey } from '../../policy/caller.ts';
import { unitLabel } from '../../policy/money.ts';
import { operatorOf, type Plan, planOf, plansOf } from '../../policy/policy.ts';
import type { StoredTopUp } from '../../settings/adjustments/store.ts';
import { topUpEnd } from '../../users/adjustments/limits.ts';
import type { Settings } from '../../users/settings.ts';
import { planLastSeen } from '../usage.ts';

export interface TopUpStores {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly report: Reports['report'];
}

/** Checks that the target has a budget in each unit, and finds its present periods. `plan` and `renewsOn` are a user's. */
export async function withPeriods(
  topUp: Omit<TopUp, 'until'>,
  { plan, renewsOn }: Pick<User, 'plan' | 'renewsOn'>,
  { policy, adjusted }: Engine,
  { counters, settings, report }: TopUpStores,
): Promise<StoredTopUp> {
  const { target, amounts } = topUp;
  if (!('user' in target)) {
    const owner =
      'tenant' in target
        ? adjusted.tenantOf(target.tenant)
        : adjusted.operatorOf(operatorOf(policy, '', target.operator));
    return withEnd({ ...topUp, lastEnds: {} }, owner.limits, `the ${'tenant' in target ? 'tenant' : 'operator'}`);
  }
  if (target.tenant === undefined) await checkCallsWithoutTenant(target.user, report);
  const limitsOn = (named: Plan): readonly Limit[] => adjusted.planOf(target, named).limits;
  const onAnyPlan = plansOf(policy).flatMap(limitsOn);
  // The user may change plans before the month is over, so the months of every plan are read.
  const monthly = onAnyPlan.filter((limit) => renews(limit) && Object.hasOwn(amounts, limit.unit));
  const months = [...new Map(monthly.map((limit) => [limit.key, limit])).values()];
  const pools = months.length > 0 ? await readUse(counters, userKey(target), months) : [];
  const lastEnds = Object.fromEntries(months.map(({ key }, index) => [key, pools[index]?.lastEnd ?? 0]));
  const timed = { ...topUp, lastEnds, renewsOn: renewsOn ?? pools.find(({ hiddenDay }) => hiddenDay)?.hiddenDay };

  if (plan !== undefined) return withEnd(timed, limitsOn(planOf(policy, plan)), "the user's plan");
  const seen = await planLastSeen(policy, target, settings);
  return seen
    ? withEnd(timed, limitsOn(seen), "the plan of the user's latest call")
    : withEnd(timed, onAnyPlan, 'the user');
}

/** A user has a budget in each tenant. One with no tenant that they never call under would take the top-up in vain. */
async function checkCallsWithoutTenant(user: string, report: Reports['report']): Promise<void> {
  const tenants = (await report({ by: 'user', user })).map(({ tenant }) => tenant);
  if (tenants.length === 0 || tenants.includes(undefined)) return;
  const named = tenants.slice(0, 5).map((tenant) => JSON.stringify(tenant));
  throw new QuotaError(
    'invalid-top-up',
    `the user calls only in a tenant (${named.join(', ')}), and has a budget in each; name the tenant to top up`,
  );
}

/** Adds `until`. Throws if `limits` have no budget in one of the top-up's units; `whose` names their owner in that message. */
function withEnd(topUp: Omit<StoredTopUp, 'until'>, limits: readonly Limit[], whose: string): StoredTopUp {
  const budgets = limits.filter(({ period }) => period.kind === 'calendar');
  const units = new Set(budgets.map(({ unit }) => unit));
  const missing = Object.keys(topUp.amounts).find((unit) => !units.has(unit));
  if (missing !== undefined) {
    const others = units.size > 0 ? `its budgets are in ${[...units].map(unitLabel).join(', ')}` : 'it has none at all';
    throw new QuotaError(
      'invalid-top-up',
      `${whose} has no daily, weekly or monthly budget in ${JSON.stringify(unitLabel(missing))}; ${others}. ` +
        'To raise a rate, use an override',
    );
  }
  return { ...topUp, until: Math.max(...budgets.map((limit) => topUpEnd(topUp, limit, undefined))) };
}
