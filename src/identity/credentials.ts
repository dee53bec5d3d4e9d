import { parseCookie } from 'cookie';
import { checkProof, NEEDS_PROOF, type ProofOptions } from './dpop.ts';
import {
  type Awaitable,
  andThen,
  type CredentialResult,
  type IdentityRequest,
  invalid,
  NOBODY,
  UNKNOWN_KEY,
} from './identity.ts';
import { issuersOf } from './issuer.ts';
import type { Auth } from './schema.ts';
import { createSessions } from './session.ts';
import { bearerTokens, cookieTokens, FOREIGN, type TokenOptions, tokenRecogniser } from './tokens.ts';

const UNKNOWN_SCHEME = invalid('The Authorization header must hold a bearer token.');
const BEARER = /^bearer\s/i;
const DPOP = /^dpop\s/i;
/** Browsers send these by themselves, for a proxy in front that asks for a password. */
const BROWSER_SCHEME = /^(?:basic|digest|negotiate) /i;

/** Where the clients of Anthropic and Gemini send what they are given as an API key. */
const SDK_KEY_HEADERS = ['x-api-key', 'x-goog-api-key'];

/** The lower-case names of all request headers that may carry a caller's credentials. */
export function credentialHeaders({ cookie, session }: Auth): Set<string> {
  const cookies = cookie || session?.cookies.length ? ['cookie'] : [];
  return new Set(['authorization', 'dpop', ...SDK_KEY_HEADERS, ...(session?.headers ?? []), ...cookies]);
}

/**
 * Finds the subject of a request's credentials: from its token, else its API key, else its cookies, else a
 * token that an SDK sent as its key. The first two decide even when they are bad, so an agent gains nothing from also
 * having the user's cookie.
 */
export function credentialReader(
  auth: Auth,
  options: TokenOptions & ProofOptions,
): (request: IdentityRequest) => Awaitable<CredentialResult> {
  const bearer = bearerTokens(auth, options);
  const cookie = auth.cookie && { name: auth.cookie.name, lookUp: cookieTokens(auth, auth.cookie, options) };
  const sessions = auth.session && createSessions(auth.session, options);
  const looksLikeToken = tokenRecogniser(auth);
  const hasOnlyKeys = auth.keys && !sessions && issuersOf(auth).length === 0;

  function byToken(request: IdentityRequest, token: string): Awaitable<CredentialResult> {
    if (hasOnlyKeys) return UNKNOWN_KEY;
    const found = andThen(bearer(token, request), unlessBound);
    if (!sessions || !auth.session?.headers.includes('authorization')) return found;
    return andThen(found, (result) => (result === FOREIGN ? (sessions.byKey(request) ?? result) : result));
  }

  async function byProvenToken(request: IdentityRequest, token: string): Promise<CredentialResult> {
    const found = await bearer(token, request);
    return found.kind === 'subject' ? checkProof(request, token, found, options) : found;
  }

  function byCookie(request: IdentityRequest): Awaitable<CredentialResult> {
    const token = cookie && parseCookie(request.header('cookie') ?? '')[cookie.name];
    if (!token) return sessions?.byCookie(request) ?? NOBODY;
    return andThen(andThen(cookie.lookUp(token), unlessBound), (result) =>
      result.kind === 'invalid' ? (sessions?.byCookie(request) ?? { ...result, kind: 'none' }) : result,
    );
  }

  /** A service may have keys of its own in these headers. They are passed over, and never shown to an issuer. */
  function bySdkKey(request: IdentityRequest): Awaitable<CredentialResult> | undefined {
    for (const name of SDK_KEY_HEADERS) {
      const token = request.header(name);
      if (token && looksLikeToken(token)) return andThen(bearer(token, request), unlessBound);
    }
    return undefined;
  }

  return (request) => {
    const authorization = request.header('authorization') ?? '';
    if (BEARER.test(authorization)) return byToken(request, authorization.slice('bearer'.length).trim());
    if (DPOP.test(authorization)) return byProvenToken(request, authorization.slice('dpop'.length).trim());
    const keyed = sessions?.byKey(request);
    if (keyed) return keyed;
    if (authorization !== '' && !BROWSER_SCHEME.test(authorization)) return UNKNOWN_SCHEME;
    return andThen(byCookie(request), (result) => (result.kind === 'none' ? (bySdkKey(request) ?? result) : result));
  };
}

/** A token that is bound to a key is no good without a proof, or stealing the token would be enough. */
function unlessBound(result: CredentialResult): CredentialResult {
  return result.kind === 'subject' && result.keyThumbprint !== undefined ? NEEDS_PROOF : result;
}
