import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Context, Env, Handler, MiddlewareHandler } from 'hono';
import onHeaders from 'on-headers';
import { checkAccountOptions } from '../account/options.ts';
import { checkConsoleOptions } from '../console/options.ts';
import { FetchResponse, withFields } from '../http/fetch.ts';
import { mergeFields } from '../http/merge.ts';
import type { GuardRequest } from '../http/message.ts';
import { NodeResponse } from '../http/node.ts';
import { createGuardWithStatus } from '../http/status.ts';
import { identityRequestOf } from '../identity/request.ts';
import type { Caller } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';
import { admissionOf, chargedCaller, refundUnserved, reportTrueCost } from './admission.ts';
import { lazyHandler } from './next.ts';
import { guardOptions, type MiddlewareOptions, type PeerOption, peerReader } from './options.ts';
import { type ConsoleMountOptions, type MountOptions, mountedPage } from './pages.ts';

export interface HonoOptions<E extends Env = Env> extends MiddlewareOptions<Context<E>>, PeerOption<[c: Context<E>]> {}

/** The caller to whom a request was charged. Use this, since identifying it again would replay its signature. */
export const callerOf: (c: Context) => Caller | undefined = chargedCaller;

/** Replaces a request's estimate with its true cost, in each unit given. A request that was not counted stays so. */
export const reportCost: (c: Context, cost: WrittenCost) => void = reportTrueCost;

/** Middleware that charges each request to its caller, or refuses it. */
export function quotaMiddleware<E extends Env = Env>(input: HonoOptions<E>): MiddlewareHandler<E> {
  const { peer, ...options } = input;
  const peerOf = peerReader(peer);
  const guard = createGuardWithStatus(
    guardOptions(options, ({ source }: GuardRequest & { source: Context<E> }) => source),
  );

  return async (c, next) => {
    // Under @hono/node-server the connection tells when a response is over, even if other middleware replaces it.
    const { incoming, outgoing } = (c.env ?? {}) as { incoming?: IncomingMessage; outgoing?: ServerResponse };
    const response = incoming && outgoing ? new NodeResponse(incoming.socket, outgoing) : new FetchResponse(c.req.raw);
    // This makes the response's Content-Length known to `beforeLastBytes`.
    if (outgoing) onHeaders(outgoing, () => {});
    const address = peerOf(c) ?? incoming?.socket?.remoteAddress;
    const wrapped = { ...identityRequestOf(c.req.raw), peer: address, response, source: c };
    const { admission, isFirst } = admissionOf(c, options.quotas);
    const outcome = await admission.decide(guard, wrapped);
    if (outcome.kind === 'answer') {
      const headers = mergeFields(outcome.headers, (name) => c.res.headers.get(name) ?? undefined);
      for (const [name, value] of Object.entries(headers)) c.header(name, value);
      return new Response(outcome.body, { status: outcome.status, headers: c.res.headers });
    }
    // Its client has left, or a pause has cut it.
    if (outgoing?.destroyed) {
      refundUnserved(outcome);
      return c.body(null);
    }
    if (response instanceof FetchResponse && response.wasCut) refundUnserved(outcome);

    const run = (): Promise<Response> => next().then(() => c.res);
    const served = await (response instanceof FetchResponse ? response.follow(run) : run());
    // A request that nothing has answered is Hono's to report.
    if (!c.finalized && served === c.res) return undefined;
    // Otherwise Hono would put the old response's headers over the new one's.
    c.res = undefined;
    c.res = isFirst ? withFields(served, admission.fields) : served;
    return undefined;
  };
}

// A page's options are checked at once, but its code is loaded with its first request.

/** The account page, for `app.all('/settings/agents/*', …)`. */
export function accountHandler<E extends Env = Env>(options: MountOptions<Context<E>>): Handler<E> {
  const page = mountedPage(options.user, (user) => {
    const checked = checkAccountOptions({ ...options, user });
    return lazyHandler(async () => (await import('../account/handler.ts')).accountPage(checked));
  });
  return (c) => page(c.req.raw, c);
}

/** The console, for `app.all('/admin/quotas', …)`. */
export function consoleHandler<E extends Env = Env>(options: ConsoleMountOptions<Context<E>>): Handler<E> {
  const page = mountedPage(options.staff, (staff) => {
    const checked = checkConsoleOptions({ ...options, staff });
    return lazyHandler(async () => (await import('../console/handler.ts')).adminConsole(checked));
  });
  return (c) => page(c.req.raw, c);
}
