import type { Decision } from '../../model/decision.ts';
import { HOUR_MS } from '../../model/period.ts';
import { type Caller, callerKey } from '../../policy/caller.ts';
import { amountOf, type Cost } from '../../policy/cost.ts';
import { operatorOf, type Policy } from '../../policy/policy.ts';
import type { CachedGrant } from '../../settings/cached-account.ts';
import type { UseStore } from '../../settings/reports/store.ts';
import { nobodyIn, type Tally } from '../../settings/reports/tally.ts';
import type { Request } from '../calls.ts';

/** Stands for agents that were refused before they had a grant, so that made-up ids cannot fill the reports. */
export const UNLISTED = '(unlisted)';

/** The tally for a call at the time `at`. A grant remembers its own, so that most calls look nothing up. */
export function tallyFor(
  use: UseStore,
  policy: Policy,
  caller: Caller,
  grant: CachedGrant | undefined,
  at: number,
): Tally {
  const hour = (at / HOUR_MS) | 0;
  if (grant === undefined) return tallyWithoutGrant(use, policy, caller, hour);
  const { use: last, agent, operator } = grant;
  grant.hasCalled = true;
  // A full table gives a tally with no agent, and may have room again by now.
  if (last?.isOpen && last.hour === hour && last.operator === operator && last.agent !== undefined) return last;
  grant.use = use.tallyOf({ account: callerKey(caller), agent, operator, hour });
  return grant.use;
}

function tallyWithoutGrant(use: UseStore, policy: Policy, caller: Caller, hour: number): Tally {
  if (caller.address !== undefined) return use.tallyOf(nobodyIn(hour));
  const agent = caller.agent === undefined ? undefined : UNLISTED;
  const operator = caller.person ? undefined : operatorOf(policy, caller.agent ?? caller.user, caller.operator).name;
  return use.tallyOf({ account: callerKey(caller), agent, operator, hour });
}

/** Counts a call, and its cost or estimate if it was allowed. */
export function countCall(tally: Tally, { allowed }: Decision, { cost, isProbe, isPaid }: Request): void {
  if (!allowed) {
    tally.refused++;
    return;
  }
  const calls = isProbe ? 0 : 1;
  tally.allowed += calls;
  addCost(tally, isPaid ? 0 : cost, calls);
}

/** Each allowed call stands for one request already. */
export function addCost(tally: Tally, cost: Cost, allowedCalls: number): void {
  tally.add('requests', (amountOf(cost, 'requests') as number) - allowedCalls);
  if (typeof cost === 'number') return;
  for (const unit in cost) if (unit !== 'requests' && Object.hasOwn(cost, unit)) tally.add(unit, cost[unit] as number);
}
