import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';

export const AUDIENCE = 'https://api.example.com';

/** A token issuer on loopback, with discovery and a key set. */
export async function startIssuer({ now = Date.now } = {}) {
  let serial = 0;
  const newKey = async () => {
    const { privateKey, publicKey } = await generateKeyPair('ES256');
    return { privateKey, jwk: { ...(await exportJWK(publicKey)), kid: `key-${++serial}`, alg: 'ES256' } };
  };
  let key = await newKey();

  const server = createServer((request, response) => {
    issuer.requests.push(request.url ?? '');
    const body = issuer.down ? undefined : documents()[request.url ?? ''];
    response.writeHead(issuer.down ? 503 : body ? 200 : 404, { 'content-type': 'application/json' });
    response.end(JSON.stringify(body ?? {}));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const documents = (): Record<string, object> => ({
    '/.well-known/openid-configuration': { issuer: url, jwks_uri: `${url}/jwks` },
    '/jwks': { keys: [key.jwk] },
  });

  const issuer = {
    url,
    /** The `auth` section that trusts this issuer. The client `web-app` is the person. */
    auth: { issuer: url, audience: AUDIENCE, firstParty: ['web-app'] },
    /** The paths asked for so far. */
    requests: [] as string[],
    /** While true, every request gets 503. */
    down: false,
    /** An access token that lasts an hour. A claim set to `undefined` is left out. */
    sign(claims: Record<string, unknown>, typ = 'at+jwt'): Promise<string> {
      return new SignJWT({ iss: url, aud: AUDIENCE, exp: Math.floor(now() / 1000) + 3600, ...claims })
        .setProtectedHeader({ alg: 'ES256', kid: key.jwk.kid, typ })
        .sign(key.privateKey);
    },
    /** Replaces the signing key, and withdraws the old one. */
    async rotate(): Promise<void> {
      key = await newKey();
    },
    async close(): Promise<void> {
      server.closeAllConnections();
      await once(server.close(), 'close');
    },
  };
  return issuer;
}

export type Issuer = Awaited<ReturnType<typeof startIssuer>>;
