// A grant keeps the latest call that a limit refused, until a call passes. quotas/refusals.ts judges that call again.

import type { Decision } from '../model/decision.ts';
import { MAX_UNITS } from '../model/limit.ts';
import { amountsOf } from '../policy/cost.ts';
import type { RefusedCall } from '../settings/rows.ts';
import { type CallerRecord, PASSED } from '../users/record.ts';
import type { Request } from './calls.ts';

export function noteOutcome(caller: CallerRecord, request: Request, { allowed, reason }: Decision, at: number): void {
  if (caller.agent === undefined || (allowed && !isFree(request))) caller.outcomes = PASSED;
  else if (reason === 'exhausted' || reason === 'too-costly') {
    const { hasPassed, refusedCall } = caller.outcomes ?? {};
    caller.outcomes = { hasPassed, refusedCall: refusedCallOf(request, refusedCall?.since ?? at) };
  }
}

/** Such a call passes while the agent's quota is spent, as an MCP ping does. */
function isFree({ cost, isPaid, isPreflight }: Request): boolean {
  if (isPaid || isPreflight) return true;
  return typeof cost === 'number' ? cost === 0 : Object.values(amountsOf(cost)).every((amount) => amount === 0);
}

/** It is a copy, since a program may use its options again. JSON has no `Infinity`. */
function refusedCallOf(request: Request, since: number): RefusedCall {
  const { cost, upTo, reports, overhead, slots, isHold, isMetered, isPaid } = request;
  const bounds = upTo && Object.entries(upTo).map(([unit, most]) => [unit, Math.min(most, MAX_UNITS)] as const);
  return {
    since,
    cost: typeof cost === 'number' ? cost : { ...cost },
    upTo: bounds && Object.fromEntries(bounds),
    reports: reports?.slice(),
    overhead,
    slots,
    isHold,
    isMetered,
    isPaid,
  };
}
