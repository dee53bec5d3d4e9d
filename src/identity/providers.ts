import type { Claims } from './identity.ts';

/** How one identity provider's tokens say who is calling. */
export interface Provider {
  readonly user: string;
  /** Where its ID tokens have the same id, if that is elsewhere. */
  readonly idTokenUser?: string;
  /** The scopes without which an ID token lacks that id. */
  readonly loginScope?: string;
  /** The first of these that a token has names its client. */
  readonly client: readonly string[];
  readonly tenant?: string;
  /** Whether its access tokens may have no `aud`. */
  readonly omitsAudience?: true;
  /** Whether a token has no user, beyond the usual sign that its `sub` is its client. */
  readonly isMachine?: (claims: Claims) => boolean;
  /** Tells its access tokens from its other tokens, where it has a sure way. */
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
