import type { Decision } from '../../model/decision.ts';
import { HOUR_MS } from '../../model/period.ts';
import { type Caller, callerKey } from '../../policy/caller.ts';
import type { Cost } from '../../policy/cost.ts';
import { operatorOf, type Policy } from '../../policy/policy.ts';
import type { CachedGrant } from '../../settings/cached-account.ts';
import type { UseStore } from '../../settings/reports/store.ts';
import { nobodyIn, type Subtotal } from '../../settings/reports/subtotal.ts';
import type { Request } from '../calls.ts';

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
  const { use: last, agent, operator } = grant;
  grant.hasCalled = true;
  // A full table gives a subtotal with no agent, and may have room again by now.
  if (last?.isOpen && last.hour === hour && last.operator === operator && last.agent !== undefined) return last;
  grant.use = use.subtotalOf({ account: callerKey(caller), agent, operator, hour });
  return grant.use;
}

function subtotalWithoutGrant(use: UseStore, policy: Policy, caller: Caller, hour: number): Subtotal {
  if (caller.address !== undefined) return use.subtotalOf(nobodyIn(hour));
  const agent = caller.agent === undefined ? undefined : UNLISTED;
  const operator = caller.person ? undefined : operatorOf(policy, caller.agent ?? caller.user, caller.operator).name;
  return use.subtotalOf({ account: callerKey(caller), agent, operator, hour });
}

/** Counts a call, and its cost or estimate if it was allowed. */
export function countCall(subtotal: Subtotal, { allowed }: Decision, { cost, isProbe, isPaid }: Request): void {
  if (!allowed) {
    subtotal.refused++;
    return;
  }
  const calls = isProbe ? 0 : 1;
  subtotal.allowed += calls;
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
