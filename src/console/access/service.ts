import { getOrInsert } from '../../common/get-or-insert.ts';
import { isSentAgain } from '../../pages/key-forms.ts';
import { userKey } from '../../policy/caller.ts';
import { internalsOf } from '../../quotas/internals.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { Usage } from '../../quotas/usage.ts';
import type { StaffChange } from '../changes.ts';
import { Failure } from '../failure.ts';
import type { Access } from './access.ts';

/** The service's own staff may see and do everything. `by` goes in the audit log. */
export function serviceAccess(quotas: Quotas, by: string): Access {
  // Several panels show one user's usage, and must agree.
  const usages = new Map<string, Promise<Usage>>();

  function write(change: Exclude<StaffChange, { action: 'topUp' | 'createKey' }>): Promise<unknown> {
    switch (change.action) {
      case 'override':
        return quotas.override(change.target, change.terms, { by });
      case 'clearOverride':
        return quotas.clearOverride(change.target, { by });
      case 'cancelTopUp':
        return quotas.cancelTopUp(change.id, { by });
      case 'deleteKey':
        return quotas.deleteKey(change.id, { by });
      case 'block':
      case 'unblock':
        return quotas[change.action](change.target, { by });
      default:
        return quotas[change.action](change.target, { by });
    }
  }

  return {
    tenant: undefined,
    units: [...quotas.policy.units],
    plans: [...quotas.policy.plans.keys()],
    shadow: quotas.policy.shadow,
    report: (options) => quotas.report(options),
    timeline: (filter) => quotas.timeline(filter),
    loops: (filter) => quotas.loops(filter),
    pools: (query) => quotas.pools(query),
    adjustments: (filter) => quotas.adjustments(filter),
    auditLog: (filter) => quotas.auditLog(filter),
    keys: (user) => quotas.keys(user),
    demand: (query) => quotas.demand(query),
    usage: (user) => getOrInsert(usages, userKey(user), () => quotas.usage(user)),
    blockOf: (subject) => internalsOf(quotas).blockOf(subject),
    may: async () => true,
    async apply(change) {
      if (change.action === 'topUp') {
        const { target, amounts, id, until } = change;
        return { refusing: (await quotas.topUp(target, amounts, { id, until, by })).stillRefusing };
      }
      if (change.action === 'createKey') {
        const { target, agent, share, until, keyCount } = change;
        if (isSentAgain(keyCount, agent, await quotas.keys(target))) throw new Failure('key-made');
        return { newKey: await quotas.createKey({ ...target, agent }, { share, until, by }) };
      }
      await write(change);
      return {};
    },
  };
}
