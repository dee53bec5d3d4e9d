import * as z from 'zod';
import { pageSchema } from '../../account/options.ts';
import { type Auth, issuerUrlSchema, urlSchema } from '../../identity/schema.ts';
import { DAY_MS } from '../../model/period.ts';
import { section } from '../../policy/faults.ts';
import { durationSchema, idSchema } from '../../policy/values.ts';
import { sectionOrOff } from '../config-parts.ts';

export const ACCOUNT_PATH = '/_quota/account';
export const SIGN_IN_PATH = `${ACCOUNT_PATH}/sign-in`;
export const CALLBACK_PATH = `${ACCOUNT_PATH}/callback`;
export const SIGN_OUT_PATH = `${ACCOUNT_PATH}/sign-out`;
export const SIGNED_OUT_PATH = `${ACCOUNT_PATH}/signed-out`;

const SECRET_RULE =
  'must be 32 or more random characters, the same on every gateway, such as from `openssl rand -base64 32`';
const SCOPE_RULE = 'must be scopes with spaces between them, and openid among them, such as "openid email"';

const loginSchema = section({
  clientId: idSchema,
  clientSecret: z.string({ error: 'must be text; put it in quotes' }).min(1, 'must not be empty').optional(),
  sessionSecret: z.string({ error: SECRET_RULE }).min(32, SECRET_RULE),
  issuer: issuerUrlSchema.optional(),
  scope: z
    .string({ error: SCOPE_RULE })
    .regex(/(^| )openid( |$)/, SCOPE_RULE)
    .optional(),
  userClaim: idSchema.optional(),
  session: durationSchema.refine((lifeMs) => !(lifeMs > 30 * DAY_MS), 'must be at most 30d').prefault('1h'),
}).transform(({ session, ...rest }) => ({ ...rest, sessionMs: session }));

export type LoginConfig = z.output<typeof loginSchema>;

const sectionSchema = section({
  ...pageSchema.shape,
  login: loginSchema.optional(),
  signInUrl: urlSchema('https://example.com/login').optional(),
});

export const accountSchema = sectionOrOff(sectionSchema);

export function isAccountTarget(target: string): boolean {
  return target.startsWith(ACCOUNT_PATH) && /^(?:[/?]|$)/.test(target.slice(ACCOUNT_PATH.length));
}

interface LinkConfig {
  readonly auth: Auth;
  readonly account: z.output<typeof accountSchema>;
  readonly accountUrl?: string | undefined;
  readonly publicUrl?: string | undefined;
}

/** Where refusals send a person, if there is a page that they can sign in to. It never depends on a request. */
export function accountLink(config: LinkConfig): string | undefined {
  const { accountUrl, publicUrl } = config;
  return accountUrl ?? (publicUrl && admitsBrowsers(config) ? `${publicUrl}${ACCOUNT_PATH}` : undefined);
}

/** Whether a person can get onto the page: by its own login, or with the application's cookie. */
export function admitsBrowsers({ account, auth }: LinkConfig): boolean {
  return Boolean(account && (account.login ?? auth.cookie ?? auth.session?.cookies.length));
}
