import { randomUUID } from 'node:crypto';
import type { ActiveLoop } from '../history/events/types.ts';
import type { HistoryRow } from '../history/reports/types.ts';
import { isUserScope, type Period, WHOLE } from '../model/limit.ts';
import { enforcedPart } from '../pages/enforced.ts';
import { unlessStoreFault } from '../pages/store-faults.ts';
import type { User } from '../policy/caller.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { type GrantRefusal, isAgainstLimit, passesAt } from '../quotas/refusals.ts';
import type { GrantUsage, LimitUsage, Usage } from '../quotas/usage.ts';

/** A user's usage under the enforced limits, with what each agent has been doing and what stops it. */
export interface Activity extends Omit<Usage, 'limits' | 'grants'> {
  readonly limits: readonly AccountLimit[];
  readonly grants: readonly GrantActivity[];
}

export interface AccountLimit extends LimitUsage, Room {}

interface Room {
  /** What the person can still spend. Undefined while the counter store is failing. */
  readonly left: number | undefined;
  /** If no agent can spend any more, whatever its share: when one can again, in Unix milliseconds. */
  readonly agentsOutUntil: number | undefined;
}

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
  /** Whether the limit would have room, but for what running calls have reserved. */
  readonly reserved: boolean;
  /** Whether a higher share would let the agent's next call pass. */
  readonly higherShareHelps: boolean;
}

const UNKNOWN_ROOM: Room = { left: undefined, agentsOutUntil: undefined };

/** An agent that has used nothing, and has the largest share. */
const NEWCOMER = { agent: randomUUID(), operator: undefined, surplus: false, share: WHOLE };

/**
 * An agent whose token names no tenant is counted outside the person's tenant, where it would seem idle. So such an
 * agent is shown with its use outside any tenant, and marked `tenantless`.
 */
export async function activityOf(quotas: Quotas, user: User, now: number): Promise<Activity> {
  const read = async (whose: User): Promise<[Usage, GrantActivity[]]> => {
    // `usage` goes first. Reading history writes the latest calls, and `usage` is most exact with no write under way.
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
      const other = tenantless.get(grant.agent);
      return other && callsOnlyOutside(grant, other) ? { ...other, tenantless: true } : grant;
    }),
  };
}

/** What is left under each of `limits`, by a dry run of the engine's own rules. */
async function roomUnder(quotas: Quotas, user: User, limits: readonly LimitUsage[], now: number): Promise<Room[]> {
  const request = { cost: Object.fromEntries(limits.map(({ unit }) => [unit, 1])) };
  const [person, newcomer] = await internalsOf(quotas).dryRun(user, [{ request }, { request, grant: NEWCOMER }]);
  const violations = newcomer?.allowed === false ? newcomer.violations : [];
  return limits.map(({ name }) => {
    const out = violations.find(({ scope, limit }) => isUserScope(scope) && limit.name === name);
    return {
      left: person?.limits.find(({ limit }) => limit.name === name)?.remaining,
      agentsOutUntil: out && passesAt(out, now),
    };
  });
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

function callsOnlyOutside(inside: GrantActivity, { lastSeen }: GrantActivity): boolean {
  return lastSeen !== undefined && lastSeen >= (inside.lastSeen ?? 0) && inside.limits.every(({ used }) => used === 0);
}
