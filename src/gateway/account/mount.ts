import type { Logger } from 'pino';
import { accountPage } from '../../account/handler.ts';
import { mountedPage } from '../../adapters/pages.ts';
import type { Quotas } from '../../engine/quotas.ts';
import { challenge } from '../../http/guard.ts';
import type { UserHook } from '../../identity/hook.ts';
import { loginIssuerOf } from '../../identity/issuer.ts';
import { identityRequestOf } from '../../identity/request.ts';
import { nodeRequest } from '../../pages/node.ts';
import type { Caller } from '../../policy/caller.ts';
import type { Config } from '../config.ts';
import { pageHandler } from '../page-handler.ts';
import type { AccountHandler } from '../proxy.ts';
import { ACCOUNT_PATH, SIGN_IN_PATH, SIGN_OUT_PATH } from './config.ts';
import type { Login } from './login.ts';
import { type Credentials, visitorOf } from './visitor.ts';

export interface MountOptions {
  readonly config: Config;
  readonly quotas: Quotas;
  readonly identify: Credentials['identify'];
  readonly hook: UserHook | undefined;
  readonly logger: Logger;
}

/** Everything under `/_quota/account`: the page, its JSON API, and the login if there is one. */
export async function mountAccount({ config, quotas, identify, hook, logger }: MountOptions): Promise<AccountHandler> {
  const { login: _, signInUrl, ...looks } = config.account ?? {};
  const login = await loginOf(config, hook, logger);
  // At the public address, since a cookie set under another name would not come back with the issuer's answer.
  const signInAt = login ? `${config.publicUrl}${SIGN_IN_PATH}` : signInUrl;
  const options = {
    ...looks,
    quotas,
    basePath: ACCOUNT_PATH,
    origin: config.publicUrl,
    signIn: signInAt === undefined ? undefined : () => signInAt,
    signOutUrl: login && SIGN_OUT_PATH,
    allowVolatileSettings: config.settings === 'memory',
  };
  const page = mountedPage(
    (caller: Caller | undefined) => caller,
    (user) => accountPage({ ...options, user }),
  );

  return pageHandler(async (request) => {
    const route = login?.routes.get(`${request.method} ${new URL(request.url).pathname}`);
    if (route) return route(request);
    const credentials = { identify, policy: quotas.policy, signedIn: await login?.user(request) };
    const visitor = await visitorOf(identityRequestOf(nodeRequest(request)), credentials);
    if (visitor.kind === 'caller') return page(request, visitor.caller);
    if (visitor.kind === 'none') return page(request, undefined);
    const { body, ...head } = challenge(visitor);
    return new Response(body, head);
  });
}

async function loginOf(
  { account, auth, publicUrl }: Config,
  hook: UserHook | undefined,
  logger: Logger,
): Promise<Login | undefined> {
  if (!account?.login || !publicUrl) return undefined;
  const { createLogin } = await import('./login.ts');
  return createLogin({
    login: account.login,
    issuer: loginIssuerOf(auth, account.login.issuer),
    hook,
    origin: publicUrl,
    logger,
  });
}
