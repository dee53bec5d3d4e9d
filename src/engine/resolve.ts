// Each kind of caller in the policy's terms. `adjusted` is absent where no override or top-up can concern the caller.

import { holderOf } from '../model/holders.ts';
import {
  type AgentCaller,
  type AnonymousCaller,
  callerKey,
  type MachineCaller,
  type PersonCaller,
} from '../policy/caller.ts';
import type { Operator, Plan } from '../policy/policy.ts';
import type { CachedAccount, CachedGrant } from '../settings/cached-account.ts';
import type { AdjustedPolicy } from '../users/adjustments/adjusted-policy.ts';
import type { ResolvedCaller } from './calls.ts';
import { shareOf } from './grants.ts';

/** An unknown caller spends no operator's quota, but neither does it get the reserve that is kept for people. */
const NO_OPERATOR: Operator = { name: undefined, displayName: undefined, denied: false, limits: [], maxShare: 0 };

export function resolveAddress(caller: AnonymousCaller, plan: Plan): ResolvedCaller {
  return {
    user: callerKey(caller),
    holder: undefined,
    plan,
    share: undefined,
    operator: NO_OPERATOR,
    tenant: undefined,
    adjustedTenant: undefined,
    renewsOn: caller.renewsOn,
  };
}

/** `named` is the plan that the caller names. Only a machine has an operator. */
export function resolveWithoutGrant(
  caller: PersonCaller | MachineCaller,
  named: Plan,
  operator: Operator | undefined,
  adjusted: AdjustedPolicy | undefined,
): ResolvedCaller {
  return {
    user: callerKey(caller),
    holder: undefined,
    plan: adjusted?.planOf(caller, named) ?? named,
    share: undefined,
    operator: operator && (adjusted?.operatorOf(operator) ?? operator),
    tenant: caller.tenant,
    adjustedTenant: adjusted?.tenantIfAdjusted(caller.tenant),
    renewsOn: caller.renewsOn,
  };
}

/** `plan` has been adjusted already. */
export function resolveAgent(
  caller: AgentCaller,
  account: Pick<CachedAccount, 'key'>,
  grant: Pick<CachedGrant, 'agent' | 'surplus' | 'share'> & Partial<Pick<CachedGrant, 'initialShare'>>,
  plan: Plan,
  operator: Operator,
  adjusted: AdjustedPolicy | undefined,
): ResolvedCaller {
  return {
    user: account.key,
    holder: holderOf(grant),
    plan,
    share: Math.min(shareOf(grant, plan), operator.maxShare),
    operator: adjusted?.operatorOf(operator) ?? operator,
    tenant: caller.tenant,
    adjustedTenant: adjusted?.tenantIfAdjusted(caller.tenant),
    renewsOn: caller.renewsOn,
  };
}
