import { errors, type JWTVerifyGetKey, type JWTVerifyOptions, type JWTVerifyResult, jwtVerify } from 'jose';
import { BadClaims, checkAudience } from './claims.ts';
import type { IssuerDependencies } from './discovery.ts';
import { type Claims, invalid, UNREACHABLE, type Unverified } from './identity.ts';
import type { Issuer } from './issuer.ts';
import { IssuerUnreachable, issuerKeys, SKEW_SECONDS } from './issuer-keys.ts';
import { isIssuedBy } from './multi-tenant.ts';

export const ALGORITHMS = 'RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519'.split(' ');

export interface Jwt {
  readonly kind: 'jwt';
  readonly claims: Claims;
  /** The header's `typ`. */
  readonly type: string | undefined;
  readonly expiresAtMs: number;
}

export const EXPIRED = invalid('The access token has expired.');
export const NOT_SIGNED = invalid('The access token is not a JWT signed by the issuer.');

/** Checks a JWT's signature, issuer, audience and lifetime. The function it returns never rejects. */
export function createJwtVerifier(
  issuer: Issuer,
  dependencies: IssuerDependencies,
): (token: string) => Promise<Jwt | Unverified> {
  const keys = issuerKeys(issuer, dependencies);
  return async (token) => {
    try {
      const { payload: claims, protectedHeader } = await verify(token, keys, {
        algorithms: ALGORITHMS,
        requiredClaims: ['exp'],
        clockTolerance: SKEW_SECONDS,
        currentDate: new Date(dependencies.now()),
      });
      if (!isIssuedBy(issuer, claims)) throw new BadClaims('iss', 'is not accepted here');
      checkAudience(claims, issuer);
      const expiresAtMs = (claims.exp ?? 0) * 1000;
      return dependencies.now() < expiresAtMs
        ? { kind: 'jwt', claims, type: protectedHeader.typ, expiresAtMs }
        : EXPIRED;
    } catch (error) {
      return explain(error);
    }
  };
}

async function verify(token: string, keys: JWTVerifyGetKey, checks: JWTVerifyOptions): Promise<JWTVerifyResult> {
  try {
    return await jwtVerify(token, keys, checks);
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    // A token with no key id may be signed by any of the issuer's keys.
    for await (const key of error) {
      const result = await jwtVerify(token, key, checks).catch(() => undefined);
      if (result) return result;
    }
    throw error;
  }
}

function explain(error: unknown): Unverified {
  if (error instanceof IssuerUnreachable) return UNREACHABLE;
  if (error instanceof errors.JWTExpired) return EXPIRED;
  if (error instanceof BadClaims) return invalid(error.message);
  if (!(error instanceof errors.JWTClaimValidationFailed)) return NOT_SIGNED;
  return invalid(
    new BadClaims(error.claim, error.reason === 'missing' ? 'is missing' : 'is not accepted here').message,
  );
}
