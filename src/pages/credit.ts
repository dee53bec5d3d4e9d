import type { GrantRefusal } from '../quotas/refusals.ts';
import type { LimitUsage } from '../quotas/usage.ts';

/** Whether this is a budget of $0, which has only what credit adds to it. */
export function isPrepaid({ limit, toppedUp = 0 }: Partial<Pick<LimitUsage, 'limit' | 'toppedUp'>>): boolean {
  return limit === toppedUp;
}

/** Whether no later period would fit the call, and a top-up would. Only a prepaid budget refuses in this way. */
export function needsTopUp({ reason, remedy }: Pick<GrantRefusal, 'reason' | 'remedy'>): boolean {
  return reason === 'too-costly' && remedy.kind === 'limit';
}
