import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { wallClock } from '../common/time.ts';
import { FORM_TYPE, isCrossSite, MAX_BODY_BYTES, mediaTypeOf, PAGE_METHODS, pathOf } from '../pages/page.ts';
import { isStoreFault } from '../pages/store-faults.ts';
import type { Caller, User } from '../policy/caller.ts';
import type { NewKey } from '../quotas/keys.ts';
import { applyChange, CONTROLS, changeOfForm, parseChange, type UserChange } from './changes.ts';
import { Failure } from './failure.ts';
import { cardIdOf, listingOf, queryOf } from './listing.ts';
import { type AccountPage, type AccountPageOptions, checkAccountOptions } from './options.ts';
import { createReader } from './overview.ts';
import { Responses } from './responses.ts';
import { failurePage, overviewPage } from './view/page.ts';
import type { LastChange } from './view/parts.ts';
import { Words } from './words.ts';

const API_PATH = new RegExp(`/api/(usage|${CONTROLS.join('|')})$`);

/** `endpoint` names the API endpoint requested, and is undefined for the page itself. */
type Env = { Bindings: { request: Request; endpoint: string | undefined }; Variables: { user: User } };

/** The account page and its JSON API. It keeps no session, so any process can answer any request. */
export function accountPage(input: AccountPageOptions): AccountPage {
  const options = checkAccountOptions(input);
  const { quotas, basePath, signIn, keys: offersKeys = false, now = wallClock } = options;
  const words = new Words(options.brand?.locale ?? 'en', options.texts ?? {});
  const respond = new Responses(options, words);
  const read = createReader(options);

  async function show(request: Request, user: User, lastChange?: LastChange): Promise<Response> {
    const overview = await read(user).catch((error) => Promise.reject(lastChange?.failure ?? error));
    const query = new URL(request.url).searchParams;
    const control = CONTROLS.find((name) => name === query.get('done'));
    const shown = lastChange ?? (control && { control, cardId: query.get('for') ?? undefined, place: placeIn(query) });
    const listing = listingOf(overview, query, shown?.cardId);
    return respond.page(
      request,
      overviewPage({ words, overview, listing, offersKeys, lastChange: shown }),
      shown?.failure?.status,
    );
  }

  function offered(change: UserChange): UserChange {
    if (change.control === 'create-key' && !offersKeys) throw new Failure('not-found');
    return change;
  }

  async function submit(request: Request, user: User, form: URLSearchParams): Promise<Response> {
    const change = offered(changeOfForm(form));
    const cardId = 'agent' in change ? cardIdOf(change.agent) : undefined;
    const place = placeIn(form);
    let newKey: NewKey | undefined;
    try {
      newKey = await applyChange(quotas, user, change, now());
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      const typed = form.get('share') ?? form.get('nickname') ?? undefined;
      const typedName = form.get('name') ?? undefined;
      return show(request, user, { control: change.control, cardId, place, failure, typed, typedName });
    }
    // The secret is in this answer alone, and never in an address.
    if (newKey) return show(request, user, { control: change.control, cardId: cardIdOf(newKey.agent), newKey });
    // The script shows the answer in place, so there is no history entry that a reload could post again.
    if (respond.isLive(request)) return show(request, user, { control: change.control, cardId, place });
    const query = queryOf(new URL(request.url).searchParams, {
      done: change.control,
      for: cardId,
      place: place?.toString(),
    });
    const anchor = change.control === 'remove' ? 'page-result' : (cardId ?? 'new-agents');
    return respond.redirect(`${query}#${anchor}`);
  }

  const app = new Hono<Env>();

  app.use(async (c, next) => {
    const { request, endpoint } = c.env;
    const isRead = request.method === 'GET' || request.method === 'HEAD';
    const visitor = await options.user(request);
    if (visitor && !isPerson(visitor)) throw new Failure('agent-refused');
    const path = pathOf(request);
    const own = endpoint ? `${basePath}/api/${endpoint}` : basePath;
    if (basePath !== undefined && path !== own) throw new Failure('not-found');
    if (!visitor) {
      if (!signIn || !isRead || endpoint || respond.isLive(request)) throw new Failure('signed-out');
      return respond.toSignIn(await signIn(request));
    }
    if (!methodsOf(endpoint).includes(request.method)) throw new Failure('wrong-method');
    if (!isRead && isCrossSite(request, options.origin, endpoint ? 'json' : 'form')) throw new Failure('cross-site');
    c.set('user', { user: visitor.user, tenant: visitor.tenant, plan: visitor.plan, renewsOn: visitor.renewsOn });
    return next();
  });

  app.get('*', async ({ env, var: { user } }) =>
    env.endpoint ? respond.json(await read(user)) : show(env.request, user),
  );

  const bounded = bodyLimit({ maxSize: MAX_BODY_BYTES, onError: () => Promise.reject(new Failure('too-large')) });
  app.post('*', bounded, async ({ req, env: { request, endpoint }, var: { user } }) => {
    const type = endpoint ? 'application/json' : FORM_TYPE;
    if (mediaTypeOf(request) !== type) {
      throw new Failure('wrong-type', `Content-Type must be ${type}`);
    }
    if (!endpoint) return submit(request, user, new URLSearchParams(await req.text()));
    const body = await req.json().catch(() => Promise.reject(new Failure('bad-request', 'the body must be JSON')));
    const newKey = await applyChange(quotas, user, offered(parseChange({ ...body, control: endpoint })), now());
    return newKey ? respond.json(newKey) : respond.saved();
  });

  app.onError(async (error, { env: { request, endpoint } }) => {
    const failure = isStoreFault(error) ? new Failure('unavailable') : error;
    if (!(failure instanceof Failure)) throw failure;
    const response = endpoint
      ? respond.problem(failure)
      : await respond.page(request, failurePage(words, failure, signIn !== undefined), failure.status);
    if (failure.code === 'wrong-method') response.headers.set('allow', methodsOf(endpoint).join(', '));
    return response;
  });

  return async (request) => {
    const path = pathOf(request);
    return app.fetch(request, { request, endpoint: path === basePath ? undefined : API_PATH.exec(path)?.[1] });
  };
}

function isPerson(visitor: User | Caller): visitor is User {
  const { agent, machine, address }: Partial<Record<keyof Caller, unknown>> = visitor;
  return agent === undefined && !machine && address === undefined;
}

function placeIn(fields: URLSearchParams): number | undefined {
  return Number.parseInt(fields.get('place') ?? '', 10) || undefined;
}

function methodsOf(endpoint: string | undefined): readonly string[] {
  if (endpoint === undefined) return PAGE_METHODS;
  return endpoint === 'usage' ? ['GET', 'HEAD'] : ['POST'];
}
