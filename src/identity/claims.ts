import type { Policy } from '../policy/policy.ts';
import { ID_RULE, isId } from '../policy/values.ts';
import type { Identity } from './identity.ts';

/** The agent of a token that names no client. All such tokens of one user share a grant. */
export const UNKNOWN_AGENT = '(unknown)';

/** Who is calling, by the claims of a token that has been verified. */
export function identityOf(
  claims: Readonly<Record<string, unknown>>,
  firstParty: readonly string[],
  clients: Policy['clients'],
): Identity {
  const { sub: user, act } = claims;
  const client = claims.client_id ?? claims.azp;
  // Only the outermost actor is acting now; those nested in it are history (RFC 8693, 4.1).
  const agent = (act as { sub?: unknown } | null | undefined)?.sub ?? client ?? UNKNOWN_AGENT;
  if (!isId(user)) return invalid('sub');
  if (client !== undefined && !isId(client)) return invalid('client_id or azp');
  if (!isId(agent)) return invalid('act.sub');
  if (client === undefined) return { kind: 'caller', caller: { user, agent } };
  if (act === undefined && firstParty.includes(client)) return { kind: 'caller', caller: { user, person: true } };
  return { kind: 'caller', caller: { user, agent, operator: clients.get(client)?.name } };
}

function invalid(claim: string): Identity {
  return { kind: 'invalid', detail: `The access token's ${claim} claim ${ID_RULE}.` };
}
