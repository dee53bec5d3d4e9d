import { createLocalJWKSet, decodeJwt, errors, type JSONWebKeySet, type JWTVerifyGetKey } from 'jose';
import { redactUrl } from '../common/redact.ts';
import { claimAt } from './claims.ts';
import { discover, type IssuerDependencies } from './discovery.ts';
import type { Issuer } from './issuer.ts';
import { isIssuedBy, isMultiTenant } from './multi-tenant.ts';
import { createRefresher } from './refresher.ts';
import { deadline, fetchJson } from './remote.ts';

const REFRESH_MS = 10 * 60_000;
/** The least time between fetches, so that made-up key ids cannot flood the issuer. */
const COOLDOWN_MS = 5000;
/** An issuer's clock may be this far from ours. No such leeway applies to `exp`. */
export const SKEW_SECONDS = 30;

export class IssuerUnreachable extends Error {}

/**
 * The issuer's keys, fetched on first use. Unlike jose's remote key set, it keeps using the keys it knows while the
 * issuer is down, and limits failed fetches as well as successful ones.
 */
export function issuerKeys(issuer: Issuer, dependencies: IssuerDependencies): JWTVerifyGetKey {
  const { now, fetch, onError } = dependencies;
  let find = keyFinder(issuer, { keys: [] });
  let fetchedAtMs = Number.NEGATIVE_INFINITY;

  async function load(): Promise<void> {
    const signal = deadline();
    const url = issuer.jwks ?? (await discover(issuer, 'jwks_uri', dependencies, signal));
    find = keyFinder(issuer, (await fetchJson(fetch, url, { signal })) as JSONWebKeySet);
    fetchedAtMs = now();
  }

  const { refresh, isFailing, isCoolingDown } = createRefresher(load, {
    cooldownMs: COOLDOWN_MS,
    now,
    onFailure: (cause) =>
      onError(new Error(`cannot get the keys of ${redactUrl(issuer.url)}: ${cause.message}`, { cause })),
  });

  return async (header, token) => {
    const tooSoon = isCoolingDown();
    if (Math.abs(now() - fetchedAtMs) >= REFRESH_MS) {
      const refreshed = refresh();
      // Waiting keeps a withdrawn key from passing once more, but an issuer that is down must not slow known keys.
      if (!isFailing()) await refreshed;
    }
    try {
      return await find(header, token);
    } catch (error) {
      if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
      if (!(await refresh())) throw new IssuerUnreachable();
      if (tooSoon) {
        // The token's key may be newer than the fetched keys, and a 401 would make the client throw a good token away.
        const { iat } = decodeJwt(`.${token.payload}.`);
        if ((Number(iat) + SKEW_SECONDS) * 1000 >= fetchedAtMs) throw new IssuerUnreachable();
      }
      return find(header, token);
    }
  };
}

/** A key of a multi-tenant issuer may be one tenant's alone. It then says so in its `issuer`. */
function keyFinder(issuer: Issuer, keySet: JSONWebKeySet): JWTVerifyGetKey {
  const findInAll = createLocalJWKSet(keySet);
  if (!isMultiTenant(issuer)) return findInAll;
  return (header, token) => {
    const claims = decodeJwt(`.${token.payload}.`);
    const keys = keySet.keys.filter((key) =>
      isIssuedBy({ url: issuer.url, iss: String(claimAt(key, 'issuer') ?? issuer.iss) }, claims),
    );
    return createLocalJWKSet({ keys })(header, token);
  };
}
