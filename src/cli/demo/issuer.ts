import type { IncomingMessage, ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT } from 'jose';
import { type Listening, listen } from './listen.ts';

export const USER = 'ada';
export const AUDIENCE = 'grantquota-demo';
export const PAGE_CLIENT = 'account-page';

export interface Issuer extends Listening {
  /** An access token of the demo's one user, for an OAuth client. `GET /token/CLIENT` gives the same. */
  token(client: string): Promise<string>;
}

/**
 * A mock authorization server. Every visitor is the user `USER`, so it asks for no password and checks no code. Its
 * signing key lasts only as long as the process. A sign-in ends at `redirectUri`, whatever the request says.
 */
export async function startIssuer(redirectUri?: string): Promise<Issuer> {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const jwks = { keys: [await exportJWK(publicKey)] };
  const sign = (typ: string, claims: JWTPayload): Promise<string> =>
    new SignJWT({ iss: server.url, sub: USER, ...claims })
      .setProtectedHeader({ alg: 'ES256', typ })
      .setIssuedAt()
      .setExpirationTime('30d')
      .sign(privateKey);
  const token = (client: string): Promise<string> => sign('at+jwt', { aud: AUDIENCE, client_id: client });

  async function respond(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const json = (body: object): unknown =>
      response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
    const { pathname, searchParams } = new URL(request.url ?? '', server.url);
    const client = /^\/token\/([\w.-]+)$/.exec(pathname)?.[1];
    if (client) return response.end(await token(client));
    if (pathname === '/jwks.json') return json(jwks);
    if (pathname === '/.well-known/openid-configuration') return json(metadataOf(server.url));
    if (pathname === '/authorize' && redirectUri) {
      // The nonce is sent back as the authorization code, so the server has nothing to remember.
      const query = new URLSearchParams({
        code: searchParams.get('nonce') ?? '',
        state: searchParams.get('state') ?? '',
      });
      return response.writeHead(303, { location: `${redirectUri}?${query}` }).end();
    }
    if (pathname !== '/token') return response.writeHead(404).end('Try /token/my-agent\n');
    const nonce = new URLSearchParams(await text(request)).get('code');
    const idToken = await sign('JWT', { aud: PAGE_CLIENT, nonce });
    return json({ token_type: 'Bearer', access_token: await token(PAGE_CLIENT), id_token: idToken });
  }

  const server: Listening = await listen((request, response) =>
    respond(request, response).catch(() => response.destroy()),
  );
  return { ...server, token };
}

function metadataOf(issuer: string): object {
  return {
    issuer,
    jwks_uri: `${issuer}/jwks.json`,
    authorization_endpoint: `${issuer}/authorize`,
    token_endpoint: `${issuer}/token`,
    id_token_signing_alg_values_supported: ['ES256'],
  };
}
