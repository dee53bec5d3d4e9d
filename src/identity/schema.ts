import * as z from 'zod';
import { addFaults, type Fault, section } from '../policy/faults.ts';
import { durationSchema, flagSchema, idSchema, unitsSchema } from '../policy/values.ts';
import { PROVIDERS, type ProviderName, providerOf } from './providers.ts';
import { signaturesSchema } from './signatures/schema.ts';

/** The text stays as written, since an issuer is compared letter by letter. */
export function urlSchema(example: string): z.ZodString {
  const rule = `must be an http or https URL with no password in it, such as ${example}`;
  return z
    .string({ error: rule })
    .refine((text) => /^https?:\/\/[^\s/@]+(\/\S*)?$/.test(text) && URL.canParse(text), rule);
}

export function originSchema(example: string): z.ZodType<string, string> {
  const rule = `must be an http or https URL with no path, query or password, such as ${example}`;
  const error = ({ input }: { input: unknown }): string => (input === undefined ? `is required, and ${rule}` : rule);
  return z.string({ error }).transform((text, context) => {
    const url = URL.parse(text);
    if (url && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
    context.addIssue(rule);
    return z.NEVER;
  });
}

const ISSUER_RULE = 'is required, and must be the iss claim of access tokens, such as https://login.example.com/';
const AUDIENCE_RULE = 'must be the aud claim of access tokens for this API, such as https://api.example.com, or a list';
const FIRST_PARTY_RULE =
  'must list the OAuth clients through which users call in person, such as [web-app]; write [] if there are none';
const PREFIX_RULE = "must be a short word of letters, digits, - and _ that marks this issuer's ids, such as partner";
const NAME_RULE = 'must be a name alone, with no space, colon or value';

export const issuerUrlSchema = urlSchema('https://login.example.com/');
const oneAudience = z.string({ error: 'must be text; put a number in quotes' }).min(1, AUDIENCE_RULE);
const audienceSchema = z.union([oneAudience, z.array(oneAudience).min(1, AUDIENCE_RULE)], { error: AUDIENCE_RULE });
const jwksSchema = urlSchema('https://login.example.com/jwks.json');
const nameSchema = z.string({ error: NAME_RULE }).regex(/^[\w!#$%&'*+.^`|~-]+$/, NAME_RULE);
const providerNames = Object.keys(PROVIDERS) as ProviderName[];

const claim = idSchema.optional();
const claimsSchema = section({ user: claim, agent: claim, tenant: claim, plan: claim, renewsOn: claim });

/** The keys that `introspection` and `session` share. */
const lookups = {
  cache: durationSchema.refine((cacheMs) => !(cacheMs > 3_600_000), 'must be at most 1h').prefault('30s'),
  missesPerSecond: unitsSchema(1).default(100),
};

const introspectionSchema = section({
  clientId: idSchema,
  clientSecret: z.string({ error: 'must be text; put it in quotes' }).min(1, 'must not be empty'),
  url: urlSchema('https://login.example.com/introspect').optional(),
  startsWith: idSchema.optional(),
  /** If false, an answer with no `aud` passes, and so may refresh tokens and tokens for other APIs. */
  requireAudience: flagSchema.default(true),
  ...lookups,
});

const sessionSchema = section({
  url: urlSchema('http://127.0.0.1:3000/whoami'),
  cookies: z.array(nameSchema, { error: 'must be a list of names, such as [sid]' }).default([]),
  headers: z.array(nameSchema.toLowerCase(), { error: 'must be a list of names, such as [x-api-key]' }).default([]),
  claims: claimsSchema.optional(),
  ...lookups,
})
  .refine(({ cookies, headers }) => cookies.length + headers.length > 0, {
    error: 'must name what to ask about, such as cookies: [sid] or headers: [x-api-key]',
  })
  .refine(({ headers }) => !headers.includes('cookie'), {
    path: ['headers'],
    error: 'is for API keys; name cookies under cookies',
  });

const cookieSchema = section({
  name: nameSchema,
  issuer: issuerUrlSchema.optional(),
  audience: audienceSchema.optional(),
  jwks: jwksSchema.optional(),
  claims: claimsSchema.optional(),
});

const issuerShape = {
  provider: z.enum(providerNames, { error: `must be one of ${providerNames.join(', ')}` }).optional(),
  issuer: issuerUrlSchema.optional(),
  authorizationServer: issuerUrlSchema.optional(),
  audience: audienceSchema.optional(),
  jwks: jwksSchema.optional(),
  firstParty: z.array(idSchema, { error: FIRST_PARTY_RULE }).optional(),
  claims: claimsSchema.optional(),
  introspection: introspectionSchema.optional(),
};

const prefixSchema = z
  .string({ error: PREFIX_RULE })
  .regex(/^(?!https?:?$)[\w-]{1,32}:?$/, PREFIX_RULE)
  .transform((word) => word.replace(/:?$/, ':'));

/** The keys that the gateway's `auth` and the options of `createIdentifier` share. */
export const authShape = {
  ...issuerShape,
  issuers: z.array(section({ prefix: prefixSchema, ...issuerShape }), { error: 'must be a list' }).optional(),
  keys: flagSchema.optional(),
  cookie: cookieSchema.optional(),
  session: sessionSchema.optional(),
  signatures: signaturesSchema.optional(),
};

export type Auth = z.output<z.ZodObject<typeof authShape>>;
export type AuthInput = z.input<z.ZodObject<typeof authShape>>;
export type IssuerSpec = z.output<z.ZodObject<typeof issuerShape>>;
export type ClaimNames = z.output<typeof claimsSchema>;
export type IntrospectionSpec = z.output<typeof introspectionSchema>;
export type SessionSpec = z.output<typeof sessionSchema>;

export const authSchema = section({
  ...authShape,
  hook: z.string({ error: 'must be the path of a JavaScript module, such as ./user.js' }).min(1).optional(),
}).superRefine(checkAuth);

/** The rules that span keys. */
export function checkAuth(auth: Auth, context: z.RefinementCtx): void {
  const further = (auth.issuers ?? []).map((spec, index) => ({ spec, at: ['issuers', index] }));
  const needsNoIssuer = auth.keys || auth.session !== undefined || auth.cookie?.issuer !== undefined;
  const describesIssuer = Object.keys(issuerShape).some((key) => auth[key as keyof IssuerSpec] !== undefined);
  const all: Placed[] = needsNoIssuer && !describesIssuer ? further : [{ spec: auth, at: [] }, ...further];
  const faults = [...all.flatMap(missingKeys), ...clashes(all, auth)];
  if (auth.cookie?.issuer !== undefined && auth.cookie.audience === undefined) {
    faults.push({ path: ['cookie', 'audience'], message: "is required with cookie.issuer: the cookie's aud claim" });
  }
  if (auth.cookie && auth.cookie.issuer === undefined && auth.issuer === undefined) {
    faults.push({ path: ['cookie', 'issuer'], message: "is required without auth.issuer: the cookie's iss claim" });
  }
  addFaults(context, faults);
}

type Placed = { readonly spec: IssuerSpec & { readonly prefix?: string }; readonly at: readonly PropertyKey[] };

function missingKeys({ spec, at }: Placed): Fault[] {
  const provider = providerOf(spec.provider);
  const rules = {
    issuer: ISSUER_RULE,
    ...(!provider.omitsAudience && !provider.isSession && { audience: AUDIENCE_RULE }),
    firstParty: FIRST_PARTY_RULE,
  };
  return Object.entries(rules)
    .filter(([key]) => spec[key as keyof IssuerSpec] === undefined)
    .map(([key, message]) => ({ path: [...at, key], message }));
}

function clashes(all: readonly Placed[], { session }: Auth): Fault[] {
  const faults: Fault[] = [];
  // An opaque token does not say whose it is, and must never be shown to anyone but its issuer.
  let opaqueTaken = session?.headers.includes('authorization') ?? false;
  all.forEach(({ spec, at }, index) => {
    for (const key of ['issuer', 'prefix'] as const) {
      if (spec[key] === undefined || !all.slice(0, index).some((other) => other.spec[key] === spec[key])) continue;
      faults.push({ path: [...at, key], message: "is the same as an earlier issuer's; each needs its own" });
    }
    if (!spec.introspection || spec.introspection.startsWith !== undefined) return;
    const message = "is required where opaque tokens have several sources; write how this issuer's begin, such as oat_";
    if (opaqueTaken) faults.push({ path: [...at, 'introspection', 'startsWith'], message });
    opaqueTaken = true;
  });
  return faults;
}
