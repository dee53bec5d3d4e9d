import type { Logger } from 'pino';
import { redactUrls } from '../../common/redact.ts';
import { BadClaims } from '../../identity/claims.ts';
import type { UserHook } from '../../identity/hook.ts';
import type { Claims } from '../../identity/identity.ts';
import type { Issuer } from '../../identity/issuer.ts';
import { signedInUser } from '../../identity/subject.ts';
import { DAY_MS } from '../../model/period.ts';
import { isCrossSite } from '../../pages/page.ts';
import type { User } from '../../policy/caller.ts';
import type { SignOutStore } from '../../settings/sign-outs/store.ts';
import { sealedCookie } from '../cookies/sealed.ts';
import { sessionCookie } from '../cookies/session.ts';
import { throttled } from '../log-throttle.ts';
import { traceOf } from '../trace.ts';
import {
  ACCOUNT_PATH,
  CALLBACK_PATH,
  type LoginConfig,
  SIGN_IN_PATH,
  SIGN_OUT_PATH,
  SIGNED_OUT_PATH,
} from './config.ts';
import { notice, redirect } from './notice.ts';
import { type Attempt, oidcClient } from './oidc.ts';

const ATTEMPT_MS = 15 * 60_000;
const SIGNED_OUT_MS = 30 * DAY_MS;

interface LoginOptions {
  readonly login: LoginConfig;
  /** The issuer whose users sign in, which says how their claims are read. */
  readonly issuer: Issuer;
  readonly hook: UserHook | undefined;
  readonly origin: string;
  readonly signOuts: SignOutStore;
  readonly logger: Logger;
}

export interface Login {
  /** The user whose session the request carries. Rejects if the store cannot say whether that session has ended. */
  user(request: Request): Promise<User | undefined>;
  /** The login's own endpoints, by method and path. */
  readonly routes: ReadonlyMap<string, (request: Request) => Response | Promise<Response>>;
}

/** Signing in and out. Both always end on the account page: no request can choose where a browser is sent. */
export function createLogin({ login, issuer, hook, origin, signOuts, logger }: LoginOptions): Login {
  const scope = login.scope ?? issuer.provider.loginScope ?? 'openid';
  const client = oidcClient(login.issuer ?? issuer.url, { ...login, scope }, origin + CALLBACK_PATH);
  const site = { secret: login.sessionSecret, origin, path: ACCOUNT_PATH };
  const attempts = sealedCookie<Attempt>({ ...site, purpose: 'login', lifeMs: ATTEMPT_MS });
  const sessions = sessionCookie<{ account: User }>({ ...site, purpose: 'session', lifeMs: login.sessionMs }, signOuts);
  // The issuer's session outlives ours. Without this cookie, the next visitor would be signed in with no password.
  const signedOut = sealedCookie<Record<string, never>>({ ...site, purpose: 'signed-out', lifeMs: SIGNED_OUT_MS });
  const warn = throttled(logger.warn.bind(logger));

  async function userOf(claims: Claims): Promise<User> {
    // Many issuers let anyone type any address into their profile.
    if ((login.userClaim ?? issuer.names.user) === 'email' && String(claims.email_verified) !== 'true') {
      throw new Error("the ID token's email is not verified");
    }
    return signedInUser(claims, issuer, hook, login.userClaim).catch((error: unknown) => {
      if (!(error instanceof BadClaims)) throw error;
      throw new Error(`${error.message} account.login.userClaim can name one of ${Object.keys(claims).join(', ')}`);
    });
  }

  async function signIn(request: Request): Promise<Response> {
    try {
      const { url, attempt } = await client.begin((await signedOut.open(request)) !== undefined);
      return redirect(url.href, await attempts.seal(attempt));
    } catch (error) {
      warn(fieldsOf(error, request), 'the login issuer cannot be reached');
      return notice('unreachable');
    }
  }

  async function callback(request: Request): Promise<Response> {
    const attempt = await attempts.open(request);
    const { search, searchParams } = new URL(request.url);
    // This happens after the Back button, or with sign-ins begun in two tabs.
    if (!attempt || attempt.state !== searchParams.get('state')) {
      // If the store is down, the page says so.
      return (await sessions.open(request).catch(() => true)) ? redirect(ACCOUNT_PATH) : notice('failed');
    }
    try {
      const account = await userOf(await client.finish(search, attempt));
      return redirect(ACCOUNT_PATH, await sessions.start(request, { account }), attempts.clear(), signedOut.clear());
    } catch (error) {
      warn(fieldsOf(error, request), 'a sign-in failed');
      return notice('failed');
    }
  }

  async function signOut(request: Request): Promise<Response> {
    if (isCrossSite(request, origin, 'form')) return redirect(ACCOUNT_PATH);
    try {
      await sessions.end(request);
    } catch (error) {
      warn(fieldsOf(error, request), 'a sign-out could not be saved');
      // The browser keeps its cookie, without which it could not try again.
      return notice('not-signed-out');
    }
    return redirect(SIGNED_OUT_PATH, sessions.clear(), await signedOut.seal({}));
  }

  return {
    async user(request) {
      return (await sessions.open(request))?.account;
    },
    routes: new Map<string, (request: Request) => Response | Promise<Response>>([
      [`GET ${SIGN_IN_PATH}`, signIn],
      [`GET ${CALLBACK_PATH}`, callback],
      [`POST ${SIGN_OUT_PATH}`, signOut],
      [`GET ${SIGNED_OUT_PATH}`, () => notice('signed-out')],
    ]),
  };
}

function fieldsOf(failure: unknown, { headers }: Request): object {
  return { reason: reasonOf(failure), ...traceOf({ header: (name) => headers.get(name) ?? undefined }) };
}

/** Messages and the OAuth error code alone, since the error's other fields can hold tokens. */
function reasonOf(failure: unknown): string {
  const { message, cause, error } = failure as Error & { error?: unknown };
  const parts = [message, cause instanceof Error && cause.message, typeof error === 'string' && error.slice(0, 80)];
  return redactUrls(parts.filter(Boolean).join(': '));
}
