import type { BasisPoints } from '../model/limit.ts';
import type { AgentCaller } from '../policy/caller.ts';
import type { Plan } from '../policy/policy.ts';
import type { StoredGrant } from '../settings/store.ts';

const MAX_NAME_LENGTH = 200;

export type GrantChoices = Partial<Pick<StoredGrant, 'share' | 'initialShare' | 'paused'>>;

/** The grant's share, before its operator's cap is applied. */
export function shareOf({ share, initialShare }: GrantChoices, plan: Plan): BasisPoints {
  return share ?? initialShare ?? plan.agentShare;
}

/** A share that the user has set to 0% is a pause by another name. */
export function isPaused({ paused, share }: GrantChoices): boolean {
  return paused === true || share === 0;
}

/** A name is the agent's own word, so a bad one is trimmed or ignored, and never fails its call. */
export function nameOf({ agentName }: AgentCaller): string | undefined {
  return typeof agentName === 'string' ? agentName.slice(0, MAX_NAME_LENGTH).toWellFormed() || undefined : undefined;
}
