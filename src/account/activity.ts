import type { ActiveLoop } from '../history/events/types.ts';
import { enforcedPart } from '../pages/enforced.ts';
import { unlessStoreFault } from '../pages/store-faults.ts';
import type { User } from '../policy/caller.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { GrantUsage, LimitUsage, Usage } from '../quotas/usage.ts';
import { type ActiveGrant, type Refusal, type Room, refusalsOf, roomUnder } from './refusals.ts';

/** A user's usage under the enforced limits, with what each agent has been doing and what stops it. */
export interface Activity extends Omit<Usage, 'limits' | 'grants'> {
  readonly limits: readonly AccountLimit[];
  readonly grants: readonly GrantActivity[];
}

export interface AccountLimit extends LimitUsage, Room {}

export interface GrantActivity extends Omit<ActiveGrant, 'loop'> {
  /** Whether it keeps retrying against a limit, as `quotas.loops` sees it. */
  readonly looping: boolean;
  readonly refusal: Refusal | undefined;
  /** Set if it calls outside the user's tenant, so that its use is no part of `Activity.limits`. */
  readonly tenantless?: true;
}

const UNKNOWN_ROOM: Room = { left: undefined, agentsOutUntil: undefined };

/**
 * An agent whose token names no tenant is counted outside the person's tenant, where it would seem idle. So it is shown
 * as it stands with no tenant.
 */
export async function activityOf(quotas: Quotas, user: User, now: number): Promise<Activity> {
  const loops = quotas.loops({ user: user.user }).catch(unlessStoreFault);
  const read = async (whose: User): Promise<[Usage, GrantActivity[]]> => {
    const [whole, histories, allLoops = []] = await Promise.all([
      quotas.usage(whose),
      quotas.history(whose).catch(unlessStoreFault),
      loops,
    ]);
    const usage = enforcedPart(whole);
    const grants = usage.grants.map((grant): ActiveGrant => {
      const history = histories && (histories.get(grant.agent) ?? []);
      return { ...grant, history, loop: allLoops.find((loop) => isLoopOf(loop, whose, grant)) };
    });
    const refusals = quotas.policy.shadow
      ? undefined
      : await refusalsOf(quotas, { ...whose, plan: usage.plan }, usage.limits, grants, now).catch(unlessStoreFault);
    return [
      usage,
      grants.map(({ loop, ...grant }) => ({ ...grant, looping: !!loop, refusal: refusals?.get(grant.agent) })),
    ];
  };

  const [usage, grants] = await read(user);
  const onPlan = { ...user, plan: usage.plan };
  const [room, outside] = await Promise.all([
    roomUnder(quotas, onPlan, usage.limits, now).catch(unlessStoreFault),
    user.tenant === undefined ? undefined : read({ ...onPlan, tenant: undefined }).catch(unlessStoreFault),
  ]);
  const tenantless = new Map(outside?.[1].map((grant) => [grant.agent, grant]));
  return {
    ...usage,
    limits: usage.limits.map((limit, i) => ({ ...limit, ...(room?.[i] ?? UNKNOWN_ROOM) })),
    grants: grants.map((grant) => {
      const there = tenantless.get(grant.agent);
      return there && callsOnlyThere(grant, there) ? { ...there, tenantless: true } : grant;
    }),
  };
}

/** A paused or waiting agent is told of no time to wait, so even its slow retries add up to a loop. Those do not count. */
function isLoopOf({ tenant, agent, refusal }: ActiveLoop, user: User, grant: GrantUsage): boolean {
  const isAgainstLimit = refusal.reason === 'exhausted' || refusal.reason === 'too-costly';
  return agent === grant.agent && tenant === user.tenant && isAgainstLimit && !grant.barred;
}

function callsOnlyThere(here: GrantUsage, { lastSeen }: GrantUsage): boolean {
  return lastSeen !== undefined && lastSeen >= (here.lastSeen ?? 0) && here.limits.every(({ used }) => used === 0);
}
