import type { Policy } from '../policy/policy.ts';
import { identityOf } from './claims.ts';
import type { Identity } from './identity.ts';
import { createJwtVerifier } from './jwt.ts';
import type { IssuerOptions } from './keys.ts';
import type { Auth } from './schema.ts';

export interface BearerOptions extends IssuerOptions {
  readonly auth: Auth;
  readonly policy: Pick<Policy, 'clients'>;
}

/** Identifies a request by the JWT access token in its `Authorization` header. */
export function bearerIdentifier(
  options: BearerOptions,
): (request: { header(name: string): string | undefined }) => Promise<Identity> {
  const { auth, policy } = options;
  const verify = createJwtVerifier(auth, options);
  return async (request) => {
    const authorization = request.header('authorization') ?? '';
    if (!/^bearer\s/i.test(authorization)) return { kind: 'none' };
    const result = await verify(authorization.slice('bearer'.length).trim());
    return result.kind === 'verified' ? identityOf(result.claims, auth.firstParty, policy.clients) : result;
  };
}
