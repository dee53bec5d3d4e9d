import type { StoredGrant } from '../settings/store.ts';

/** The one holder that all of a user's surplus grants count as. */
export const SURPLUS = '*';

/** The name under which counters know a grant. An id that starts like `SURPLUS` is escaped, so none can be it. */
export function holderOf({ agent, surplus }: Pick<StoredGrant, 'agent' | 'surplus'>): string {
  if (surplus) return SURPLUS;
  return agent[0] === SURPLUS ? SURPLUS + agent : agent;
}

export function agentOf(holder: string): string {
  return holder[0] === SURPLUS ? holder.slice(1) : holder;
}
