import type { Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';

export type CallerKind = 'agent' | 'person' | 'machine' | 'anonymous';

export function kindOf(caller: Caller): CallerKind {
  if (caller.agent !== undefined) return 'agent';
  if (caller.person) return 'person';
  return caller.machine ? 'machine' : 'anonymous';
}

/** The name of the limit with the longest wait; empty where no counter refused, as for a paused agent. */
export function limitOf({ violations }: Refused): string {
  return violations[0]?.limit.name ?? '';
}
