import { RequestError } from '@hono/node-server';
import type { Logger } from 'pino';
import { accountPage, nodeHandler } from '../../account/index.ts';
import { challenge } from '../../http/guard.ts';
import { problemAnswer } from '../../http/message.ts';
import { sendAnswer } from '../../http/node.ts';
import type { Caller } from '../../policy/caller.ts';
import type { Quotas } from '../../quotas.ts';
import type { Config } from '../config.ts';
import type { AccountHandler } from '../proxy.ts';
import { ACCOUNT_PATH, SIGN_IN_PATH, SIGN_OUT_PATH } from './config.ts';
import type { Login } from './login.ts';
import { type Credentials, visitorOf } from './visitor.ts';

export interface MountOptions {
  readonly config: Config;
  readonly quotas: Quotas;
  readonly identify: Credentials['identify'];
  readonly logger: Logger;
}

const MALFORMED = problemAnswer({ status: 400, title: 'Bad Request', detail: 'The Host or the target is not valid.' });

/** Everything under `/_quota/account`: the page, its JSON API, and the login if there is one. */
export async function mountAccount({ config, quotas, identify, logger }: MountOptions): Promise<AccountHandler> {
  const { login: _, ...looks } = config.account ?? {};
  const login = await loginOf(config, logger);
  const callers = new WeakMap<Request, Caller>();
  const page = accountPage({
    ...looks,
    quotas,
    user: (request) => callers.get(request),
    basePath: ACCOUNT_PATH,
    origin: config.publicUrl,
    // At the public address, since a cookie set under another name would not come back with the issuer's answer.
    signIn: login && (() => `${config.publicUrl}${SIGN_IN_PATH}`),
    signOutUrl: login && SIGN_OUT_PATH,
    allowVolatileSettings: config.settings === 'memory',
  });

  const handle = nodeHandler(async (request) => {
    const route = login?.routes.get(`${request.method} ${new URL(request.url).pathname}`);
    if (route) return route(request);
    const visitor = await visitorOf(request, { identify, session: login?.user });
    if (visitor.kind === 'caller') callers.set(request, visitor.caller);
    if (visitor.kind === 'caller' || visitor.kind === 'none') return page(request);
    const { body, ...head } = challenge(visitor);
    return new Response(body, head);
  });

  return (request, response) =>
    new Promise((resolve, reject) => {
      if (request.awaitsContinue) response.writeContinue();
      const fail = (error: unknown): void =>
        error instanceof RequestError ? sendAnswer(response, MALFORMED) : reject(error);
      handle(request, response, fail).then(resolve, reject);
    });
}

async function loginOf({ account, auth, publicUrl }: Config, logger: Logger): Promise<Login | undefined> {
  if (!account?.login || !publicUrl) return undefined;
  const { createLogin } = await import('./login.ts');
  return createLogin({ login: account.login, issuer: auth.issuer, origin: publicUrl, logger });
}
