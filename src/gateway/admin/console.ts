import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { LRUCache } from 'lru-cache';
import { isSecret } from '../../common/secrets.ts';
import { Failure } from '../../console/failure.ts';
import { adminConsole } from '../../console/handler.ts';
import { type Staff, staffNameSchema } from '../../console/staff.ts';
import type { FormState } from '../../console/view/fields.ts';
import { keptForBack, Layout } from '../../console/view/layout.ts';
import { signInForm } from '../../console/view/sign-in.ts';
import { HOUR_MS } from '../../model/period.ts';
import { nodeRequest } from '../../pages/node.ts';
import type { Page } from '../../pages/page.ts';
import { isCrossSite, MAX_BODY_BYTES } from '../../pages/page.ts';
import { isStoreFault } from '../../pages/store-faults.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { SignOutStore } from '../../settings/sign-outs/store.ts';
import { sessionCookie } from '../cookies/session.ts';
import { CONSOLE_PATH } from './config.ts';

const SIGN_IN_PATH = `${CONSOLE_PATH}/sign-in`;
const SIGN_OUT_PATH = `${CONSOLE_PATH}/sign-out`;
const SESSION_MS = 12 * HOUR_MS;

/** After this many wrong secrets from one address, each within a minute of the last, it waits a minute. */
const MAX_GUESSES = 10;
const WAIT_MS = 60_000;

const NOT_SIGNED_OUT =
  'You may still be signed in, because the store did not confirm the sign-out. Try again in a moment.';

/** The demo's data is made up, so it asks for no secret. */
export function demoConsole(quotas: Quotas): Page {
  return adminConsole({ quotas, basePath: CONSOLE_PATH, staff: () => ({ name: 'Demo' }), madeUp: true });
}

/**
 * The console, behind a form that asks for the admin secret. Its cookie opens the console of any gateway with that
 * secret, and nothing else. Browsers send cookies to every port of a host, and `cookies/own.ts` keeps this one from the
 * upstream.
 */
export function consoleBehindSecret(secret: string, quotas: Quotas, signOuts: SignOutStore): Page {
  const layout = new Layout({});
  const guesses = new LRUCache<string, number>({ max: 10_000, ttl: WAIT_MS });
  const sealing = { purpose: 'console', secret, path: CONSOLE_PATH, lifeMs: SESSION_MS };
  const plain = sessionCookie<{ name: string }>({ ...sealing, secure: false }, signOuts);
  const secure = sessionCookie<{ name: string }>({ ...sealing, secure: true }, signOuts);
  // The admin address has no TLS, but a proxy in front of it may.
  const cookieFor = (post: Request) => (post.headers.get('origin')?.startsWith('https:') ? secure : plain);

  async function staff(request: Request): Promise<Staff | undefined> {
    const session = (await secure.open(request)) ?? (await plain.open(request));
    return session && { name: session.name };
  }

  /** The query goes along, so that a link to one user's page still leads there after signing in. */
  function form(request: Request, state?: FormState): Promise<Response> {
    const action = SIGN_IN_PATH + new URL(request.url).search;
    return layout.alone('Sign in to the console', signInForm(action, state), state?.failure?.status ?? 403);
  }

  function enter(query: string, cookie: string): Response {
    return layout.send(303, null, { location: CONSOLE_PATH + query, 'set-cookie': cookie });
  }

  async function signIn(request: Request, typed: URLSearchParams): Promise<Response> {
    const refuse = (failure: Failure): Promise<Response> => form(request, { failure, typed });
    const address = nodeRequest(request).socket.remoteAddress ?? '';
    const wrong = guesses.get(address) ?? 0;
    if (wrong >= MAX_GUESSES) return refuse(new Failure('too-many-guesses'));
    if (!isSecret(typed.get('secret')?.trim() ?? '', secret)) {
      guesses.set(address, wrong + 1);
      return refuse(new Failure('not-staff', 'That is not this gateway’s admin secret.', 'secret'));
    }
    const { data: name, error } = staffNameSchema.safeParse(typed.get('name'));
    if (error) return refuse(new Failure('invalid', `Your name ${error.issues[0]?.message}.`, 'name'));
    return enter(new URL(request.url).search, await cookieFor(request).start(request, { name }));
  }

  /** A browser that has signed in both with and without TLS has two sessions, and either would let it in. */
  async function signOut(request: Request): Promise<Response> {
    await Promise.all([secure.end(request), plain.end(request)]);
    return enter('', cookieFor(request).clear());
  }

  const page = adminConsole({ quotas, staff, basePath: CONSOLE_PATH, signIn: form, signOutUrl: SIGN_OUT_PATH });
  const bounded = bodyLimit({ maxSize: MAX_BODY_BYTES, onError: () => layout.failure(new Failure('too-large')) });
  const app = new Hono<{ Bindings: { request: Request } }>();
  app.onError((error, { req }) => {
    if (!isStoreFault(error)) return Promise.reject(error);
    return layout.failure(new Failure('unavailable', req.path === SIGN_OUT_PATH ? NOT_SIGNED_OUT : undefined));
  });
  app.on('POST', [SIGN_IN_PATH, SIGN_OUT_PATH], ({ env }, next) =>
    isCrossSite(env.request, undefined, 'form') ? layout.failure(new Failure('cross-site')) : next(),
  );
  app.post(SIGN_IN_PATH, bounded, async ({ env, req }) => signIn(env.request, new URLSearchParams(await req.text())));
  app.post(SIGN_OUT_PATH, ({ env }) => signOut(env.request));
  app.on('GET', [SIGN_IN_PATH, SIGN_OUT_PATH], ({ req }) => layout.redirect(CONSOLE_PATH + new URL(req.url).search));
  app.all('*', ({ env }) => page(env.request));
  return async (request) => keptForBack(request, await app.fetch(request, { request }));
}
