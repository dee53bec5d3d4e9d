import type { ActiveLoop } from '../history/events/types.ts';
import type { HistoryRow } from '../history/reports/types.ts';
import { isUserScope, type Period } from '../model/limit.ts';
import { enforcedPart } from '../pages/enforced.ts';
import { unlessStoreFault } from '../pages/store-faults.ts';
import type { User } from '../policy/caller.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type GrantRefusal, isAgainstLimit } from '../quotas/refusals.ts';
import type { GrantUsage, LimitUsage, Usage } from '../quotas/usage.ts';
import { type Room, roomUnder } from './room.ts';

/** A user's usage under the enforced limits, with what each agent has been doing and what stops it. */
export interface Activity extends Omit<Usage, 'limits' | 'grants'> {
  readonly limits: readonly AccountLimit[];
  readonly grants: readonly GrantActivity[];
}

export interface AccountLimit extends LimitUsage, Room {}

export interface GrantActivity extends Omit<GrantUsage, 'refusal' | 'lastRefusal'> {
  /** The last 24 hours, without those that had no calls. Undefined while the settings store is failing. */
  readonly history: readonly HistoryRow[] | undefined;
  /** Whether it keeps retrying against a limit, as `quotas.loops` sees it. */
  readonly looping: boolean;
  readonly refusal: Refusal | undefined;
  /** Set if it calls outside the user's tenant, so that its use is no part of `Activity.limits`. */
  readonly tenantless?: true;
}

/** The `refusal` of `quotas.usage`, as a user may see it: a limit that spans users has no name and no size. */
export interface Refusal extends Omit<GrantRefusal, 'limit' | 'owner'> {
  /** The name of the user's limit. */
  readonly limit: string | undefined;
  readonly unit: string;
  readonly period: Period;
  /** Whether it would have room, but for what running calls have reserved. */
  readonly reserved: boolean;
  /** Whether a higher share would let the agent's next call pass. */
  readonly higherShareHelps: boolean;
}

const UNKNOWN_ROOM: Room = { left: undefined, agentsOutUntil: undefined };

/**
 * An agent whose token names no tenant is counted outside the person's tenant, where it would seem idle. So it is shown
 * as it stands with no tenant.
 */
export async function activityOf(quotas: Quotas, user: User, now: number): Promise<Activity> {
  const read = async (whose: User): Promise<[Usage, GrantActivity[]]> => {
    // Reading history writes the latest calls, and `usage` knows most when no write crosses its read.
    const usage = enforcedPart(await quotas.usage(whose));
    const [histories, allLoops = []] = await Promise.all([
      quotas.history(whose).catch(unlessStoreFault),
      quotas.loops({ user: user.user }).catch(unlessStoreFault),
    ]);
    const grants = usage.grants.map(({ lastRefusal, ...grant }) => ({
      ...grant,
      history: histories && (histories.get(grant.agent) ?? []),
      looping: allLoops.some((loop) => isLoopOf(loop, whose, grant)),
      refusal: grant.refusal && shownRefusal(grant.refusal),
    }));
    return [usage, grants];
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

/** What an agent itself holds under the limit at `index`, without the others that share its allowance. */
export function ownUse({ limits }: GrantActivity, index: number): number {
  return limits[index]?.own ?? limits[index]?.used ?? 0;
}

function shownRefusal({ limit: { name, unit, period }, owner, ...refusal }: GrantRefusal): Refusal {
  const { remedy } = refusal;
  return {
    ...refusal,
    limit: isUserScope(refusal.scope) ? name : undefined,
    unit,
    period,
    reserved: remedy.kind === 'running-calls' && period.kind !== 'concurrent',
    higherShareHelps: remedy.kind === 'share' && !remedy.thenWait,
  };
}

function isLoopOf(loop: ActiveLoop, user: User, grant: GrantUsage): boolean {
  return loop.agent === grant.agent && loop.tenant === user.tenant && isAgainstLimit(loop) && !grant.barred;
}

function callsOnlyThere(here: GrantActivity, { lastSeen }: GrantActivity): boolean {
  return lastSeen !== undefined && lastSeen >= (here.lastSeen ?? 0) && here.limits.every(({ used }) => used === 0);
}
