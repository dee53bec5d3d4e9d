import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { QuotaError } from '../common/errors.ts';
import { wallClock } from '../common/time.ts';
import { FORM_TYPE, isCrossSite, MAX_BODY_BYTES, mediaTypeOf, PAGE_METHODS, pathOf } from '../pages/page.ts';
import { isStoreFault } from '../pages/store-faults.ts';
import { internalsOf } from '../quotas/internals.ts';
import type { Applied } from './access/access.ts';
import { serviceAccess } from './access/service.ts';
import { tenantAccess } from './access/tenant.ts';
import { changeOf, intentOf, REFUSING_FIELD } from './changes.ts';
import { exportFile } from './export.ts';
import { Failure } from './failure.ts';
import { type AdminConsole, type AdminConsoleOptions, checkConsoleOptions } from './options.ts';
import { checkLosses } from './override-losses.ts';
import { addressOf, placeOf } from './place.ts';
import { checkStaff } from './staff.ts';
import { contentOf } from './view/contents.ts';
import { secretPage } from './view/keys.ts';
import { keptForBack, Layout } from './view/layout.ts';
import type { View } from './view/view.ts';

type Env = { Bindings: { request: Request }; Variables: { view: View } };

/** The console for a service's staff, or for one tenant's administrator. Any process can answer any request. */
export function adminConsole(input: AdminConsoleOptions): AdminConsole {
  const options = checkConsoleOptions(input);
  const { quotas, basePath, signIn, madeUp = false, now: clock = wallClock } = options;
  const layout = new Layout(options);
  const show = async (view: View): Promise<Response> => layout.page(view, await contentOf(view));

  async function download(view: View): Promise<Response> {
    try {
      return await exportFile(view, layout, madeUp);
    } catch (error) {
      return show({ ...view, failure: failureOf(error, 'unavailable'), typed: view.query });
    }
  }

  async function submit(view: View, form: URLSearchParams): Promise<Response> {
    const { access, intent, place, now } = view;
    if (!intent) throw new Failure('bad-request');
    let applied: Applied;
    try {
      const change = changeOf(intent, form, now);
      await checkLosses(view, change, form);
      applied = await access.apply(change);
    } catch (error) {
      return show({ ...view, failure: failureOf(error, 'not-saved'), typed: form });
    }
    const { refusing = [], newKey } = applied;
    // The secret is in this answer alone, and never in an address.
    if (newKey) return layout.page(view, secretPage(view, newKey));
    const more = refusing.length > 0 && { [REFUSING_FIELD]: JSON.stringify(refusing) };
    return layout.redirect(addressOf(place, { done: JSON.stringify(intent), ...more }));
  }

  const app = new Hono<Env>();

  app.use(async (c, next) => {
    const { request } = c.env;
    const isPost = request.method === 'POST';
    if (basePath !== undefined && pathOf(request) !== basePath) throw new Failure('not-found');
    if (!PAGE_METHODS.includes(request.method)) throw new Failure('wrong-method');
    const visitor = await options.staff(request);
    if (!visitor) {
      if (!signIn || isPost) throw new Failure('not-staff');
      return layout.toSignIn(await signIn(request));
    }
    const { name, tenant } = checkStaff(visitor);
    if (isPost && isCrossSite(request, options.origin, 'form')) throw new Failure('cross-site');
    // A colleague's change, or the visitor's own, may have gone through another process a moment ago.
    await internalsOf(quotas).pollNow();
    const query = new URL(request.url).searchParams;
    const now = clock();
    const access = tenant === undefined ? serviceAccess(quotas, name) : tenantAccess(quotas, name, tenant, now);
    c.set('view', { access, name, now, query, place: placeOf(query), intent: intentOf(query, 'do') });
    return next();
  });

  app.get('*', ({ var: { view } }) =>
    view.place.view === 'export' && view.query.has('format') ? download(view) : show(view),
  );

  const bounded = bodyLimit({ maxSize: MAX_BODY_BYTES, onError: () => Promise.reject(new Failure('too-large')) });
  app.post('*', bounded, async ({ req, env: { request }, var: { view } }) => {
    if (mediaTypeOf(request) !== FORM_TYPE) throw new Failure('bad-request');
    return submit(view, new URLSearchParams(await req.text()));
  });

  app.onError(async (error) => {
    const failure = isStoreFault(error) ? new Failure('unavailable') : error;
    if (!(failure instanceof Failure)) throw failure;
    const response = await layout.failure(failure);
    if (failure.code === 'wrong-method') response.headers.set('allow', PAGE_METHODS.join(', '));
    return response;
  });

  return async (request) => keptForBack(request, await app.fetch(request, { request }));
}

/** What a form shows beside the values that were typed. Any other error is thrown on. */
function failureOf(error: unknown, ifStoreFails: 'not-saved' | 'unavailable'): Failure {
  if (isStoreFault(error)) return new Failure(ifStoreFails);
  if (error instanceof Failure && ['invalid', 'loses-override', 'key-made'].includes(error.code)) return error;
  if (!(error instanceof QuotaError) || error.code === 'closed') throw error;
  return error.code === 'top-up-conflict' ? new Failure('already-used') : new Failure('invalid', error.message);
}
