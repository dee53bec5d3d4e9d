import type { Refused } from '../model/decision.ts';
import type { BasisPoints } from '../model/limit.ts';
import type { AgentCaller } from '../policy/caller.ts';
import type { Operator, Plan } from '../policy/policy.ts';
import type { StoredGrant } from '../settings/store.ts';
import { refusal } from './decision.ts';

const MAX_NAME_LENGTH = 200;

type Grant = Partial<Pick<StoredGrant, 'share' | 'initialShare' | 'paused'>>;

/** Why all of a grant's calls are refused, whatever it has used. */
export type BlockReason = 'paused' | 'denied' | 'pending';

/** The grant's share, before its operator's cap is applied. */
export function shareOf({ share, initialShare }: Grant, plan: Plan): BasisPoints {
  return share ?? initialShare ?? plan.agentShare;
}

/** A share that the user has set to 0% is a pause by another name. */
export function isPaused({ paused, share }: Grant): boolean {
  return paused === true || share === 0;
}

export function blockReasonOf(grant: Grant, plan: Plan, operator: Operator): BlockReason | undefined {
  if (isPaused(grant)) return 'paused';
  if (operator.denied) return 'denied';
  return shareOf(grant, plan) === 0 ? 'pending' : undefined;
}

/** For an agent that gets no grant, since its user has had too many new agents. The scope tells it from a listed one. */
export function refusalWithoutGrant(operator: Operator): Refused {
  return operator.denied ? refusal('denied', 'operator') : refusal('pending', 'agents');
}

/** A name is the agent's own word, so a bad one is trimmed or ignored, and never fails its call. */
export function nameOf({ agentName }: AgentCaller): string | undefined {
  return typeof agentName === 'string' ? agentName.slice(0, MAX_NAME_LENGTH).toWellFormed() || undefined : undefined;
}
