import { parseCookie } from 'cookie';
import { type Awaitable, andThen, type Finding, type IdentityRequest, invalid, NOBODY } from './identity.ts';
import type { Auth } from './schema.ts';
import { createSessions } from './session.ts';
import { bearerTokens, cookieTokens, FOREIGN, type TokenOptions } from './tokens.ts';

const UNKNOWN_SCHEME = invalid('The Authorization header must hold a bearer token.');
const BEARER = /^bearer\s/i;
/** Browsers send these by themselves, for a proxy in front that asks for a password. */
const BROWSER_SCHEME = /^(?:basic|digest|negotiate) /i;

/**
 * Finds whom a request's credentials stand for: its token, else its API key, else its cookies.
 * A token or key decides even when it is bad, so an agent gains nothing from also having the user's cookie.
 */
export function credentialReader(auth: Auth, options: TokenOptions): (request: IdentityRequest) => Awaitable<Finding> {
  const bearer = bearerTokens(auth, options);
  const cookie = auth.cookie && { name: auth.cookie.name, recall: cookieTokens(auth, auth.cookie, options) };
  const sessions = auth.session && createSessions(auth.session, options);

  function byToken(request: IdentityRequest, token: string): Awaitable<Finding> {
    const found = bearer(token, request);
    if (!sessions || !auth.session?.headers.includes('authorization')) return found;
    return andThen(found, (finding) => (finding === FOREIGN ? (sessions.byKey(request) ?? finding) : finding));
  }

  function byCookie(request: IdentityRequest): Awaitable<Finding> {
    const token = cookie && parseCookie(request.header('cookie') ?? '')[cookie.name];
    if (!token) return sessions?.byCookie(request) ?? NOBODY;
    return andThen(cookie.recall(token), (finding) =>
      finding.kind === 'invalid' ? (sessions?.byCookie(request) ?? { ...finding, kind: 'none' }) : finding,
    );
  }

  return (request) => {
    const authorization = request.header('authorization') ?? '';
    if (BEARER.test(authorization)) return byToken(request, authorization.slice('bearer'.length).trim());
    const keyed = sessions?.byKey(request);
    if (keyed) return keyed;
    return authorization === '' || BROWSER_SCHEME.test(authorization) ? byCookie(request) : UNKNOWN_SCHEME;
  };
}
