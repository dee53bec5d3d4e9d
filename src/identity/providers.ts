import type { Claims } from './identity.ts';

/** How one identity provider's tokens say who is calling. */
export interface Provider {
  readonly user: string;
  /** The claim that holds the user's id in ID tokens, if it differs from that in access tokens. */
  readonly idTokenUser?: string;
  /** The scopes that a sign-in must request for the ID token to have the user's id. */
  readonly loginScope?: string;
  /** Claims that may name the OAuth client. The first that a token has is used. */
  readonly client: readonly string[];
  readonly tenant?: string;
  /** Whether its access tokens may have no `aud`. */
  readonly omitsAudience?: true;
  /** Whether a token is the provider's own session token, which needs no `aud`, and no client to be the person's. */
  readonly isSession?: (claims: Claims) => boolean;
  /** Whether a JWT leaves out claims that only introspection gives. */
  readonly isLightweight?: (claims: Claims) => boolean;
  /** Whether a token has no user, beyond the usual sign that its `sub` is its client. */
  readonly isMachine?: (claims: Claims) => boolean;
  /** Tells access tokens from the provider's other tokens, if the provider has a reliable sign. */
  readonly isAccessToken?: (claims: Claims) => boolean;
}

/** RFC 9068, and the `azp` that many issuers send in place of `client_id`. */
const STANDARD: Provider = {
  user: 'sub',
  client: ['client_id', 'azp'],
  // An introspection response may show by `username` alone that it has a user, and a token by its session's id.
  isMachine: ({ sub, username, sid }) => (sub ?? username ?? sid) === undefined,
};

export const PROVIDERS = {
  auth0: {
    ...STANDARD,
    tenant: 'org_id',
    isMachine: ({ sub, gty }) => gty === 'client-credentials' || /@clients$|^agt_/.test(String(sub)),
  },
  okta: {
    user: 'uid',
    idTokenUser: 'sub',
    // An introspection response has `client_id`.
    client: ['cid', 'client_id'],
    isMachine: ({ uid }) => uid === undefined,
    isAccessToken: ({ cid }) => cid !== undefined,
  },
  entra: {
    // Its `sub` differs from one application to the next.
    user: 'oid',
    loginScope: 'openid profile',
    client: ['azp', 'appid'],
    tenant: 'tid',
    isMachine: ({ scp, idtyp }) => idtyp === 'app' || scp === undefined,
    isAccessToken: ({ azp, appid }) => (azp ?? appid) !== undefined,
  },
  keycloak: {
    user: 'sub',
    client: ['azp', 'client_id'],
    isLightweight: ({ sub, aud }) => sub === undefined || aud === undefined,
    isMachine: isServiceAccount,
  },
  cognito: { ...STANDARD, omitsAudience: true, isAccessToken: (claims) => claims.token_use === 'access' },
  // Its agents' tokens may have another `iss`. That needs an entry in `issuers`, and a hook that takes the prefix off.
  workos: {
    ...STANDARD,
    tenant: 'org_id',
    // In a third party's token, `sid` is the id of a consent.
    isSession: ({ sid, aud }) => aud === undefined && String(sid).startsWith('session_'),
  },
  clerk: {
    ...STANDARD,
    omitsAudience: true,
    isSession: ({ sid }) => String(sid).startsWith('sess_'),
    isMachine: ({ sub }) => String(sub).startsWith('mch_'),
  },
  // A client must ask for the API as `resource`, as MCP clients do, or its token has no audience.
  'better-auth': STANDARD,
} satisfies Record<string, Provider>;

/** Keycloak's signs of a client's own token. A missing `sub` is no sign: a user's lightweight token may lack it too. */
function isServiceAccount({ preferred_username, username, azp, client_id, clientHost, jti }: Claims): boolean {
  const name = preferred_username ?? username;
  if (name === `service-account-${azp ?? client_id}`.toLowerCase()) return true;
  // Only the client credentials grant sets `clientHost`. Newer versions also mark it in `jti`, as in `trrtcc:…`.
  return (name === undefined && clientHost !== undefined) || /^[a-z]{4}cc:/.test(String(jti));
}

export type ProviderName = keyof typeof PROVIDERS;

export function providerOf(name: ProviderName | undefined): Provider {
  return name === undefined ? STANDARD : PROVIDERS[name];
}
