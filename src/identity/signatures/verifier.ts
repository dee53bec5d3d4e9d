import { isSignatureError, verifySignature } from 'http-message-sig';
import { wallClock } from '../../common/time.ts';
import { formatDuration } from '../../policy/values.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { IdentityRequest } from '../identity.ts';
import { createDirectory, type Directory, type DirectoryOptions, listingOf } from './directory.ts';
import { isSigned, type ParsedSignature, parseSignatures, SIGNATURE_HEADERS } from './headers.ts';
import type { Key } from './key-set.ts';
import type { Rules } from './schema.ts';
import { type Failure, invalid, type SignatureVerdict, unverified } from './verdict.ts';

/** The thumbprints of RFC 9421's example keys (B.1), then of RFC 8037's (A.3). */
const TEST_KEYS = [
  'poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U',
  'oD0HwocPBSfpNy5W3bpJeyFGY_IQ_YpqxSjQ3Yd-CLA',
  'BHj8s0GPnMEQtkaULIM-PLgEhLBbuGUQ1vMxmBWZzEo',
  'kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k',
];

interface SignatureOptions extends DirectoryOptions {
  readonly rules: Rules;
  readonly quotas: Pick<Quotas, 'policy' | 'claimNonce'>;
}

/**
 * `origin` is the service's configured scheme and authority, and must never come from the request. Verifying spends the
 * request's nonces, so do it once for each request.
 */
type SignatureVerifier = (request: IdentityRequest, origin: string) => Promise<SignatureVerdict>;

/** Checks Web Bot Auth signatures against the keys of the operators that the policy lists. */
export function createSignatureVerifier(options: SignatureOptions): SignatureVerifier {
  const { quotas, fetch, now = wallClock, onError, rules } = options;
  const directories = new Map<string, Directory>();

  function keyAt(url: string, keyId: string): Promise<Key | Failure> {
    const directory = directories.get(url) ?? createDirectory(url, { fetch, now, onError });
    directories.set(url, directory);
    return directory(keyId);
  }

  async function check(
    signature: ParsedSignature,
    request: IdentityRequest,
    origin: string,
  ): Promise<SignatureVerdict> {
    const broken = brokenRule(signature, rules, now());
    if (broken) return invalid(broken);
    const listing = listingOf(quotas.policy, signature.agent);
    if (!listing) return unverified('The Signature-Agent is not that of an operator known here.');
    const key = await keyAt(listing.url, signature.keyId);
    if ('kind' in key) return key;
    if (now() + rules.skewMs < key.fromMs || now() - rules.skewMs > key.untilMs) {
      return invalid('The key has expired, or is not valid yet.');
    }
    const mismatch = await mismatchOf(signature, key, request, origin, now(), rules.skewMs);
    if (mismatch) return invalid(mismatch);
    // The skew is added twice: once for the signer's clock, and once for another process whose clock is behind, and
    // which so accepts the signature for longer.
    const lifeMs = signature.expiresMs + 2 * rules.skewMs - now();
    if (signature.nonce !== undefined && !(await quotas.claimNonce(listing.url, signature.nonce, lifeMs))) {
      return invalid("The signature's nonce has been used, or its operator has too many in use.");
    }
    return { kind: 'verified', operator: listing.operator };
  }

  return async (request, origin) => {
    if (!isSigned(request)) return { kind: 'none' };
    // Every signature is checked, though one is enough: a nonce left unspent would let the same request in again.
    const verdicts = await Promise.all(
      parseSignatures(request).map((signature) =>
        signature.kind === 'parsed' ? check(signature, request, origin) : signature,
      ),
    );
    const first = (kind: string): SignatureVerdict | undefined => verdicts.find((verdict) => verdict.kind === kind);
    return first('verified') ?? first('invalid') ?? (verdicts[0] as Failure);
  };
}

/** Why a signature is invalid, as far as that can be told without fetching its key. */
function brokenRule(signature: ParsedSignature, rules: Rules, nowMs: number): string | undefined {
  const { createdMs, expiresMs } = signature;
  if (expiresMs < createdMs) return 'The signature expires before it was created.';
  if (createdMs > nowMs + rules.skewMs) return 'The signature was created in the future.';
  if (expiresMs < nowMs - rules.skewMs) return 'The signature has expired.';
  if (expiresMs - createdMs > rules.maxLifetimeMs) {
    return `The signature lasts longer than ${formatDuration(rules.maxLifetimeMs)}.`;
  }
  if (rules.requireNonce && signature.nonce === undefined) return 'The signature needs a nonce.';
  if (!rules.allowTestKeys && TEST_KEYS.includes(signature.keyId)) return 'The key is a published test key.';
  return undefined;
}

async function mismatchOf(
  signature: ParsedSignature,
  key: Key,
  request: IdentityRequest,
  origin: string,
  nowMs: number,
  skewMs: number,
): Promise<string | undefined> {
  const { method, target } = request;
  // Joined to the origin, any other target could change the authority.
  if (!target.startsWith('/')) return "A signed request's target must be a path.";
  const targetUri = new URL(origin).origin + target;
  try {
    const fields = [...new Set([...SIGNATURE_HEADERS, ...signature.headers])].flatMap((name) => {
      const value = request.header(name);
      return value === undefined ? [] : [{ name, value }];
    });
    await verifySignature(
      { kind: 'request', method, targetUri, requestTarget: target, fields },
      {
        label: signature.label,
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
