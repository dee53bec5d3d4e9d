import { createHash } from 'node:crypto';
import { calculateJwkThumbprint, EmbeddedJWK, jwtVerify } from 'jose';
import { userKey } from '../policy/caller.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { IdentityRequest, Subject, Unverified } from './identity.ts';
import { ALGORITHMS } from './jwt.ts';

/** How far a proof's `iat` may be from our clock, either way. Clients make proofs, and their clocks are often off. */
const WINDOW_SECONDS = 60;
/** A proof is good for two windows. The third covers another process whose clock is behind. */
const REMEMBER_MS = 3 * WINDOW_SECONDS * 1000;

export const NEEDS_PROOF = refusal('The token is bound to a key; send it with the DPoP scheme and a proof.');
const NOT_BOUND = refusal('The token is not bound to a key; send it with the Bearer scheme.');

export interface ProofOptions {
  readonly quotas: Pick<Quotas, 'claimNonce'>;
  /** The origin at which callers reach this service. Without one, the request's own host is used. */
  readonly origin: string | undefined;
  readonly now: () => number;
}

/**
 * Checks that a request proves possession of the key to which its token is bound (RFC 9449, 4.3), and spends the proof.
 * `subject` is whom the token stands for.
 */
export async function checkProof(
  request: IdentityRequest,
  token: string,
  subject: Subject,
  { quotas, origin, now }: ProofOptions,
): Promise<Subject | Unverified> {
  if (subject.keyThumbprint === undefined) return NOT_BOUND;
  const proof = await jwtVerify(request.header('dpop') ?? '', EmbeddedJWK, {
    typ: 'dpop+jwt',
    algorithms: ALGORITHMS,
    currentDate: new Date(now()),
  }).catch(() => undefined);
  if (!proof?.protectedHeader.jwk) return badProof('must be one signed JWT of type dpop+jwt, in the DPoP header');

  const { htm, htu, ath, iat, jti } = proof.payload;
  if ((await calculateJwkThumbprint(proof.protectedHeader.jwk)) !== subject.keyThumbprint) {
    return refusal('The token is bound to another key than the one that signed the DPoP proof.');
  }
  if (ath !== sha256(token)) return badProof("must have the token's hash in ath");
  if (htm !== request.method) return badProof("must have the request's method in htm");
  if (!isUrlOf(request, origin, htu)) return badProof("must have the request's public URL in htu");
  if (iat === undefined || Math.abs(now() / 1000 - iat) > WINDOW_SECONDS) {
    return badProof(`must have an iat within ${WINDOW_SECONDS} seconds of the present`);
  }
  // The store caps each signer's nonces. Users are spread over 64 signers, so that one flood cannot fill them all.
  const signer = `dpop:${sha256(userKey(subject.account))[0]}`;
  const isNew = typeof jti === 'string' && (await quotas.claimNonce(signer, subject.keyThumbprint + jti, REMEMBER_MS));
  return isNew ? subject : badProof('must have a jti that has not been used');
}

/** Queries and fragments are left out of the comparison. */
function isUrlOf(request: IdentityRequest, origin: string | undefined, htu: unknown): boolean {
  const named = typeof htu === 'string' ? URL.parse(htu) : null;
  if (named === null) return false;
  const host = request.header('x-forwarded-host')?.split(',')[0] ?? request.header('host') ?? named.host;
  const actual = URL.parse((origin ?? `${named.protocol}//${host}`) + request.target);
  return actual?.origin === named.origin && actual.pathname === named.pathname;
}

function sha256(text: string): string {
  return createHash('sha256').update(text).digest('base64url');
}

function badProof(rule: string): Unverified {
  return refusal(`The DPoP proof ${rule}.`, 'invalid_dpop_proof');
}

function refusal(detail: string, dpopError: 'invalid_token' | 'invalid_dpop_proof' = 'invalid_token'): Unverified {
  return { kind: 'invalid', detail, dpopError };
}
