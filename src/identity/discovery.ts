import * as z from 'zod';
import { claimAt } from './claims.ts';
import type { UserHook } from './hook.ts';
import type { Dependencies } from './identity.ts';
import type { Issuer } from './issuer.ts';
import { fetchJson } from './remote.ts';

/** For each endpoint, the setting that gives its URL directly, without discovery. */
const SETTINGS = { jwks_uri: 'jwks', introspection_endpoint: 'introspection.url' };

export interface IssuerDependencies extends Dependencies {
  readonly hook: UserHook | undefined;
}

/** One of an issuer's endpoints. Tries OpenID Connect's address, then that of RFC 8414, which puts the path last. */
export async function discover(
  issuer: Issuer,
  endpoint: keyof typeof SETTINGS,
  { fetch, hook }: IssuerDependencies,
  signal: AbortSignal,
): Promise<string> {
  const get = (url: string): Promise<unknown> => fetchJson(fetch, url, { signal });
  const { origin, pathname } = new URL(issuer.url);
  const path = pathname.replace(/\/$/, '');
  const document = await get(`${origin}${path}/.well-known/openid-configuration`).catch((first: unknown) =>
    get(`${origin}/.well-known/oauth-authorization-server${path}`).catch(() => Promise.reject(first)),
  );
  const named = claimAt(document, 'issuer');
  const { data: url } = z.url({ protocol: /^https?$/ }).safeParse(claimAt(document, endpoint));
  if (!url) throw new Error(`its discovery document lacks ${endpoint}; set auth.${SETTINGS[endpoint]}`);
  if (named !== issuer.iss) {
    throw new Error(`its discovery document names the issuer ${JSON.stringify(named)}; auth.issuer must equal that`);
  }
  if (origin.startsWith('https:') && new URL(url).protocol !== 'https:') {
    throw new Error(`its discovery document's ${endpoint} is not https`);
  }
  if (!hook && (issuer.names.user ?? issuer.provider.user) === 'sub' && isOnlyPairwise(document)) {
    throw new Error(
      'it offers only pairwise subjects, so sub differs for each client, and each would get a whole quota; set ' +
        'auth.claims.user to a claim that is the same for all clients, or name users with auth.hook',
    );
  }
  return url;
}

/** Only discovery shows this, so an issuer that is configured with `jwks` is not checked. */
function isOnlyPairwise(document: unknown): boolean {
  const types = claimAt(document, 'subject_types_supported');
  return Array.isArray(types) && types.includes('pairwise') && !types.includes('public');
}
