import type { SharedLimit } from '../counters/counters.ts';
import { LimitSet } from '../model/applied-limit.ts';
import type { Limit } from '../model/limit.ts';
import type { Holder } from '../model/owner-state.ts';

/** `holder` is the person, who may use all of the limit, or `ALL_AGENTS`, who must leave the reserve. */
export function sharedLimit(table: SharedLimit['table'], owner: string, holder: Holder, limit: Limit): SharedLimit {
  const isPerson = holder === undefined;
  const id = `${table} ${isPerson ? 'people' : 'agents'} ${limit.key} ${owner}`;
  return {
    id,
    table,
    owner,
    holder,
    limit,
    limits: new LimitSet([limit], () => (isPerson ? limit.size : limit.ceiling)),
  };
}
