import { DAY_MS } from '../model/period.ts';
import type { Choices, Origin } from './store.ts';

/** How long a grant that the user has chosen nothing for, and its counts, are kept after its last call. */
export const RETENTION_MS = 30 * DAY_MS;

const NEW_GRANTS_A_DAY = 10;

/** So many more are listed each day, so that the user can tell them apart and give one a share. */
const SURPLUS_GRANTS_A_DAY = 10;

/**
 * What becomes of an agent that a user has not had before. This is what keeps one that mints ids from getting a fresh
 * share with each, and from growing the user's list without bound.
 */
export function placeNewcomer(
  known: readonly (Origin & Pick<Choices, 'share'>)[],
  now: number,
): 'grant' | 'surplus' | 'unlisted' {
  const recent = known.filter(({ firstSeen, share }) => firstSeen > now - DAY_MS && share === undefined);
  const surplus = recent.filter((grant) => grant.surplus).length;
  if (recent.length - surplus < NEW_GRANTS_A_DAY) return 'grant';
  return surplus < SURPLUS_GRANTS_A_DAY ? 'surplus' : 'unlisted';
}
