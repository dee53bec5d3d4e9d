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
  /** Whether a token has no user, beyond the usual sign that its `sub` is its client. */
  readonly isMachine?: (claims: Claims) => boolean;
  /** Tells access tokens from the provider's other tokens, if the provider has a reliable sign. */
  readonly isAccessToken?: (claims: Claims) => boolean;
}

/** RFC 9068, and the `azp` that many issuers send in place of `client_id`. */
export const STANDARD: Provider = {
  user: 'sub',
  client: ['client_id', 'azp'],
  // An introspection answer may show by `username` alone that it has a user.
  isMachine: ({ sub, username }) => sub === undefined && username === undefined,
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
    // An introspection answer has `client_id`.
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
    // A missing `sub` is no sign here: a user's lightweight token may have none.
    isMachine: ({ preferred_username: name, azp }) => name === `service-account-${azp}`.toLowerCase(),
  },
  cognito: { ...STANDARD, omitsAudience: true, isAccessToken: (claims) => claims.token_use === 'access' },
  workos: { ...STANDARD, tenant: 'org_id' },
  clerk: { ...STANDARD, omitsAudience: true, isMachine: ({ sub }) => String(sub).startsWith('mch_') },
  'better-auth': STANDARD,
} satisfies Record<string, Provider>;

export type ProviderName = keyof typeof PROVIDERS;

export function providerOf(name: ProviderName | undefined): Provider {
  return name === undefined ? STANDARD : PROVIDERS[name];
}
