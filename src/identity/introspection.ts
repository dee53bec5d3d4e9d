import { redactUrl } from '../common/redact.ts';
import { BadClaims, checkAudience, claimAt } from './claims.ts';
import type { Checked } from './credential-cache.ts';
import { discover, type IssuerDependencies } from './discovery.ts';
import { type Claims, invalid } from './identity.ts';
import type { Issuer } from './issuer.ts';
import { SKEW_SECONDS } from './issuer-keys.ts';
import { EXPIRED } from './jwt.ts';
import { isIssuedBy } from './multi-tenant.ts';
import { deadline, fetchJson } from './remote.ts';
import type { IntrospectionSpec } from './schema.ts';
import { subjectOf } from './subject.ts';

const INACTIVE = invalid('The access token is not active.');

/** Asks an issuer about an opaque token (RFC 7662). */
export function introspector(
  issuer: Issuer,
  spec: IntrospectionSpec,
  dependencies: IssuerDependencies,
): (token: string) => Promise<Checked> {
  const { fetch, now, hook } = dependencies;
  // RFC 6749, 2.3.1 has both parts form-encoded first.
  const authorization = `Basic ${btoa([spec.clientId, spec.clientSecret].map(encodeURIComponent).join(':'))}`;
  let endpoint = spec.url === undefined ? undefined : Promise.resolve(spec.url);

  async function introspect(token: string): Promise<Claims> {
    const signal = deadline();
    endpoint ??= discover(issuer, 'introspection_endpoint', dependencies, signal).catch((error: unknown) => {
      endpoint = undefined;
      throw error;
    });
    const body = new URLSearchParams({ token, token_type_hint: 'access_token' });
    const claims = await fetchJson(fetch, await endpoint, { method: 'POST', headers: { authorization }, body, signal });
    if (typeof claimAt(claims, 'active') !== 'boolean') throw new Error('its answer does not say whether it is active');
    return claims as Claims;
  }

  return async (token) => {
    const untilMs = now() + spec.cache;
    const claims = await introspect(token).catch((cause: Error) => {
      throw new Error(`cannot introspect a token at ${redactUrl(issuer.url)}: ${cause.message}`, { cause });
    });
    if (!claims.active) return { result: INACTIVE, untilMs };
    const expiresAtMs = Number(claims.exp ?? Number.POSITIVE_INFINITY) * 1000;
    if (!(now() < expiresAtMs)) return { result: EXPIRED, untilMs };
    const { iss, nbf = 0, token_type: type = 'bearer', token_use: use = 'access' } = claims;
    if (iss !== undefined && !isIssuedBy(issuer, claims)) throw new BadClaims('iss', 'is not accepted here');
    if (Number(nbf) > now() / 1000 + SKEW_SECONDS) throw new BadClaims('nbf', 'is not accepted here');
    // Issuers call refresh tokens active too.
    if (!/^(bearer|dpop|access)/i.test(String(type)) || !String(use).startsWith('access')) {
      throw new BadClaims('token_type', 'is not that of an access token');
    }
    if (/^dpop/i.test(String(type)) && !claimAt(claims, 'cnf.jkt')) throw new BadClaims('cnf.jkt', 'is missing');
    checkAudience(claims, issuer, spec.requireAudience);
    return { result: await subjectOf(claims, issuer, hook), untilMs: Math.min(untilMs, expiresAtMs) };
  };
}
