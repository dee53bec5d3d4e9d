import type { Request } from '../../engine/calls.ts';
import type { Decision } from '../../model/decision.ts';
import { HOUR_MS } from '../../model/period.ts';
import { type Caller, callerKey } from '../../policy/caller.ts';
import type { Cost } from '../../policy/cost.ts';
import { operatorOf, type Policy } from '../../policy/policy.ts';
import type { CachedGrant } from '../../settings/cached-account.ts';
import type { UseStore } from '../../settings/reports/store.ts';
import { nobodyIn, type Subtotal } from '../../settings/reports/subtotal.ts';

/** Stands for agents that were refused before they had a grant, so that made-up ids cannot fill the reports. */
export const UNLISTED = '(unlisted)';

/** The subtotal for a call at the time `at`. A grant remembers its own, so that most calls look nothing up. */
export function subtotalFor(
  use: UseStore,
  policy: Policy,
  caller: Caller,
  grant: CachedGrant | undefined,
  at: number,
): Subtotal {
  const hour = (at / HOUR_MS) | 0;
  if (grant === undefined) return subtotalWithoutGrant(use, policy, caller, hour);
  grant.hasCalled = true;
  if (grant.subtotalHour === hour && grant.subtotalOperator === grant.operator) return grant.subtotal as Subtotal;
  return attachSubtotal(use, caller, grant, hour);
}

function attachSubtotal(use: UseStore, caller: Caller, grant: CachedGrant, hour: number): Subtotal {
  const { agent, operator } = grant;
  const subtotal = use.subtotalOf({ account: callerKey(caller), agent, operator, hour });
  subtotal.attach(grant);
  grant.subtotalOperator = operator;
  // A full table gives a subtotal with no agent, and may have room again by the next call.
  if (subtotal.agent === undefined) grant.subtotalHour = undefined;
  return subtotal;
}

function subtotalWithoutGrant(use: UseStore, policy: Policy, caller: Caller, hour: number): Subtotal {
  if (caller.address !== undefined) return use.subtotalOf(nobodyIn(hour));
  const agent = caller.agent === undefined ? undefined : UNLISTED;
  const operator = caller.person ? undefined : operatorOf(policy, caller.agent ?? caller.user, caller.operator).name;
  return use.subtotalOf({ account: callerKey(caller), agent, operator, hour });
}

/** Counts a call, and its cost or estimate if it was allowed. `subtotal` must be what `subtotalFor` has just given. */
export function countCall(
  subtotal: Subtotal,
  grant: CachedGrant | undefined,
  { allowed }: Decision,
  { cost, isProbe, isPaid }: Request,
): void {
  if (!allowed) {
    subtotal.refused++;
    return;
  }
  const calls = isProbe ? 0 : 1;
  if (grant === undefined) subtotal.allowed += calls;
  else grant.allowed += calls;
  addCost(subtotal, isPaid ? 0 : cost, calls);
}

/** Each allowed call stands for one request already. */
export function addCost(subtotal: Subtotal, cost: Cost, allowedCalls: number): void {
  let requests = typeof cost === 'number' ? cost : 1;
  if (typeof cost !== 'number') {
    for (const unit of Object.keys(cost)) {
      if (unit === 'requests') requests = cost[unit] as number;
      else subtotal.add(unit, cost[unit] as number);
    }
  }
  if (requests !== allowedCalls) subtotal.add('requests', requests - allowedCalls);
}
