import { type Provider, providerOf } from './providers.ts';
import type { Auth, ClaimNames, IntrospectionSpec, IssuerSpec } from './schema.ts';

/** A source of tokens, with its provider's defaults filled in. */
export interface Issuer {
  readonly url: string;
  readonly jwks: string | undefined;
  readonly audiences: readonly string[];
  readonly firstParty: readonly string[];
  readonly provider: Provider;
  /** The claims that were named by hand. */
  readonly names: ClaimNames;
  readonly introspection: IntrospectionSpec | undefined;
  /** Goes before each of its users, tenants and agents. The first issuer has none. */
  readonly prefix: string;
  /** The prefixes with which its own ids may not begin, since those ids would be another issuer's. */
  readonly foreignPrefixes: readonly string[];
}

export function issuersOf(auth: Auth): Issuer[] {
  const further = (auth.issuers ?? []).map((spec) => issuerFrom(spec, spec.prefix, []));
  return auth.issuer === undefined ? further : [unprefixed(auth, auth), ...further];
}

/** The issuer of the JWT in a cookie, as `auth.cookie` amends it. One that is not listed names the first's users. */
export function cookieIssuerOf(auth: Auth, { issuer, audience, jwks, claims }: NonNullable<Auth['cookie']>): Issuer {
  const further = auth.issuers?.find((spec) => spec.issuer === issuer);
  const base: IssuerSpec =
    issuer === undefined || issuer === auth.issuer ? auth : (further ?? { issuer, firstParty: auth.firstParty });
  const own = { audience: audience ?? base.audience, jwks: jwks ?? base.jwks, claims: { ...base.claims, ...claims } };
  return further ? issuerFrom({ ...base, ...own }, further.prefix, []) : unprefixed({ ...base, ...own }, auth);
}

/** The issuer by whose rules a sign-in at `url` is read. One that is not listed names the first issuer's users. */
export function loginIssuerOf(auth: Auth, url: string | undefined): Issuer {
  return (
    issuersOf(auth).find((issuer) => issuer.url === url) ?? unprefixed({ ...auth, issuer: url ?? auth.issuer }, auth)
  );
}

function unprefixed(spec: IssuerSpec, { issuers = [] }: Auth): Issuer {
  const prefixes = issuers.map(({ prefix }) => prefix);
  return issuerFrom(spec, '', prefixes);
}

function issuerFrom(spec: IssuerSpec, prefix: string, foreignPrefixes: readonly string[]): Issuer {
  const { issuer: url = '', jwks, audience = [], firstParty = [], claims: names = {}, introspection } = spec;
  const provider = providerOf(spec.provider);
  return {
    url,
    jwks,
    audiences: [audience].flat(),
    firstParty,
    provider,
    names,
    introspection,
    prefix,
    foreignPrefixes,
  };
}
