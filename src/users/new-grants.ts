import { DAY_MS } from '../model/period.ts';
import { type GrantRow, type UserRows, withLastCall } from '../settings/rows.ts';
import { type GrantState, rowsByAgent, stateOf } from './choices.ts';

type KnownGrant = Pick<GrantState, 'firstSeen' | 'surplus' | 'share'>;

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

export function countsAsNew({ firstSeen, share }: KnownGrant, now: number): boolean {
  return firstSeen > now - DAY_MS && share === undefined;
}

/**
 * The rows to store for one user's new grants, in the same order. Each is classified again, since other processes may
 * have stored new grants too. An agent past the day's limit is stored as surplus: it has been admitted, so the user must
 * be able to see and pause it. A grant that needs no correction is given back as the same object.
 */
export function admitGrants(grants: readonly GrantRow[], stored: UserRows, now: number): GrantRow[] {
  const rows = [...stored.grants];
  return grants.map((grant) => {
    const byAgent = rowsByAgent(grant, { ...stored, grants: rows }, now);
    const own = byAgent.get(grant.agent)?.own;
    if (own !== undefined) return withLastCall(own, grant);
    const known = [...byAgent.values()].flatMap(({ listed, choices }) => (listed ? stateOf(listed, choices) : []));
    const kind = classifyNewGrant(known, now);
    const isAsAdmitted = kind === (grant.surplus ? 'surplus' : 'grant');
    const row = isAsAdmitted ? grant : { ...grant, surplus: kind !== 'grant' };
    rows.push(row);
    return row;
  });
}
