import type { Quotas } from '../../engine/quotas.ts';
import type { Usage } from '../../engine/usage.ts';
import { DAY_MS } from '../../model/period.ts';
import { BY_THE_USER, byAdministrator, isByAdministrator } from '../../pages/authors.ts';
import { enforcedPart } from '../../pages/enforced.ts';
import type { Made } from '../../policy/adjustment.ts';
import type { Grant } from '../../policy/caller.ts';
import type { Subject } from '../../policy/target.ts';
import type { Intent } from '../changes.ts';
import { Failure } from '../failure.ts';
import type { Access } from './access.ts';
import { serviceAccess } from './service.ts';

/** A user or an agent belongs to a tenant if it has called there within this time. */
const MEMBERSHIP_MS = 365 * DAY_MS;

/**
 * A tenant's own administrator sees that tenant alone, and can only take away: block its users, pause and revoke their
 * agents, and undo a block or a pause that one of its administrators made. Every method is written out here, so that one
 * which is added to `Access` must be thought about before this compiles.
 */
export function tenantAccess(quotas: Quotas, name: string, tenant: string, now: number): Access {
  const service = serviceAccess(quotas, byAdministrator(name));
  const usages = new Map<string, Promise<Usage | undefined>>();

  /** Every filter that reaches the quotas passes through here. */
  function limited<Filter extends { readonly tenant?: string | undefined }>(filter?: Filter): Filter {
    if (filter?.tenant !== undefined && filter.tenant !== tenant) throw new Failure('not-found');
    return { ...(filter as Filter), tenant };
  }

  const isOwn = ({ target }: { readonly target: Subject }): boolean => target.tenant === tenant;

  /** `usage` also lists the agents that call for the same user id with no tenant, which are not this tenant's. */
  async function readUsage(user: string): Promise<Usage | undefined> {
    const [usage, rows] = await Promise.all([
      service.usage({ user, tenant }),
      service.report({ by: 'grant', user, tenant, from: now - MEMBERSHIP_MS }),
    ]);
    if (!usage || rows.length === 0) return undefined;
    const agents = new Set(rows.map(({ agent }) => agent));
    return {
      ...enforcedPart({ ...usage, grants: usage.grants.filter(({ agent }) => agents.has(agent)) }),
      override: usage.override && masked(usage.override),
      topUps: usage.topUps?.map(masked),
      block: usage.block && masked(usage.block),
    };
  }

  function usageOf(user: string): Promise<Usage | undefined> {
    const usage = usages.get(user) ?? readUsage(user);
    usages.set(user, usage);
    return usage;
  }

  /** Blocking or pausing again would make the administrator the author, so it needs the same right as undoing. */
  async function may({ action, target }: Intent): Promise<boolean> {
    if (!('user' in target) || target.tenant !== tenant) return false;
    if (action === 'block' || action === 'unblock') {
      const inForce = await service.adjustments({ target, tenant, limit: 1000 });
      return inForce.filter(({ kind }) => kind === 'block').every(isByAdministrator);
    }
    if (!('agent' in target)) return false;
    if (action === 'revoke') return hasCalled(target);
    const [inside, outside] = await Promise.all([usageOf(target.user), service.usage({ user: target.user })]);
    const [grant, tenantless] = [inside, outside].map((usage) =>
      usage?.grants.find(({ agent }) => agent === target.agent),
    );
    if (grant === undefined) return false;
    // A change also reaches the same grant with no tenant, and must not lift a pause that was made there.
    return grant.paused ? isPausedByAdministrator(target) : !tenantless?.paused;
  }

  async function hasCalled({ user, agent }: Grant): Promise<boolean> {
    return (await service.report({ by: 'grant', user, agent, tenant, from: now - MEMBERSHIP_MS })).length > 0;
  }

  async function isPausedByAdministrator({ user, agent }: Grant): Promise<boolean> {
    const entries = await service.auditLog({ target: { user, agent } });
    const latest = entries.find(({ action, target }) => action === 'pause' && (target.tenant ?? tenant) === tenant);
    return latest !== undefined && isByAdministrator(latest);
  }

  return {
    tenant,
    units: service.units,
    plans: [],
    shadow: false,
    report: async (options) => service.report(limited(options)),
    timeline: async (filter) => service.timeline(limited(filter)),
    loops: async (filter) => service.loops(limited(filter)),
    pools: async (query) => (await service.pools(limited(query))).filter((it) => it.scope === 'tenant' && !it.shadow),
    adjustments: async (filter) => (await service.adjustments(limited(filter))).filter(isOwn).map(masked),
    auditLog: async (filter) => (await service.auditLog(limited(filter))).filter(isOwn).map(masked),
    demand: undefined,
    usage: async (user) => usageOf(limited(user).user),
    may,
    async apply(change) {
      if (!(await may(change))) throw new Failure('forbidden');
      await service.apply(change);
    },
  };
}

/** Hides the names of the service's staff, and the ids of its payments. */
function masked<Entry extends Made>(entry: Entry): Entry {
  const isShown = entry.by === undefined || entry.by === BY_THE_USER || isByAdministrator(entry);
  return { ...entry, by: isShown ? entry.by : 'The service', ...('id' in entry && { id: '' }) };
}
