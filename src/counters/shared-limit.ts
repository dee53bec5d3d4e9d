import type { Limit, SharedScope } from '../model/limit.ts';
import { LimitSet } from '../model/limit-set.ts';
import type { Holder } from '../model/owner-state.ts';
import { type SharedLimit, scopeOfTable, sharedLimitId } from './counters.ts';

/** `holder` is the person, who may use all of the limit, or `ALL_AGENTS`, who must leave the reserve and headroom. */
export function sharedLimit(table: SharedLimit['table'], owner: string, holder: Holder, limit: Limit): SharedLimit {
  const isPerson = holder === undefined;
  // Fair shares divide a rolling service limit among tenants, so its users leave headroom only in their tenant's share.
  const needsHeadroom = !isPerson && (table !== 'service' || limit.period.kind === 'calendar');
  return {
    id: sharedLimitId(table, owner, holder, limit.key),
    table,
    owner,
    holder,
    limit,
    limits: new LimitSet([limit], () => (isPerson ? limit.size : limit.ceiling)),
    tallyKey: needsHeadroom ? tallyKeyOf(scopeOfTable(table), owner, limit) : undefined,
    takesReservations:
      table !== 'part' && limit.period.kind === 'calendar' && limit.unit !== 'requests' && !limit.shadow,
  };
}

/** The counter in a user's state for its agents' use of a limit that spans users. */
export function tallyOf({ table, owner, limit }: SharedLimit): Limit {
  const scope = scopeOfTable(table);
  const { period } = limit;
  return {
    ...limit,
    key: tallyKeyOf(scope, owner, limit),
    // Aligned, so that it lasts as long as the shared pool's own entry for the same bucket.
    period: period.kind === 'rolling' ? { ...period, aligned: true } : period,
    size: 0,
    ceiling: 0,
    shadow: false,
    tallyOf: { scope, key: limit.key },
  };
}

/** A user has one tenant and one service, but many operators. A key must have no character that JSON escapes. */
function tallyKeyOf(scope: SharedScope, owner: string, { key }: Limit): string {
  return `${key}@${scope === 'operator' ? `/${encodeURIComponent(owner)}` : scope}`;
}
