// Reads a token's chain of delegation. In `act`, the outermost actor is calling now, and the deepest acted first.

import { MAX_ACTORS } from '../policy/caller.ts';
import { BadClaims, claimAt, qualified } from './claims.ts';
import type { Claims } from './identity.ts';
import type { Issuer } from './issuer.ts';

interface Actor {
  /** With its issuer's prefix. */
  readonly id: string;
  readonly isFirstParty?: boolean;
  /** Whether the issuer marks it as an AI agent. */
  readonly isAi?: boolean;
}

/** The actors that `act` names, the earliest first. A level with no `sub` names none. */
export function actorsIn(claims: Claims, issuer: Issuer): Actor[] {
  const actors: Actor[] = [];
  for (let act = claimAt(claims, 'act'), depth = 1; act !== undefined; act = claimAt(act, 'act'), depth++) {
    if (depth > MAX_ACTORS) throw new BadClaims('act', `nests more than the limit of ${MAX_ACTORS} actors`);
    const sub = claimAt(act, 'sub');
    if (sub === undefined) continue;
    actors.unshift({
      id: qualified(issuer, sub, `${'act.'.repeat(depth)}sub`),
      isFirstParty: issuer.firstParty.includes(sub as string),
      // Issuers write a list either as an array or with spaces.
      isAi: String(claimAt(act, 'sub_profile')).split(/[ ,]/).includes('ai_agent'),
    });
  }
  return actors;
}

/**
 * The actor whose grant pays: the earliest that is not first-party, preferring one that is marked as an AI agent. If
 * all are first-party, the earliest marked actor pays, or else the calling one. The chain must not be empty.
 */
export function payerOf(chain: readonly Actor[]): Actor {
  const others = chain.filter(({ isFirstParty }) => !isFirstParty);
  const marked = (others.length > 0 ? others : chain).find(({ isAi }) => isAi);
  return marked ?? others[0] ?? (chain.at(-1) as Actor);
}
