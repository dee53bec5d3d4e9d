// A grant keeps the latest call that a limit refused, until a call passes. quotas/refusals.ts judges that call again.
// Which limit that was is kept for longer, so that refusals can be explained once they are over.

import type { Decision, Violation } from '../model/decision.ts';
import { MAX_UNITS } from '../model/limit.ts';
import { amountsOf } from '../policy/cost.ts';
import type { LastRefusal, RefusedCall } from '../settings/rows.ts';
import { type CallerRecord, GrantRecord, PASSED } from '../users/record.ts';
import type { Request } from './calls.ts';

/** Refusals that are further apart than this are not one run. */
const RUN_GAP_MS = 60_000;

export function noteOutcome(caller: CallerRecord, request: Request, decision: Decision, at: number): void {
  if (!(caller instanceof GrantRecord) || (decision.allowed && !isFree(request))) caller.outcomes = PASSED;
  else if (decision.reason === 'exhausted' || decision.reason === 'too-costly') {
    const { hasPassed, refusedCall } = caller.outcomes ?? {};
    caller.outcomes = { hasPassed, refusedCall: refusedCallOf(request, refusedCall?.since ?? at) };
    caller.lastRefusal = lastRefusalOf(decision.violations[0] as Violation, at, caller.lastRefusal);
  }
}

function lastRefusalOf({ scope, limit }: Violation, at: number, before: LastRefusal | undefined): LastRefusal {
  const { name, unit, period } = limit;
  const goesOn = before?.scope === scope && before.limit.name === name && at - before.at <= RUN_GAP_MS;
  return { scope, limit: { name, unit, period }, since: goesOn ? before.since : at, at };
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
