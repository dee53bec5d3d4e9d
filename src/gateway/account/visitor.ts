import { callerOf, signedBy } from '../../identity/caller.ts';
import type { IdentityRequest } from '../../identity/identity.ts';
import { isSigned } from '../../identity/signatures/index.ts';
import type { Caller, User } from '../../policy/caller.ts';
import type { Policy } from '../../policy/policy.ts';

/** Who is behind a request whose only credential is `account`'s session: the person, unless an agent has signed it. */
export function signedInVisitor(account: User, request: IdentityRequest, policy: Policy): Caller {
  const person = callerOf({ kind: 'subject', account, role: 'person' }, policy);
  return isSigned(request) ? signedBy(person, null, policy) : person;
}
