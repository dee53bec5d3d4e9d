import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { exportJWK, generateKeyPair } from 'jose';
import Provider, { type ClientMetadata, type Configuration } from 'oidc-provider';
import { createMemoryAdapter } from 'oidc-provider/lib/adapters/memory_adapter.js';
import * as client from 'openid-client';
import { AUDIENCE } from './issuer.ts';

export const CLIENT_SECRET = 'a secret that all listed clients share';
/** Where `authorize` has codes sent. It reads the code from the redirect, and never makes the request. */
export const AGENT_REDIRECT = 'http://127.0.0.1/agent-callback';

export interface ProviderOptions {
  /** An id alone is a confidential client that `authorize` can use. */
  readonly clients?: readonly (string | ClientMetadata)[];
  /** The form of access tokens for a resource. Default: JWTs for all. */
  readonly format?: (resource: string) => 'jwt' | 'opaque';
  /** More claims for a user's ID tokens, among `email`, `email_verified` and `uid`. */
  readonly idClaims?: (user: string) => Record<string, unknown>;
  /** Laid over the provider's configuration, key by key. */
  readonly configuration?: Configuration;
}

const CLIENT_DEFAULTS = { grant_types: ['authorization_code', 'refresh_token'], redirect_uris: [AGENT_REDIRECT] };

const LOGIN_FORM = `<!doctype html><html lang="en"><title>Sign in</title><link rel="icon" href="data:,">
<form method="post"><label>User <input name="user"></label><button>Continue</button></form>`;

/** A real oidc-provider on loopback. Its login form takes any user's name, and consent goes without saying. */
export async function startProvider(options: ProviderOptions = {}) {
  const server = createServer((request, response) => {
    oidc.requests.push(request.url ?? '');
    if (oidc.down) response.writeHead(503).end();
    else if (request.url?.startsWith('/interaction/')) interact(oidc.provider, request, response);
    else oidc.provider.callback()(request, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  let keys = [await newKey()];
  // A provider's keys are fixed, so rotation makes a new one on the same storage.
  const adapter = createMemoryAdapter(0);
  const create = () => new Provider(url, { adapter, ...configurationOf(options, keys) });
  const insecure = { execute: [client.allowInsecureRequests] };

  const oidc = {
    url,
    provider: create(),
    /** The `auth` section that trusts this issuer. The client `web-app` is the person. */
    auth: { issuer: url, audience: AUDIENCE, firstParty: ['web-app'] },
    /** The targets asked for so far. */
    requests: [] as string[],
    /** While true, every request gets 503. */
    down: false,
    /** A listed client, for `authorize` or for openid-client's `refreshTokenGrant`, `tokenIntrospection` and so on. */
    client: (id: string) => client.discovery(new URL(url), id, {}, client.ClientSecretBasic(CLIENT_SECRET), insecure),
    /** A public client made by dynamic registration, for the same uses. */
    register(metadata: Partial<client.ClientMetadata> = {}) {
      const all = { ...CLIENT_DEFAULTS, token_endpoint_auth_method: 'none', ...metadata };
      return client.dynamicClientRegistration(new URL(url), all, client.None(), insecure);
    },
    /** Runs the code flow as `user`, and gives the client's access, refresh and ID tokens. */
    async authorize(who: string | client.Configuration, user: string, { resource = AUDIENCE } = {}) {
      const config = typeof who === 'string' ? await oidc.client(who) : who;
      const pkceCodeVerifier = client.randomPKCECodeVerifier();
      const start = client.buildAuthorizationUrl(config, {
        redirect_uri: AGENT_REDIRECT,
        scope: 'openid api',
        resource,
        code_challenge: await client.calculatePKCECodeChallenge(pkceCodeVerifier),
        code_challenge_method: 'S256',
      });
      const back = await visitor().signIn(start.href, user, AGENT_REDIRECT);
      return client.authorizationCodeGrant(config, new URL(back), { pkceCodeVerifier }, { resource });
    },
    /** Signs with a new key from now on. The old ones stay published, unless withdrawn. */
    async rotate({ withdraw = false } = {}) {
      keys = [await newKey(), ...(withdraw ? [] : keys)];
      oidc.provider = create();
    },
    async close() {
      server.closeAllConnections();
      await once(server.close(), 'close');
    },
  };
  return oidc;
}

export type OidcProvider = Awaited<ReturnType<typeof startProvider>>;

/** Stands in for a browser where none is needed: it keeps cookies by name alone, and follows no redirect unasked. */
export function visitor() {
  const cookies = new Map<string, string>();
  const cookie = () => [...cookies].map((pair) => pair.join('=')).join('; ');

  async function visit(url: string, init: RequestInit = {}) {
    const response = await fetch(url, { ...init, redirect: 'manual', headers: { cookie: cookie(), ...init.headers } });
    for (const line of response.headers.getSetCookie()) {
      const [, name, value] = /^(.*?)=([^;]*)/.exec(line);
      if (value) cookies.set(name, value);
      else cookies.delete(name);
    }
    return response;
  }

  /** Follows redirects and fills in the login form. Gives the first address that starts with `until`, unvisited. */
  async function signIn(start: string, user: string, until: string): Promise<string> {
    let url = start;
    while (!url.startsWith(until)) {
      const form = url.includes('/interaction/') ? { method: 'POST', body: new URLSearchParams({ user }) } : {};
      const response = await visit(url, form);
      const location = response.headers.get('location');
      if (!location) throw new Error(`${url} answered ${response.status}: ${await response.text()}`);
      url = new URL(location, url).href;
    }
    return url;
  }

  return { cookies, cookie, visit, signIn };
}

async function newKey() {
  const { privateKey } = await generateKeyPair('ES256', { extractable: true });
  return { ...(await exportJWK(privateKey)), kid: randomUUID(), alg: 'ES256' };
}

function configurationOf(options: ProviderOptions, keys: object[]): Configuration {
  const { clients = [], format = () => 'jwt', idClaims, configuration } = options;
  return {
    jwks: { keys },
    cookies: { keys: ['for tests'] },
    clients: clients.map((each) => ({
      ...CLIENT_DEFAULTS,
      client_secret: CLIENT_SECRET,
      ...(typeof each === 'string' ? { client_id: each } : each),
    })),
    clientDefaults: { id_token_signed_response_alg: 'ES256' },
    claims: { openid: ['sub', 'uid'], email: ['email', 'email_verified'] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...idClaims?.(sub) }) }),
    pkce: { required: () => true },
    issueRefreshToken: (_, asking) => asking.grantTypeAllowed('refresh_token'),
    ttl: { AccessToken: 3600, Grant: 3600, IdToken: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
    async loadExistingGrant({ oidc: { provider, client: asking, session, params } }) {
      const grant = new provider.Grant({ clientId: asking.clientId, accountId: session.accountId });
      grant.addOIDCScope('openid email');
      for (const resource of [params.resource ?? []].flat()) grant.addResourceScope(resource, 'api');
      await grant.save();
      return grant;
    },
    ...configuration,
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      revocation: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: 'api',
          accessTokenFormat: format(audience),
          jwt: { sign: { alg: 'ES256' } },
        }),
      },
      ...configuration?.features,
    },
  };
}

async function interact(provider: Provider, request: IncomingMessage, response: ServerResponse) {
  if (request.method === 'GET') return void response.setHeader('content-type', 'text/html').end(LOGIN_FORM);
  const accountId = new URLSearchParams(await text(request)).get('user');
  await provider.interactionFinished(request, response, { login: { accountId } });
}
