import { wallClock } from '../common/time.ts';
import { WHOLE } from '../model/limit.ts';
import { unlessStoreFault } from '../pages/store-faults.ts';
import type { Made } from '../policy/adjustment.ts';
import type { AgentKey } from '../policy/agent-key.ts';
import type { User } from '../policy/caller.ts';
import { operatorOf, type Policy } from '../policy/policy.ts';
import { formatPercent, type Percent } from '../policy/values.ts';
import { type Activity, activityOf, type GrantActivity } from './activity.ts';
import { createNamer, type Naming } from './names.ts';
import type { AccountPageOptions } from './options.ts';

/** All that the page shows, and what the API answers. It has no shadow limits. */
export interface Overview extends Omit<Activity, 'grants'> {
  /** Unix milliseconds. */
  readonly now: number;
  /** The plan's default share. */
  readonly planShare: Percent;
  /** Whether the whole policy is in shadow mode, where of all settings only a pause or a chosen share of 0% holds. */
  readonly shadow: boolean;
  /** The lowest and highest `maxShare` that a new agent can get, which depends on its operator. */
  readonly caps: Caps;
  readonly grants: readonly Agent[];
  /** The keys of all the user's agents, newest first. Undefined while the settings store is failing. */
  readonly keys: readonly AgentKey[] | undefined;
}

export interface Caps {
  readonly lowest: Percent;
  readonly highest: Percent;
}

export interface Agent extends GrantActivity, Naming {
  /**
   * - `paused`: the user paused it.
   * - `denied`: the policy denies its operator, or the service has blocked it.
   * - `pending`: it first called while the default share was 0%, and waits for approval.
   * - `blocked`: the user set its share to 0%.
   * - `surplus`: it shares one allowance with the other agents that came after the day's first few.
   * - `limited`: it is looping against a limit.
   */
  readonly status: 'paused' | 'denied' | 'pending' | 'blocked' | 'surplus' | 'limited' | 'active';
  /** Only for a verified operator. */
  readonly operatorName: string | undefined;
}

export function createReader(options: AccountPageOptions): (user: User) => Promise<Overview> {
  const { quotas, now: clock = wallClock } = options;
  const nameOf = createNamer(options);

  return async (user) => {
    const now = clock();
    const [{ override, topUps, block, ...activity }, keys] = await Promise.all([
      activityOf(quotas, user, now),
      quotas.keys(user).catch(unlessStoreFault),
    ]);
    const { policy } = quotas;
    const grants = activity.grants.map(async (grant): Promise<Agent> => {
      const operatorName = operatorOf(policy, grant.agent, grant.operator ?? null).displayName;
      return { ...grant, ...(await nameOf(user, grant)), operatorName, status: statusOf(policy, grant) };
    });
    return {
      ...activity,
      // An override's own list may have shadow limits, or be of the whole tenant's limits.
      ...(override && { override: { ...withoutAuthor(override), limits: undefined } }),
      ...(topUps && { topUps: topUps.map(withoutAuthor) }),
      ...(block && { block: withoutAuthor(block) }),
      now,
      shadow: policy.shadow,
      planShare: formatPercent((policy.plans.get(activity.plan ?? '') ?? policy.defaultPlan).agentShare),
      caps: capsOf(policy),
      grants: await Promise.all(grants),
      keys,
    };
  };
}

/** Which of the service's staff made a change is not the user's to know. */
function withoutAuthor<Adjustment extends Made>(adjustment: Adjustment): Adjustment {
  return { ...adjustment, by: undefined };
}

function capsOf({ operators, unverified }: Policy): Caps {
  const admitted = [...operators.values(), unverified].filter(({ denied }) => !denied);
  const caps = admitted.length > 0 ? admitted.map(({ maxShare }) => maxShare) : [WHOLE];
  return { lowest: formatPercent(Math.min(...caps)), highest: formatPercent(Math.max(...caps)) };
}

function statusOf(policy: Policy, grant: GrantActivity): Agent['status'] {
  if (grant.barred === 'paused' && !grant.paused) return 'blocked';
  if (grant.barred || policy.shadow) return grant.barred ?? 'active';
  if (grant.surplus) return 'surplus';
  return grant.looping ? 'limited' : 'active';
}
