// The budgets that thresholds apply to: those of a call, and those of a saved hold.

import type { Call, StoreVerdict, Table } from '../../counters/counters.ts';
import type { AppliedLimit } from '../../model/applied-limit.ts';
import type { Limit } from '../../model/limit.ts';
import type { Holder, OwnerState } from '../../model/owner-state.ts';
import { NOT_COUNTED } from '../../model/transaction.ts';
import { userOfKey } from '../../policy/erasure.ts';
import { type Policy, plansOf } from '../../policy/policy.ts';
import type { AdjustedPolicy } from '../../users/adjustments/adjusted-policy.ts';
import { periodsOfPool, periodsOfUser, type TopUps, withCredit } from '../../users/adjustments/credit.ts';
import type { LimitOwner } from '../../users/adjustments/limits.ts';

/** One budget that a call counts under, and where it is counted. */
export interface Budget {
  readonly table: Table;
  readonly owner: string;
  readonly holder: Holder;
  readonly applied: AppliedLimit;
}

/** The policy in force, without and with its overrides. */
export interface Policies {
  readonly policy: Policy;
  readonly adjusted: AdjustedPolicy;
}

/** Nobody is held to a shadow limit, so nobody is warned of one. */
function isEnforcedBudget(table: Table, { kind, isTally, shadow }: AppliedLimit): boolean {
  return kind === 'calendar' && !isTally && !shadow && table !== 'part';
}

export function forEachBudget(
  call: Call,
  verdict: StoreVerdict,
  visit: (budget: Budget, limit: Limit, units: number) => void,
): void {
  for (let i = 0; i < verdict.applied.length; i++) {
    const [applied, units] = [verdict.applied[i] as AppliedLimit, call.units[i] as number];
    if (units === NOT_COUNTED || !isEnforcedBudget('user', applied)) continue;
    visit({ table: 'user', owner: call.user, holder: call.holder, applied }, call.limits.limits[i] as Limit, units);
  }
  for (const [i, { table, owner, holder, limit, limits }] of call.shared.entries()) {
    const [applied, units] = [limits.at(verdict.at)[0] as AppliedLimit, call.sharedUnits[i] as number];
    if (units !== NOT_COUNTED && isEnforcedBudget(table, applied))
      visit({ table, owner, holder, applied }, limit, units);
  }
}

/** What a saved hold has been charged under one limit. */
export type SavedCharge = Omit<Budget, 'applied'> & { readonly limit: AppliedLimit };

export function budgetsOf(charges: readonly SavedCharge[]): Budget[] {
  return charges
    .map(({ table, owner, holder, limit }) => ({ table, owner, holder, applied: limit }))
    .filter(({ table, applied }) => isEnforcedBudget(table, applied));
}

/**
 * The limit that a hold was charged under. Nothing if a top-up, an override or a new policy has since given it another
 * size, since use would then be measured against a size that no longer holds.
 */
export function limitInForce(budget: Budget, policies: Policies, state: OwnerState, now: number): Limit | undefined {
  const { key, size } = budget.applied;
  for (const { owner, topUps } of ownersOf(budget, policies)) {
    const periods =
      budget.table === 'user' ? periodsOfUser(owner.limits, state, undefined, now) : periodsOfPool(owner.limits, now);
    const { limits } = withCredit(owner, topUps, state, periods, now);
    const found = limits.find((limit) => limit.key === key && limit.size === size);
    if (found) return found;
  }
  return undefined;
}

/** What may have given the budget its size. A saved hold does not name its plan, so each is tried. */
function* ownersOf(
  { table, owner }: Budget,
  { policy, adjusted }: Policies,
): Generator<{ readonly owner: LimitOwner; readonly topUps?: TopUps | undefined }> {
  const operator = policy.operators.get(owner) ?? policy.unverified;
  if (table === 'tenant') yield adjusted.adjustTenant(owner) ?? { owner: adjusted.tenantOf(owner) };
  if (table === 'operator') yield adjusted.adjustOperator(operator) ?? { owner: operator };
  if (table === 'service') yield { owner: { limits: policy.service } };
  const user = table === 'user' ? userOfKey(owner) : undefined;
  if (user) for (const plan of plansOf(policy)) yield adjusted.adjustUser(user, plan) ?? { owner: plan };
}
