// A person's token may name a tenant while their agent's names none, as with Auth0's organizations. Such an agent is
// counted in the user's account with no tenant, and the person must still see it and control it from theirs.

import { DAY_MS } from '../model/period.ts';
import type { User } from '../policy/caller.ts';
import type { NewEntry } from '../settings/adjustments/store.ts';
import type { Change, StoredAccount, StoredGrant } from '../settings/store.ts';
import type { Settings } from '../users/settings.ts';

/**
 * The grants of the user's agents that call with no tenant. An agent may have tokens of both kinds, so it is left out
 * only once it has called in the tenant alone for a day.
 */
async function tenantlessGrants(settings: Settings, user: User): Promise<StoredGrant[]> {
  if (user.tenant === undefined) return [];
  const { grants } = await settings.read({ user: user.user });
  const called = grants.filter(({ lastSeen }) => lastSeen !== undefined);
  if (called.length === 0) return [];
  const inTenant = await settings.read(user);
  return called.filter(({ agent, lastSeen = 0 }) => lastSeen + DAY_MS >= (inTenant.find(agent)?.lastSeen ?? 0));
}

/** Saves a change in the user's account, and also with no tenant if it concerns an agent that calls there. */
export async function changeWithTenantless(
  settings: Settings,
  user: User,
  change: Change,
  entry: NewEntry,
): Promise<void> {
  const grants = await tenantlessGrants(settings, user);
  await settings.change(user, change, entry);
  if (grants.some(({ agent }) => change.kind === 'default-share' || agent === change.agent)) {
    await settings.change({ user: user.user }, change);
  }
}

/** The user's account, in which the agents that call with no tenant are listed too. */
export async function readWithTenantless(settings: Settings, user: User): Promise<StoredAccount> {
  const account = await settings.read(user);
  // While settings are down, the tenant's account may be cached and the other not.
  const grants = await tenantlessGrants(settings, user).catch(() => []);
  const byAgent = new Map<string, StoredGrant>(account.grants.map((grant) => [grant.agent, grant]));
  for (const outside of grants) {
    const inside = byAgent.get(outside.agent);
    // An agent that was paused before its first call with no tenant is running there, and must not look paused.
    // The same goes for one that was revoked.
    if (inside === undefined || (inside.paused && !outside.paused) || (inside.revoked && !outside.revoked))
      byAgent.set(outside.agent, outside);
  }
  return { defaultShare: account.defaultShare, grants: [...byAgent.values()] };
}
