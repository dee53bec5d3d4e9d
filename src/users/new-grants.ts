import type { BasisPoints } from '../model/limit.ts';
import { DAY_MS } from '../model/period.ts';
import type { Choices, Origin, Revocation } from '../settings/store.ts';

export type KnownGrant = Origin & Pick<Choices, 'share'>;

/** How long a grant that the user never changed is kept after its last call. */
export const RETENTION_MS = 30 * DAY_MS;

/** The most agents that join a user's list in a day without the user's approval. */
export const NEW_AGENTS_PER_DAY = 100;

/** So many of those get an allowance of their own. */
const OWN_ALLOWANCES_PER_DAY = 10;

export type NewGrantKind = 'grant' | 'surplus' | 'refused';

/**
 * Classifies an agent that is new to a user. In any 24 hours the first ten get a `grant` with its own allowance. The
 * next ninety are `surplus`, and share one allowance. The rest are `refused`, and are not stored. So making up ids
 * neither earns fresh shares nor grows the user's list without bound, and every agent that spends is on that list.
 * Grants whose share the user has set do not count.
 */
export function classifyNewGrant(known: readonly KnownGrant[], now: number): NewGrantKind {
  const recent = known.filter((grant) => countsAsNew(grant, now));
  const surplus = recent.filter((grant) => grant.surplus).length;
  if (recent.length - surplus < OWN_ALLOWANCES_PER_DAY) return 'grant';
  return recent.length < NEW_AGENTS_PER_DAY ? 'surplus' : 'refused';
}

/**
 * Whether revoking a grant puts it back to the default share: only if it has more. So its agent, should it call again, has
 * no more than before, nor more than a new agent, and waits for approval if new agents do.
 */
export function losesShare(
  grant: KnownGrant,
  defaultShare: BasisPoints | undefined,
  { planShare }: Revocation,
): boolean {
  return (grant.share ?? grant.initialShare ?? planShare) > (defaultShare ?? planShare);
}

export function countsAsNew({ firstSeen, share }: KnownGrant, now: number): boolean {
  return firstSeen > now - DAY_MS && share === undefined;
}
