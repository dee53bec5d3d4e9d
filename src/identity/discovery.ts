import { z } from 'zod';
import { claimAt } from './claims.ts';
import { fetchJson } from './remote.ts';

/** For each endpoint, the setting that gives its URL directly, without discovery. */
const SETTINGS = { jwks_uri: 'jwks', introspection_endpoint: 'introspection.url' };

/** One of an issuer's endpoints. Tries OpenID Connect's address, then that of RFC 8414, which puts the path last. */
export async function discover(
  issuer: string,
  endpoint: keyof typeof SETTINGS,
  fetch: typeof globalThis.fetch,
  signal: AbortSignal,
): Promise<string> {
  const get = (url: string): Promise<unknown> => fetchJson(fetch, url, { signal });
  const { origin, pathname } = new URL(issuer);
  const path = pathname.replace(/\/$/, '');
  const document = await get(`${origin}${path}/.well-known/openid-configuration`).catch((first: unknown) =>
    get(`${origin}/.well-known/oauth-authorization-server${path}`).catch(() => Promise.reject(first)),
  );
  const named = claimAt(document, 'issuer');
  const { data: url } = z.url({ protocol: /^https?$/ }).safeParse(claimAt(document, endpoint));
  if (!url) throw new Error(`its discovery document lacks ${endpoint}; set auth.${SETTINGS[endpoint]}`);
  if (named !== issuer) {
    throw new Error(`its discovery document names the issuer ${JSON.stringify(named)}; auth.issuer must equal that`);
  }
  if (origin.startsWith('https:') && new URL(url).protocol !== 'https:') {
    throw new Error(`its discovery document's ${endpoint} is not https`);
  }
  return url;
}
