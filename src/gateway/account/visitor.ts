import { callerOf, signedBy } from '../../identity/caller.ts';
import type { Identify } from '../../identity/identifier.ts';
import type { Identity, IdentityRequest } from '../../identity/identity.ts';
import { isSigned } from '../../identity/signatures/index.ts';
import type { User } from '../../policy/caller.ts';
import type { Policy } from '../../policy/policy.ts';

export interface Credentials {
  readonly identify: Identify;
  readonly policy: Policy;
  /** The user of the page's own login, if the request has its cookie. */
  readonly signedIn: User | undefined;
}

/**
 * Identifies a visitor to the account page. The credentials by which calls are charged come first, so an agent gains
 * nothing from also having the login's cookie.
 */
export async function visitorOf(request: IdentityRequest, credentials: Credentials): Promise<Identity> {
  const { identify, policy, signedIn } = credentials;
  const identity = await identify(request);
  if (identity.kind !== 'none' || !signedIn) return identity;
  const person = callerOf({ kind: 'subject', account: signedIn, role: 'person' }, policy);
  return { kind: 'caller', caller: isSigned(request) ? signedBy(person, null, policy) : person };
}
