import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { type Listening, listen } from './listen.ts';

export const USER = 'ada';
export const AUDIENCE = 'grantquota-demo';

export interface Issuer extends Listening {
  /** An access token of the demo's one user, for an OAuth client. `GET /token/CLIENT` gives the same. */
  token(client: string): Promise<string>;
}

/** Stands in for an authorization server. It asks for no login, and its key dies with the process. */
export async function startIssuer(): Promise<Issuer> {
  const { publicKey, privateKey } = await generateKeyPair('ES256');
  const jwks = JSON.stringify({ keys: [await exportJWK(publicKey)] });
  const token = (client: string): Promise<string> =>
    new SignJWT({ iss: server.url, aud: AUDIENCE, sub: USER, client_id: client })
      .setProtectedHeader({ alg: 'ES256', typ: 'at+jwt' })
      .setIssuedAt()
      .setExpirationTime('30d')
      .sign(privateKey);

  const server: Listening = await listen(async ({ url = '' }, response) => {
    const client = /^\/token\/([\w.-]+)$/.exec(url)?.[1];
    if (client) response.end(await token(client));
    else if (url === '/jwks.json') response.setHeader('content-type', 'application/json').end(jwks);
    else response.writeHead(404).end('Try /token/my-agent\n');
  });
  return { ...server, token };
}
