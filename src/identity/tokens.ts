import { decodeJwt } from 'jose';
import type { AddressOf } from './address.ts';
import { audiencesIn, isAccessToken } from './claims.ts';
import { type CachedCheck, type Check, type Checked, cachedCheck, uncached } from './credential-cache.ts';
import type { IssuerDependencies } from './discovery.ts';
import { type Claims, type CredentialResult, type IdentityRequest, invalid } from './identity.ts';
import { introspector } from './introspection.ts';
import { cookieIssuerOf, type Issuer, issuersOf } from './issuer.ts';
import { createJwtVerifier, type Jwt, NOT_SIGNED } from './jwt.ts';
import { limitLookups } from './lookup-limiter.ts';
import { isIssuedBy } from './multi-tenant.ts';
import type { Auth } from './schema.ts';
import { clientIn, roleIn, signedInUser, subjectOf } from './subject.ts';

/** A JWT is verified again this often, so that withdrawing a key ends its tokens. */
const RECHECK_MS = 5 * 60_000;
const NOT_FOR_ACCESS = invalid('The token is an ID token or the like; send the access token.');

export interface TokenOptions extends IssuerDependencies {
  readonly addressOf: AddressOf;
}

/** The result for a token that no issuer could have made. The token may still be one of the application's API keys. */
export const FOREIGN: CredentialResult = { ...NOT_SIGNED };

/** Finds the subject of a bearer token. Each token is shown to one issuer at most. */
export function bearerTokens(auth: Auth, options: TokenOptions): CachedCheck<IdentityRequest> {
  const issuers = issuersOf(auth);
  const signers = issuers.map((issuer) => ({
    issuer,
    check: jwtCheck(issuer, options, (jwt) => asAccessToken(jwt, issuer, options)),
  }));
  const introspections = issuers
    .flatMap((issuer) => {
      const spec = issuer.introspection;
      if (!spec) return [];
      const check = limitLookups(introspector(issuer, spec, options), {
        ...options,
        missesPerSecond: spec.missesPerSecond,
      });
      return [{ issuer, start: spec.startsWith ?? '', check }];
    })
    .sort((a, b) => b.start.length - a.start.length);

  const check: Check<IdentityRequest> = async (token, request, wasGood) => {
    const claims = unverifiedClaims(token);
    if (!claims) {
      return (
        introspections.find(({ start }) => token.startsWith(start))?.check(token, request, wasGood) ?? uncached(FOREIGN)
      );
    }
    // One tenant of a multi-tenant issuer may have an entry of its own, which comes first.
    const signer =
      signers.find(({ issuer }) => issuer.iss === claims.iss) ??
      signers.find(({ issuer }) => isIssuedBy(issuer, claims));
    if (signer) {
      const isLightweight = signer.issuer.provider.isLightweight?.(claims);
      const source = (isLightweight && introspections.find(({ issuer }) => issuer === signer.issuer)) || signer;
      return source.check(token, request, wasGood);
    }
    const mayBeKey = auth.session?.headers.includes('authorization');
    return uncached(mayBeKey ? FOREIGN : invalid("The token's iss claim is not accepted here."));
  };
  return cachedCheck(check, options);
}

/** Makes a test of whether text looks like a token of one of the issuers. It verifies nothing, and asks nobody. */
export function tokenRecogniser(auth: Auth): (text: string) => boolean {
  const issuers = issuersOf(auth);
  const starts = issuers.flatMap(({ introspection }) => introspection?.startsWith ?? []);
  return (text) => {
    const claims = unverifiedClaims(text);
    if (!claims) return starts.some((start) => text.startsWith(start));
    return issuers.some((issuer) => issuer.iss === claims.iss || isIssuedBy(issuer, claims));
  };
}

/** Finds the subject of the JWT in a cookie. An agent's access token counts as the agent there too. */
export function cookieTokens(
  auth: Auth,
  cookie: NonNullable<Auth['cookie']>,
  options: TokenOptions,
): CachedCheck<void> {
  const issuer = cookieIssuerOf(auth, cookie);
  const apiAudiences = issuersOf(auth).find(({ url }) => url === issuer.url)?.audiences ?? [];

  /** Whether the JWT was made for a browser's session: it has the cookie's own audience, and names no agent. */
  function isSession(claims: Claims): boolean {
    const named = audiencesIn(claims);
    if (claims.cnf !== undefined) return false;
    if (named.length === 0 || apiAudiences.some((audience) => named.includes(audience))) return false;
    // A token that names no client is treated as if a first-party client had asked for it.
    const client = clientIn(claims, issuer) ?? '';
    return roleIn(claims, { ...issuer, firstParty: [...issuer.firstParty, ''] }, client).role === 'person';
  }

  const read = async (jwt: Jwt): Promise<CredentialResult> =>
    isSession(jwt.claims)
      ? { kind: 'subject', account: await signedInUser(jwt.claims, issuer, options.hook), role: 'person' }
      : asAccessToken(jwt, issuer, options);
  return cachedCheck<void>(jwtCheck(issuer, options, read), options);
}

async function asAccessToken({ claims, type }: Jwt, issuer: Issuer, { hook }: TokenOptions): Promise<CredentialResult> {
  return isAccessToken(claims, type, issuer) ? subjectOf(claims, issuer, hook) : NOT_FOR_ACCESS;
}

function jwtCheck(
  issuer: Issuer,
  dependencies: IssuerDependencies,
  read: (jwt: Jwt) => Promise<CredentialResult>,
): (token: string) => Promise<Checked> {
  const verify = createJwtVerifier(issuer, dependencies);
  return async (token) => {
    const jwt = await verify(token);
    if (jwt.kind !== 'jwt') return uncached(jwt);
    return { result: await read(jwt), untilMs: Math.min(jwt.expiresAtMs, dependencies.now() + RECHECK_MS) };
  };
}

function unverifiedClaims(token: string): Claims | undefined {
  try {
    return decodeJwt(token);
  } catch {
    return undefined;
  }
}
