import type { Identity } from '../identity/identity.ts';
import { type Answer, problem } from './message.ts';

/** The answer to a request whose caller is not known. */
export function challenge(identity: Exclude<Identity, { kind: 'caller' }>): Answer {
  if (identity.kind === 'unreachable') {
    const detail =
      'The credentials cannot be checked at the moment: the service that verifies them is unreachable or busy. Retry in 5 seconds.';
    return problem(503, detail, { 'retry-after': '5' });
  }
  const dpopError = identity.kind === 'invalid' && identity.dpopError;
  const scheme = dpopError ? `DPoP error="${dpopError}",` : 'Bearer error="invalid_token",';
  // RFC 6750 gives no error code to a request that had no credentials.
  const [detail, header] =
    identity.kind === 'none'
      ? [identity.detail ?? 'This request needs credentials, and has none that this service accepts.', 'Bearer']
      : [identity.detail, `${scheme} error_description="${identity.detail}"`];
  return problem(401, detail, { 'www-authenticate': header });
}
