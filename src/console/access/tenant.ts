import { getOrInsert } from '../../common/get-or-insert.ts';
import { DAY_MS } from '../../model/period.ts';
import { BY_THE_USER, byAdministrator, isByAdministrator } from '../../pages/authors.ts';
import { enforcedPart } from '../../pages/enforced.ts';
import type { AuditEntry, Made } from '../../policy/adjustment.ts';
import { type AgentKey, isKeyId } from '../../policy/agent-key.ts';
import type { User } from '../../policy/caller.ts';
import type { Subject } from '../../policy/target.ts';
import type { AuditFilter } from '../../quotas/adjustments/controls.ts';
import { internalsOf } from '../../quotas/internals.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { GrantUsage, Usage } from '../../quotas/usage.ts';
import type { Intent, StaffChange } from '../changes.ts';
import { Failure } from '../failure.ts';
import type { Access } from './access.ts';
import { serviceAccess } from './service.ts';

/** A user or an agent belongs to a tenant if it has called there within this time. */
const MEMBERSHIP_MS = 365 * DAY_MS;
const AUDIT_PAGE = 100;

/**
 * A tenant's own administrator sees that tenant alone, and can only take away: block its users, pause and revoke their
 * agents, delete its keys, and undo a block or a pause that one of its administrators made. They cannot make a key,
 * with which they could act as the user. Every method is written out here, so that one which is added to `Access` must
 * be thought about before this compiles.
 */
export function tenantAccess(quotas: Quotas, name: string, tenant: string, now: number): Access {
  const by = byAdministrator(name);
  const service = serviceAccess(quotas, by);
  const { administrator } = internalsOf(quotas);

  /** Every filter that reaches the quotas passes through here. */
  function limited<Filter extends { readonly tenant?: string | undefined }>(filter?: Filter): Filter {
    if (filter?.tenant !== undefined && filter.tenant !== tenant) throw new Failure('not-found');
    return { ...(filter as Filter), tenant };
  }

  const isOwn = ({ target }: { readonly target: Subject }): boolean => target.tenant === tenant;

  /** The agents that a user has called with in this tenant. The person's own calls have no `agent`. */
  const agentsOf = oncePerUser(async (user) => {
    const rows = await service.report({ by: 'grant', user, tenant, from: now - MEMBERSHIP_MS });
    return new Set(rows.map(({ agent }) => agent));
  });

  /** An account also inherits the agents that call for the same user id with no tenant, which are not this tenant's. */
  const usageOf = oncePerUser(async (user): Promise<Usage | undefined> => {
    const [usage, agents] = await Promise.all([quotas.usage({ user, tenant }), agentsOf(user)]);
    if (agents.size === 0) return undefined;
    return {
      ...enforcedPart({
        ...usage,
        grants: usage.grants.filter(({ agent }) => agents.has(agent)).map(withoutOthersSizes),
      }),
      override: usage.override && masked(usage.override),
      topUps: usage.topUps?.map(masked),
      block: usage.block && masked(usage.block),
    };
  });

  /** An account also lists the user's keys that have no tenant. */
  const keysOf = oncePerUser(async (user): Promise<AgentKey[]> => {
    return (await service.keys({ user, tenant })).filter((key) => key.tenant === tenant);
  });

  /** Leaves out changes to agents that call with no tenant, which a user can make from this tenant's account page. */
  async function auditLog(filter?: AuditFilter): Promise<AuditEntry[]> {
    const { limit = AUDIT_PAGE, ...rest } = limited(filter);
    const entries = await service.auditLog({ ...rest, limit: AUDIT_PAGE });
    const shown: AuditEntry[] = [];
    for (const entry of entries.filter(isOwn)) {
      const { user, agent } = entry.target;
      if (user === undefined || agent === undefined || (await agentsOf(user)).has(agent)) shown.push(masked(entry));
      if (shown.length === limit) return shown;
    }
    if (entries.length < AUDIT_PAGE) return shown;
    return [...shown, ...(await auditLog({ ...rest, before: entries.at(-1)?.number, limit: limit - shown.length }))];
  }

  /** Blocking or pausing again would make the administrator the author, so it needs the same right as undoing. */
  async function may(intent: Intent): Promise<boolean> {
    const { action, target } = intent;
    if (action === 'createKey' || !('user' in target) || target.tenant !== tenant) return false;
    if (action === 'deleteKey') return (await keysOf(target.user)).some(({ id }) => id === intent.id);
    if (action === 'block' || action === 'unblock') {
      const inForce = await service.adjustments({ target, tenant });
      return inForce.filter(({ kind }) => kind === 'block').every(isByAdministrator);
    }
    if (!('agent' in target) || !(await agentsOf(target.user)).has(target.agent)) return false;
    return action === 'revoke' || !(await administrator.isPausedByOthers(target));
  }

  /** False if somebody else has blocked or paused since `may` looked. */
  async function write(change: StaffChange): Promise<boolean> {
    const { action, target } = change;
    if (action === 'deleteKey') return service.apply(change).then(() => true);
    if (action === 'pause' || action === 'resume') return administrator.setPaused(target, action === 'pause', by);
    if (action === 'revoke') return administrator.revoke(target, by).then(() => true);
    return administrator.setBlocked(target as User, action === 'block', by, isByAdministrator);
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
    auditLog,
    keys: async (user) => keysOf(limited(user).user),
    demand: undefined,
    usage: async (user) => usageOf(limited(user).user),
    blockOf(subject) {
      const block = isOwn({ target: subject }) ? service.blockOf(subject) : undefined;
      return block && masked(block);
    },
    may,
    async apply(change) {
      if (!(await may(change)) || !(await write(change))) throw new Failure('forbidden');
      return {};
    },
  };
}

function oncePerUser<Result>(read: (user: string) => Promise<Result>): (user: string) => Promise<Result> {
  const results = new Map<string, Promise<Result>>();
  return (user) => getOrInsert(results, user, () => read(user));
}

/**
 * The size of an operator's or the service's pool is not a tenant's business. It becomes NaN, which views leave out.
 */
function withoutOthersSizes(grant: GrantUsage): GrantUsage {
  const { refusal } = grant;
  if (refusal?.scope !== 'operator' && refusal?.scope !== 'service') return grant;
  return { ...grant, refusal: { ...refusal, limit: { ...refusal.limit, size: Number.NaN } } };
}

/** Hides the names of the service's staff, and the ids of its payments. */
function masked<Entry extends Made>(entry: Entry): Entry {
  const isShown = entry.by === undefined || entry.by === BY_THE_USER || isByAdministrator(entry);
  return { ...entry, by: isShown ? entry.by : 'The service', ...('id' in entry && !isKeyId(entry.id) && { id: '' }) };
}
