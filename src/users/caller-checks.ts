// What refuses a caller before any counter is asked, and in which order. A call, the status endpoint and `usage` all ask here.
import { type Refused, refusal } from '../model/decision.ts';
import type { Block } from '../policy/adjustment.ts';
import type { Operator, Plan } from '../policy/policy.ts';
import { type GrantState, isPaused, shareOf } from './choices.ts';

/** Why all of a grant's calls are refused, whatever it has used. */
export type BarredReason = 'paused' | 'denied' | 'pending';

/** For the person, who has no operator, or for a machine. */
export function refusalOfUser(block: Block | undefined, operator: Operator | undefined): Refused | undefined {
  if (block !== undefined) return refusalByBlock(block);
  return operator?.denied ? refusal('denied', 'operator') : undefined;
}

/** For an agent with a grant. The reason is a `BarredReason`. */
export function refusalOfGrant(
  block: Block | undefined,
  grant: Partial<GrantState>,
  plan: Plan,
  operator: Operator,
): Refused | undefined {
  if (block !== undefined) return refusalByBlock(block);
  if (isPaused(grant)) return refusal('paused', 'grant');
  if (operator.denied) return refusal('denied', 'operator');
  return shareOf(grant, plan.agentShare) === 0 ? refusal('pending', 'grant') : undefined;
}

/** For an agent that gets no grant, since its user has had too many new agents. The scope tells it from a listed one. */
export function refusalWithoutGrant(block: Block | undefined, operator: Operator): Refused {
  return refusalOfUser(block, operator) ?? refusal('pending', 'agents');
}

/** For an agent whose user's settings cannot be read. They may hold a pause, so the agent does not pass. */
export function refusalWithoutSettings(block: Block | undefined): Refused {
  return block === undefined ? refusal('unavailable', 'grant') : refusalByBlock(block);
}

function refusalByBlock({ target }: Block): Refused {
  const scope = (['user', 'tenant', 'operator'] as const).find((field) => field in target) ?? 'grant';
  return { ...refusal('denied', scope), blocked: true };
}
