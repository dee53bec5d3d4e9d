import * as z from 'zod';
import { demandKeyOf } from '../../model/demand.ts';
import { type Limit, MAX_UNITS } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import { parseOrThrow, section } from '../../policy/faults.ts';
import { type Plan, type Policy, planOf, plansOf } from '../../policy/policy.ts';
import { timeSchema } from '../../policy/time.ts';
import { KEPT_DAYS } from '../../settings/demand/store.ts';
import type { Settings } from '../../users/settings.ts';
import { Distribution } from './distribution.ts';
import type { Demand, DemandQuery, LimitDemand } from './types.ts';

const DEFAULT_DAYS = 7;

const text = z.string({ error: 'must be text' }).optional();
const SIZE_RULE = { error: `must be a whole number from 1 to ${MAX_UNITS}` };
const querySchema = section({
  from: timeSchema.optional(),
  to: timeSchema.optional(),
  tenant: text,
  plan: text.nullable(),
  name: text,
  size: z.int(SIZE_RULE).min(1, SIZE_RULE).max(MAX_UNITS, SIZE_RULE).optional(),
}).refine(({ from = -Infinity, to = Infinity }) => from < to, { path: ['from'], error: 'must be earlier than to' });

export async function demandOf(policy: Policy, settings: Settings, query: DemandQuery, now: number): Promise<Demand> {
  const { from, to, tenant, plan, name, size } = parseOrThrow(querySchema, query, 'demand', 'invalid-options');
  const tomorrow = Math.floor(now / DAY_MS) + 1;
  const kept = (day: number): number => Math.min(tomorrow, Math.max(tomorrow - KEPT_DAYS, day));
  const endDay = kept(to === undefined ? tomorrow : Math.ceil(to / DAY_MS));
  const firstDay = kept(from === undefined ? endDay - DEFAULT_DAYS : Math.floor(from / DAY_MS));

  async function demandFor(plan: Plan, limit: Limit): Promise<LimitDemand> {
    const key = demandKeyOf(limit.key, plan.name);
    const peaks =
      firstDay < endDay
        ? await settings.readHistory(({ demand }) => demand.highest({ key, firstDay, lastDay: endDay - 1, tenant }))
        : [];
    const distribution = new Distribution(peaks);
    return {
      plan: plan.name,
      name: limit.name,
      unit: limit.unit,
      period: limit.period,
      shadow: limit.shadow || policy.shadow,
      users: distribution.users,
      present: distribution.at(limit.size),
      asked: size === undefined ? undefined : distribution.at(size),
      sizes: distribution.sizes(),
      percentiles: distribution.percentiles(),
    };
  }

  const plans = plan === undefined ? plansOf(policy) : [planOf(policy, plan ?? undefined)];
  const reading = plans.flatMap((plan) =>
    plan.limits
      .filter((limit) => (name === undefined ? !hasTrial(limit, plan) : limit.name === name))
      .map((limit) => demandFor(plan, limit)),
  );
  const limits = (await Promise.all(reading)).filter(({ shadow, users }) => shadow || users > 0);
  return { from: firstDay * DAY_MS, to: endDay * DAY_MS, limits };
}

/** Whether a shadow limit tries another size for `limit`. Both have the same demand, so only the trial is shown. */
function hasTrial(limit: Limit, { name, limits }: Plan): boolean {
  return (
    !limit.shadow && limits.some(({ key, shadow }) => shadow && demandKeyOf(key, name) === demandKeyOf(limit.key, name))
  );
}
