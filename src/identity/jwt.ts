import { errors, type JWTPayload, type JWTVerifyOptions, jwtVerify } from 'jose';
import { LRUCache } from 'lru-cache';
import type { Unverified } from './identity.ts';
import { type IssuerOptions, IssuerUnreachable, issuerKeys } from './keys.ts';
import type { Auth } from './schema.ts';

const ALGORITHMS = 'RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519'.split(' ');
/** An issuer's clock may be this far ahead. It excuses `nbf` only, never `exp`. */
const SKEW_SECONDS = 30;
/** A token is verified again this often, so that withdrawing a key ends its tokens. */
const RECHECK_MS = 5 * 60_000;
const MAX_CACHED_CHARACTERS = 32_000_000;
const MAX_TOKEN_LENGTH = 16_384;

interface Verified {
  readonly kind: 'verified';
  readonly claims: JWTPayload;
  readonly recheckAtMs: number;
}

export type Verification = Verified | Unverified;

const EXPIRED: Unverified = { kind: 'invalid', detail: 'The access token has expired.' };
const NOT_SIGNED: Unverified = { kind: 'invalid', detail: 'The access token is not a JWT signed by the issuer.' };

/** Checks JWT access tokens, and remembers the good ones. The function it returns never rejects. */
export function createJwtVerifier(auth: Auth, options: IssuerOptions = {}): (token: string) => Promise<Verification> {
  const { now = Date.now } = options;
  const keys = issuerKeys(auth, options);
  const cache = new LRUCache<string, Verified>({
    maxSize: MAX_CACHED_CHARACTERS,
    sizeCalculation: (_, token) => token.length,
  });

  async function claimsOf(token: string): Promise<JWTPayload> {
    const checks: JWTVerifyOptions = {
      issuer: auth.issuer,
      audience: auth.audience,
      algorithms: ALGORITHMS,
      requiredClaims: ['exp'],
      clockTolerance: SKEW_SECONDS,
      currentDate: new Date(now()),
    };
    try {
      return (await jwtVerify(token, keys, checks)).payload;
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      // A token with no key id may be signed by any of the issuer's keys.
      for await (const key of error) {
        const result = await jwtVerify(token, key, checks).catch(() => undefined);
        if (result) return result.payload;
      }
      throw error;
    }
  }

  return async (token) => {
    if (token.length > MAX_TOKEN_LENGTH) return { kind: 'invalid', detail: 'The access token is too long.' };
    const known = cache.get(token);
    if (known && now() < known.recheckAtMs) return known;
    try {
      const claims = await claimsOf(token);
      const expiresAtMs = (claims.exp ?? 0) * 1000;
      if (now() >= expiresAtMs) return EXPIRED;
      const verified: Verified = { kind: 'verified', claims, recheckAtMs: Math.min(expiresAtMs, now() + RECHECK_MS) };
      cache.set(token, verified);
      return verified;
    } catch (error) {
      return explain(error);
    }
  };
}

function explain(error: unknown): Unverified {
  if (error instanceof IssuerUnreachable) return { kind: 'unreachable' };
  if (error instanceof errors.JWTExpired) return EXPIRED;
  if (!(error instanceof errors.JWTClaimValidationFailed)) return NOT_SIGNED;
  const fault = error.reason === 'missing' ? 'is missing' : 'is not accepted here';
  return { kind: 'invalid', detail: `The access token's ${error.claim} claim ${fault}.` };
}
