import { DAY_MS } from '../model/period.ts';
import type { Choices, Origin } from './store.ts';

export type KnownGrant = Origin & Pick<Choices, 'share'>;

/** How long counts of calls are kept, and how long a grant that the user never changed is kept after its last call. */
export const RETENTION_MS = 30 * DAY_MS;

const NEW_GRANTS_PER_DAY = 10;

/** This many further agents are listed each day, so that the user can tell them apart and give any of them a share. */
const SURPLUS_GRANTS_PER_DAY = 10;

/**
 * Classifies an agent that is new to a user. In any 24 hours the first ten get a `grant` with its own allowance. The
 * next ten are `surplus`, and share one allowance. The rest are `unlisted`: they share that allowance too, and are not
 * stored. So making up ids neither earns fresh shares nor grows the user's list without bound. Grants whose share the
 * user has set do not count.
 */
export function classifyNewGrant(known: readonly KnownGrant[], now: number): 'grant' | 'surplus' | 'unlisted' {
  const recent = known.filter((grant) => countsAsNew(grant, now));
  const surplus = recent.filter((grant) => grant.surplus).length;
  if (recent.length - surplus < NEW_GRANTS_PER_DAY) return 'grant';
  return surplus < SURPLUS_GRANTS_PER_DAY ? 'surplus' : 'unlisted';
}

export function countsAsNew({ firstSeen, share }: KnownGrant, now: number): boolean {
  return firstSeen > now - DAY_MS && share === undefined;
}
