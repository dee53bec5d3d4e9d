// Making a top-up, and taking back what is left of one.

import { randomUUID } from 'node:crypto';
import { QuotaError } from '../../common/errors.ts';
import type { Counters, StateOwner } from '../../counters/counters.ts';
import type { Engine } from '../../engine/engine.ts';
import type { Reports } from '../../history/reports/types.ts';
import type { Limit } from '../../model/limit.ts';
import type { OwnerState } from '../../model/owner-state.ts';
import type { TopUp } from '../../policy/adjustment.ts';
import { type User, userKey } from '../../policy/caller.ts';
import type { Amounts } from '../../policy/cost.ts';
import { dollarsAdvice, unitLabel } from '../../policy/money.ts';
import { operatorOf, type Plan, planOf, plansOf } from '../../policy/policy.ts';
import { isTenant, parseTarget, type Target } from '../../policy/target.ts';
import { type StoredTopUp, shownTopUp } from '../../settings/adjustments/store.ts';
import { startOfTopUp, takesCredit } from '../../users/adjustments/credit.ts';
import type { Settings } from '../../users/settings.ts';
import { type ChangeOptions, madeBy } from '../controls.ts';
import { planLastSeen } from '../usage.ts';
import type { CancelledTopUp, TopUpOptions } from './controls.ts';
import { checkFuture, knownTarget, parseAmounts, parseTopUpId, parseTopUpOptions } from './terms.ts';

export interface TopUpContext {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly report: Reports['report'];
  readonly now: () => number;
  /** The engine of the present policy. */
  readonly engine: () => Engine;
}

export async function makeTopUp(
  written: Target | User,
  amounts: unknown,
  options: TopUpOptions | undefined,
  context: TopUpContext,
): Promise<TopUp & { readonly repeated: boolean }> {
  const { settings, counters, now, engine } = context;
  const { adjustments } = settings;
  const { id = randomUUID(), by, until } = parseTopUpOptions(options);
  const asked = { kind: 'top-up', target: parseTarget(written), id, amounts: parseAmounts(amounts) } as const;
  // The budget may come from an override that another process has just made.
  await settings.catchUp();
  // A retry must succeed even if the top-up could no longer be made, as after a change of plan.
  const earlier = await adjustments.findTopUp(asked);
  if (earlier) return { ...asked, ...earlier, repeated: true };

  checkFuture(until, now());
  const target = await asCallsSpellIt(knownTarget(asked.target, engine().policy), context);
  await checkBudgets(target, (written as User).plan, asked.amounts, context);
  const { views } = await counters.read([ownerOf(target)]);
  const others = adjustments.inForce.topUpsOf(target)?.all ?? [];
  const newUnits = Object.keys(asked.amounts).filter((unit) => !others.some((one) => Object.hasOwn(one.amounts, unit)));
  const topUp: StoredTopUp = {
    ...asked,
    target,
    ...madeBy({ by }, now()),
    ...(until !== undefined && { until }),
    serial: 1 + (others.at(-1)?.serial ?? 0),
    ...startOfTopUp(views[0]?.state as OwnerState, newUnits, counters.now()),
    lastEnds: {},
  };
  const rival = await adjustments.addTopUp(topUp);
  return rival ? { ...asked, ...rival, repeated: true } : { ...structuredClone(shownTopUp(topUp)), repeated: false };
}

export async function cancelTopUp(
  writtenId: unknown,
  options: ChangeOptions | undefined,
  context: TopUpContext,
): Promise<CancelledTopUp> {
  const { adjustments } = context.settings;
  const [id, made] = [parseTopUpId(writtenId), madeBy(options, context.now())];
  await context.settings.catchUp();
  const topUp = await adjustments.readTopUp(id);
  if (topUp === undefined) {
    throw new QuotaError('unknown-top-up', `no top-up has the id ${JSON.stringify(id)}, or it ended months ago`);
  }
  const { left, outage } = await readLeft([topUp], context);
  if (outage) throw outage;
  // A call that was running at an earlier cancellation may have given some back since.
  const repeated = topUp.takenBack !== undefined && !left.has(id);
  const units = Object.keys(topUp.amounts);
  const takenBack = Object.fromEntries(
    units.map((unit) => [unit, (topUp.takenBack?.[unit] ?? 0) + (left.get(id)?.[unit] ?? 0)]),
  );
  const isStored = repeated || (await adjustments.cancelTopUp(topUp, takenBack, made));
  return isStored ? structuredClone({ ...shownTopUp(topUp), takenBack, repeated }) : cancelTopUp(id, options, context);
}

/**
 * By id: what is left of these top-ups, for those that have anything left. With an `outage`, the amounts are only what
 * this process last knew.
 */
export async function readLeft(
  topUps: readonly StoredTopUp[],
  { counters, settings }: TopUpContext,
): Promise<{ readonly left: ReadonlyMap<string, Amounts>; readonly outage: Error | undefined }> {
  const ofTargets = topUps.map(({ target }) => settings.adjustments.inForce.topUpsOf(target));
  const owners = new Map(topUps.map(({ target }, i) => [ofTargets[i], ownerOf(target)]));
  const { views, outage } = await counters.read([...owners.values()]);
  const found = [...owners.keys()].flatMap((all, i) => [
    ...(all?.leftOfEach(views[i]?.state.credit, counters.now()) ?? []),
  ]);
  return { left: new Map(found.map(([{ id }, left]) => [id, left])), outage };
}

/** See `TopUps.tenant`. The first top-up takes the spelling of the tenant's calls, so that its use stays where it is. */
async function asCallsSpellIt(target: Target, { settings, report }: TopUpContext): Promise<Target> {
  if (!isTenant(target)) return target;
  const earlier = settings.adjustments.inForce.topUpsOf(target)?.tenant;
  if (earlier !== undefined) return { tenant: earlier };
  if ((await report({ by: 'tenant', tenant: target.tenant })).length > 0) return target;
  const tenants = await report({ by: 'tenant' });
  const { tenant = target.tenant } =
    tenants.find((one) => one.tenant?.toLowerCase() === target.tenant.toLowerCase()) ?? {};
  return { tenant };
}

function ownerOf(target: Target): StateOwner {
  if ('user' in target) return { table: 'user', owner: userKey(target) };
  return 'tenant' in target ? { table: 'tenant', owner: target.tenant } : { table: 'operator', owner: target.operator };
}

/** Throws unless the target has a budget in each unit. `plan` is a user's. */
async function checkBudgets(
  target: Target,
  plan: string | undefined,
  amounts: Amounts,
  { engine, settings, report }: TopUpContext,
): Promise<void> {
  const { policy, adjusted } = engine();
  if (!('user' in target)) {
    if ('tenant' in target) return checkUnits(amounts, adjusted.tenantOf(target.tenant).limits, 'the tenant');
    return checkUnits(amounts, adjusted.operatorOf(operatorOf(policy, '', target.operator)).limits, 'the operator');
  }
  if (target.tenant === undefined) await checkCallsWithoutTenant(target.user, report);
  const limitsOn = (named: Plan): readonly Limit[] => adjusted.planOf(target, named).limits;
  if (plan !== undefined) return checkUnits(amounts, limitsOn(planOf(policy, plan)), "the user's plan");
  const seen = await planLastSeen(policy, target, settings);
  if (seen) checkUnits(amounts, limitsOn(seen), "the plan of the user's latest call");
  else checkUnits(amounts, plansOf(policy).flatMap(limitsOn), 'the user');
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

/** `whose` names the owner of `limits` in the error. */
function checkUnits(amounts: Amounts, limits: readonly Limit[], whose: string): void {
  const units = new Set(limits.filter(takesCredit).map(({ unit }) => unit));
  const missing = Object.keys(amounts).find((unit) => !units.has(unit));
  if (missing === undefined) return;
  const others = units.size > 0 ? `its budgets are in ${[...units].map(unitLabel).join(', ')}` : 'it has none at all';
  throw new QuotaError(
    'invalid-top-up',
    `${whose} has no daily, weekly or monthly budget in ${JSON.stringify(unitLabel(missing))}; ${others}. ` +
      (dollarsAdvice(missing) ?? 'To raise a rate, use an override'),
  );
}
