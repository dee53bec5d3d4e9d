import type { User } from '../policy/caller.ts';
import { ID_RULE, isId } from '../policy/values.ts';
import type { Claims } from './identity.ts';
import type { Issuer } from './issuer.ts';

/** Ids that grantquota itself gives to machines and unnamed agents. An id from a claim may not look like these. */
const BUILT_IN_ID = /^\((?:machine\)|signed:|unknown\)$|unverified\)$)/;

/** Something wrong with verified claims. The message may go to the client, so it quotes nothing from the claims. */
export class BadClaims extends Error {
  constructor(claim: string, fault = ID_RULE) {
    super(`The token's ${claim.replace(/[^ -~]|["\\]/g, '?')} claim ${fault}.`);
  }
}

/** A claim by its name or its dotted path. A name may itself have dots, as `https://example.com/org.id` may. */
export function claimAt(value: unknown, path: string): unknown {
  if (typeof value !== 'object' || value === null) return undefined;
  const own = (name: string): unknown => (Object.hasOwn(value, name) ? (value as Claims)[name] : undefined);
  let found = own(path);
  for (let dot = path.indexOf('.'); found === undefined && dot >= 0; dot = path.indexOf('.', dot + 1)) {
    found = claimAt(own(path.slice(0, dot)), path.slice(dot + 1));
  }
  return found ?? undefined;
}

/** A claim as an id. Numbers count, since databases number their rows, and so does a list of one value. */
export function asId(value: unknown): string | undefined {
  const lone: unknown = Array.isArray(value) && value.length === 1 ? value[0] : value;
  const text = Number.isSafeInteger(lone) ? String(lone) : lone;
  return isId(text) ? text : undefined;
}

/** Stands for a `renewsOn` that is no day of the month. Such a day is logged and dropped, so it locks nobody out. */
export const UNREADABLE_DAY = 0;

/** A claim as a day of the month, such as 15 or "05". */
export function asDay(value: unknown): number | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  return Number(/^\s*(0?[1-9]|[12]\d|3[01])\s*$/.exec(asId(value) ?? '')?.[1] ?? UNREADABLE_DAY);
}

/** The id at `path`, if present. Any other value there is an error, since ignoring it would change who is charged. */
export function idAt(claims: Claims, path: string | undefined): string | undefined {
  const value = path === undefined ? undefined : claimAt(claims, path);
  if (path === undefined || value === undefined || value === '') return undefined;
  const id = asId(value);
  if (id === undefined) throw new BadClaims(path);
  return id;
}

/** An id from a claim, with its issuer's prefix in front. */
export function qualified(issuer: Issuer, id: unknown, claim: string): string {
  if (!isId(id) || !isId(issuer.prefix + id)) throw new BadClaims(claim);
  if (BUILT_IN_ID.test(id)) throw new BadClaims(claim, 'is a reserved name');
  if (issuer.foreignPrefixes.some((prefix) => id.startsWith(prefix))) {
    throw new BadClaims(claim, "begins with another issuer's prefix");
  }
  return issuer.prefix + id;
}

/** As much of the account as the claims name. Tokens, cookies and sign-ins all use this. */
export function accountIn(claims: Claims, issuer: Issuer, userClaim: string): Partial<User> {
  const read = (path: string | undefined): string | undefined => {
    const id = idAt(claims, path);
    return id && qualified(issuer, id, path ?? '');
  };
  // Many issuers let anyone type any address into their profile.
  if (userClaim === 'email' && String(claims.email_verified) === 'false')
    throw new BadClaims('email', 'is not verified');
  const { tenant = issuer.provider.tenant, plan, renewsOn } = issuer.names;
  return {
    user: read(userClaim),
    tenant: read(tenant),
    plan: plan && asId(claimAt(claims, plan)),
    renewsOn: asDay(renewsOn && claimAt(claims, renewsOn)),
  };
}

export function audiencesIn({ aud }: Claims): unknown[] {
  return aud === undefined ? [] : [aud].flat();
}

export function checkAudience(claims: Claims, { audiences, provider }: Issuer, required = true): void {
  const named = audiencesIn(claims);
  if (named.length === 0 && (!required || provider.omitsAudience || provider.isSession?.(claims))) return;
  if (audiences.some((audience) => named.includes(audience))) return;
  throw new BadClaims('aud', named.length === 0 ? 'is missing' : 'is not accepted here');
}

/**
 * Whether a JWT is an access token, and not an ID token or the like from the same issuer. `type` is the header's `typ`.
 * Some ID tokens have none of these signs, and only the audience keeps those out.
 */
export function isAccessToken(claims: Claims, type: string | undefined, { provider, firstParty }: Issuer): boolean {
  if (provider.isAccessToken) return provider.isAccessToken(claims);
  if (/\+jwt$/i.test(type ?? '')) return /^(application\/)?at\+jwt$/i.test(type ?? '');
  if (claims.token_use !== undefined) return claims.token_use === 'access';
  if (/^(bearer|dpop)$/i.test(String(claims.typ))) return true;
  if (/^(id|refresh|offline|logout)$/i.test(String(claims.typ))) return false;
  if (claims.at_hash !== undefined || claims.c_hash !== undefined) return false;
  if ((claims.scope ?? claims.scp ?? claims.client_id) !== undefined) return true;
  // An ID token is addressed to the client that asked for it.
  const toClient = audiencesIn(claims).some((name) => name === claims.azp || firstParty.includes(name as string));
  return !toClient && claims.nonce === undefined;
}
