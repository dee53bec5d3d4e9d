import { LRUCache } from 'lru-cache';
import * as oidc from 'openid-client';
import type { Claims } from '../../identity/identity.ts';
import type { LoginConfig } from './config.ts';

const TIMEOUT_SECONDS = 5;
const REDISCOVER_MS = 10 * 60_000;
/** The least time between failed discoveries, so that visitors cannot flood an issuer that is in trouble. */
const COOLDOWN_MS = 1000;

/** The secrets of one sign-in, which tie the issuer's response to the browser that began it. */
export type Attempt = { readonly state: string; readonly nonce: string; readonly verifier: string };

/** Both methods reject if the issuer cannot be reached, or its response is not right. */
interface OidcClient {
  /** With `afresh`, the issuer must ask who is there, even if it still has a session of its own. */
  begin(afresh: boolean): Promise<{ url: URL; attempt: Attempt }>;
  /** The ID token's claims, given the query with which the issuer sent the browser back. */
  finish(query: string, attempt: Attempt): Promise<Claims>;
}

/** The authorization code flow with PKCE. The issuer is first contacted when somebody signs in. */
export function oidcClient(issuer: string, login: LoginConfig & { scope: string }, redirectUri: string): OidcClient {
  const discoveries = new LRUCache<string, Promise<oidc.Configuration>>({ max: 1, ttl: REDISCOVER_MS });

  function discover(): Promise<oidc.Configuration> {
    const known = discoveries.get(issuer);
    if (known) return known;
    const execute = issuer.startsWith('http:') ? [oidc.allowInsecureRequests] : [];
    const options = { execute, timeout: TIMEOUT_SECONDS };
    const found = oidc.discovery(new URL(issuer), login.clientId, {}, authentication(login.clientSecret), options);
    discoveries.set(issuer, found);
    found.catch(() => setTimeout(() => discoveries.delete(issuer), COOLDOWN_MS).unref());
    return found;
  }

  return {
    async begin(afresh) {
      const attempt = { state: oidc.randomState(), nonce: oidc.randomNonce(), verifier: oidc.randomPKCECodeVerifier() };
      const url = oidc.buildAuthorizationUrl(await discover(), {
        redirect_uri: redirectUri,
        scope: login.scope,
        state: attempt.state,
        nonce: attempt.nonce,
        code_challenge: await oidc.calculatePKCECodeChallenge(attempt.verifier),
        code_challenge_method: 'S256',
        ...(afresh && { prompt: 'login' }),
      });
      return { url, attempt };
    },
    async finish(query, { state, nonce, verifier }) {
      const checks = { expectedState: state, expectedNonce: nonce, pkceCodeVerifier: verifier };
      const tokens = await oidc.authorizationCodeGrant(await discover(), new URL(redirectUri + query), checks);
      return tokens.claims() ?? {};
    },
  };
}

/** HTTP Basic, which is the default of OpenID Connect, unless the issuer lists methods and leaves it out. */
function authentication(secret: string | undefined): oidc.ClientAuth {
  if (secret === undefined) return oidc.None();
  return (server, ...rest) => {
    const basic = server.token_endpoint_auth_methods_supported?.includes('client_secret_basic') ?? true;
    (basic ? oidc.ClientSecretBasic : oidc.ClientSecretPost)(secret)(server, ...rest);
  };
}
