import type { Quotas } from '../engine/quotas.ts';
import type { HistoryRow } from '../engine/reports/types.ts';
import type { GrantUsage, Usage } from '../engine/usage.ts';
import type { User } from '../policy/caller.ts';

/** `histories` is undefined if they cannot be read. */
export type Activity = readonly [usage: Usage, histories: Map<string, HistoryRow[]> | undefined];

/**
 * A user's usage and history for their page. An agent whose token names no tenant is counted outside the person's
 * tenant, where it would seem idle. So it is shown as it stands with no tenant.
 */
export async function activityOf(
  quotas: Quotas,
  user: User,
  isUnavailable: (error: unknown) => boolean,
): Promise<Activity> {
  const orNothing = (error: unknown): undefined | Promise<never> =>
    isUnavailable(error) ? undefined : Promise.reject(error);
  const read = (whose: User): Promise<Activity> =>
    Promise.all([quotas.usage(whose), quotas.history(whose).catch(orNothing)]);

  const [usage, histories] = await read(user);
  if (user.tenant === undefined) return [usage, histories];
  const [outside, outsideHistories] =
    (await read({ ...user, tenant: undefined, plan: usage.plan }).catch(orNothing)) ?? [];
  const tenantless = new Map(outside?.grants.map((grant) => [grant.agent, grant]));
  const grants = usage.grants.map((grant) => {
    const there = tenantless.get(grant.agent);
    if (there === undefined || !callsOnlyThere(grant, there)) return grant;
    histories?.set(grant.agent, outsideHistories?.get(grant.agent) ?? []);
    return there;
  });
  return [{ ...usage, grants }, histories];
}

function callsOnlyThere(here: GrantUsage, { lastSeen }: GrantUsage): boolean {
  return lastSeen !== undefined && lastSeen >= (here.lastSeen ?? 0) && here.limits.every(({ used }) => used === 0);
}
