import { isSignatureError, verifySignature } from 'http-message-sig';
import type { Quotas } from '../../engine/quotas.ts';
import { formatDuration } from '../../policy/values.ts';
import { createDirectory, type Directory, type DirectoryOptions, listingOf } from './directory.ts';
import { type Claim, isSigned, readClaims, SIGNATURE_HEADERS, type SignedRequest } from './headers.ts';
import type { Key } from './key-set.ts';
import { type Rules, rulesFrom, type SignaturesInput } from './schema.ts';
import { type Failure, invalid, type SignatureVerdict, unverified } from './verdict.ts';

/** The thumbprints of RFC 9421's example keys (B.1), then of RFC 8037's (A.3). */
const TEST_KEYS = [
  'poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U',
  'oD0HwocPBSfpNy5W3bpJeyFGY_IQ_YpqxSjQ3Yd-CLA',
  'BHj8s0GPnMEQtkaULIM-PLgEhLBbuGUQ1vMxmBWZzEo',
  'kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k',
];

export interface SignatureOptions extends SignaturesInput, DirectoryOptions {
  readonly quotas: Pick<Quotas, 'policy' | 'claimNonce'>;
}

/**
 * `origin` is the scheme and authority by which the service is known, never one that the request chose.
 * It spends the request's nonces, so call it once for each request.
 */
export type SignatureVerifier = (request: SignedRequest, origin: string) => Promise<SignatureVerdict>;

/** Checks Web Bot Auth signatures against the keys of the operators that the policy lists. */
export function createSignatureVerifier(options: SignatureOptions): SignatureVerifier {
  const { quotas, fetch, now = Date.now, onError, ...written } = options;
  const rules = rulesFrom(written);
  const directories = new Map<string, Directory>();

  function keyAt(url: string, keyId: string): Promise<Key | Failure> {
    const directory = directories.get(url) ?? createDirectory(url, { fetch, now, onError });
    directories.set(url, directory);
    return directory(keyId);
  }

  async function check(claim: Claim, request: SignedRequest, origin: string): Promise<SignatureVerdict> {
    const broken = brokenRule(claim, rules, now());
    if (broken) return invalid(broken);
    const listing = listingOf(quotas.policy, claim.agent);
    if (!listing) return unverified('The Signature-Agent is not that of an operator known here.');
    const key = await keyAt(listing.url, claim.keyId);
    if ('kind' in key) return key;
    if (now() + rules.skewMs < key.fromMs || now() - rules.skewMs > key.untilMs) {
      return invalid('The key has expired, or is not valid yet.');
    }
    const mismatch = await mismatchOf(claim, key, request, origin, now(), rules.skewMs);
    if (mismatch) return invalid(mismatch);
    // The second skew is for a process whose clock is behind this one's, and so accepts the signature for longer.
    const lifeMs = claim.expiresMs + 2 * rules.skewMs - now();
    if (claim.nonce !== undefined && !(await quotas.claimNonce(listing.url, claim.nonce, lifeMs))) {
      return invalid("The signature's nonce has been used, or its operator has too many in use.");
    }
    return { kind: 'verified', operator: listing.operator };
  }

  return async (request, origin) => {
    if (!isSigned(request)) return { kind: 'none' };
    // All are checked, though one would do: a nonce left unspent would let the same request in again.
    const verdicts = await Promise.all(
      readClaims(request).map((claim) => (claim.kind === 'claim' ? check(claim, request, origin) : claim)),
    );
    const first = (kind: string): SignatureVerdict | undefined => verdicts.find((verdict) => verdict.kind === kind);
    return first('verified') ?? first('invalid') ?? (verdicts[0] as Failure);
  };
}

/** What can be refused with no key, and so with no fetch. */
function brokenRule(claim: Claim, rules: Rules, nowMs: number): string | undefined {
  const { createdMs, expiresMs } = claim;
  if (expiresMs < createdMs) return 'The signature expires before it was created.';
  if (createdMs > nowMs + rules.skewMs) return 'The signature was created in the future.';
  if (expiresMs < nowMs - rules.skewMs) return 'The signature has expired.';
  if (expiresMs - createdMs > rules.maxLifetimeMs) {
    return `The signature lasts longer than ${formatDuration(rules.maxLifetimeMs)}.`;
  }
  if (rules.requireNonce && claim.nonce === undefined) return 'The signature needs a nonce.';
  if (!rules.allowTestKeys && TEST_KEYS.includes(claim.keyId)) return 'The key is a published test key.';
  return undefined;
}

async function mismatchOf(
  claim: Claim,
  key: Key,
  request: SignedRequest,
  origin: string,
  nowMs: number,
  skewMs: number,
): Promise<string | undefined> {
  const { method, target } = request;
  // Joined to the origin, any other target could change the authority.
  if (!target.startsWith('/')) return "A signed request's target must be a path.";
  const targetUri = new URL(origin).origin + target;
  try {
    const fields = [...new Set([...SIGNATURE_HEADERS, ...claim.headers])].flatMap((name) => {
      const value = request.header(name);
      return value === undefined ? [] : [{ name, value }];
    });
    await verifySignature(
      { kind: 'request', method, targetUri, requestTarget: target, fields },
      {
        label: claim.label,
        resolveVerifier: () => key.verifier,
        policy: {
          algorithms: ['ed25519', 'rsa-pss-sha512'],
          requiredComponents: [],
          requiredParameters: [],
          now: nowMs / 1000,
          clockSkew: skewMs / 1000,
        },
      },
    );
    return undefined;
  } catch (error) {
    if (isSignatureError(error) && error.code === 'UnsupportedFeature') {
      return 'The signature covers a component that is not supported here.';
    }
    return 'The signature does not match this request, host and key.';
  }
}
