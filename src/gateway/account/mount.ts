import type { Logger } from 'pino';
import { accountPage } from '../../account/handler.ts';
import { mountedPage } from '../../adapters/pages.ts';
import { challenge } from '../../http/challenge.ts';
import { callerOf, signedBy } from '../../identity/caller.ts';
import type { UserHook } from '../../identity/hook.ts';
import type { Identify } from '../../identity/identifier.ts';
import type { IdentityRequest } from '../../identity/identity.ts';
import { loginIssuerOf } from '../../identity/issuer.ts';
import { identityRequestOf } from '../../identity/request.ts';
import { isSigned } from '../../identity/signatures/headers.ts';
import { nodeRequest } from '../../pages/node.ts';
import type { Caller, User } from '../../policy/caller.ts';
import type { Policy } from '../../policy/policy.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { SignOutStore } from '../../settings/sign-outs/store.ts';
import type { Config } from '../config.ts';
import { type PageHandler, pageHandler } from '../server/page-handler.ts';
import { ACCOUNT_PATH, SIGN_IN_PATH, SIGN_OUT_PATH } from './config.ts';
import type { Login } from './login.ts';

export interface MountOptions {
  readonly config: Config;
  readonly quotas: Quotas;
  readonly signOuts: SignOutStore;
  readonly identify: Identify;
  readonly hook: UserHook | undefined;
  readonly logger: Logger;
}

/** Everything under `/_quota/account`: the page, its JSON API, and the login if there is one. */
export async function mountAccount(mount: MountOptions): Promise<PageHandler> {
  const { config, quotas, identify } = mount;
  const { login: _, signInUrl, ...pageOptions } = config.account ?? {};
  const login = await loginOf(mount);
  // At the public address, since a cookie set under another name would not come back with the issuer's redirect.
  const signInAt = login ? `${config.publicUrl}${SIGN_IN_PATH}` : signInUrl;
  const options = {
    ...pageOptions,
    quotas,
    basePath: ACCOUNT_PATH,
    origin: config.publicUrl,
    signIn: signInAt === undefined ? undefined : () => signInAt,
    signOutUrl: login && SIGN_OUT_PATH,
    keys: config.auth.keys,
    allowVolatileSettings: config.settings === 'memory',
  };
  // The page looks up its visitor itself, so that it gives its own 503 if the store of sign-outs is down.
  const page = mountedPage(
    (findVisitor: () => Caller | Promise<Caller | undefined>) => findVisitor(),
    (user) => accountPage({ ...options, user }),
  );

  return pageHandler(async (request) => {
    const route = login?.routes.get(`${request.method} ${new URL(request.url).pathname}`);
    if (route) return route(request);
    // A token or key is read before the login's cookie, so an agent gains nothing from also having that cookie.
    const credentials = identityRequestOf(nodeRequest(request));
    const identity = await identify(credentials);
    if (identity.kind === 'caller') return page(request, () => identity.caller);
    if (identity.kind === 'none') {
      return page(request, async () => {
        const account = await login?.user(request);
        return account && signedInVisitor(account, credentials, quotas.policy);
      });
    }
    const { body, ...head } = challenge(identity);
    return new Response(body, head);
  });
}

async function loginOf({ config, signOuts, hook, logger }: MountOptions): Promise<Login | undefined> {
  const { account, auth, publicUrl } = config;
  if (!account?.login || !publicUrl) return undefined;
  const { createLogin } = await import('./login.ts');
  return createLogin({
    login: account.login,
    issuer: loginIssuerOf(auth, account.login.issuer),
    hook,
    origin: publicUrl,
    signOuts,
    logger,
  });
}

/** Who is behind a request whose only credential is `account`'s session: the person, unless an agent has signed it. */
function signedInVisitor(account: User, request: IdentityRequest, policy: Policy): Caller {
  const person = callerOf({ kind: 'subject', account, role: 'person' }, policy);
  return isSigned(request) ? signedBy(person, null, policy) : person;
}
