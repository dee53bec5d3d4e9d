// What Prometheus's metrics and OpenTelemetry's have in common.

import type { Decision, Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';

export type CallerKind = 'agent' | 'person' | 'machine' | 'anonymous';

/** In seconds. Memory answers within the first bucket, and Redis on the same network within the third. */
export const DECIDE_BUCKETS = [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1];
export const WAIT_BUCKETS = [0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 60];

/** How a wait ended. A call whose signal ended it has no decision. */
export function outcomeOf(decision: Decision | undefined): 'allowed' | 'refused' | 'aborted' {
  if (decision === undefined) return 'aborted';
  return decision.allowed ? 'allowed' : 'refused';
}

export function kindOf(caller: Caller): CallerKind {
  if (caller.agent !== undefined) return 'agent';
  if (caller.person) return 'person';
  return caller.machine ? 'machine' : 'anonymous';
}

/** The name of the limit with the longest wait; empty where no counter refused, as for a paused agent. */
export function limitOf({ violations }: Refused): string {
  return violations[0]?.limit.name ?? '';
}
