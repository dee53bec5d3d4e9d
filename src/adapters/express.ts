import type { IncomingMessage, ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { createGuard, type Outcome, type Pass } from '../http/guard.ts';
import { problemAnswer } from '../http/message.ts';
import { addFields, type NodeRequest, nodeRequest, sendAnswer } from '../http/node.ts';
import type { Caller } from '../policy/caller.ts';
import { guardOptions, type MiddlewareOptions } from './options.ts';

export type { MiddlewareOptions };

export type Middleware<Request extends IncomingMessage> = (
  request: Request,
  response: ServerResponse,
  next: (error?: unknown) => void,
) => void;

/** Each request's latest pass, for each set of quotas. All middleware shares it, so nothing is charged twice. */
const passesByQuotas = new WeakMap<object, WeakMap<IncomingMessage, Pass>>();

const callers = new WeakMap<IncomingMessage, Caller>();

/** The caller to whom the middleware charged a request. Ask this: to identify it again would replay its signature. */
export function callerOf(request: IncomingMessage): Caller | undefined {
  return callers.get(request);
}

const FAILED = problemAnswer({ status: 500, title: 'Internal Server Error', detail: 'The quota check failed.' });

/** Middleware for Express or plain node:http that charges each request to its caller, or refuses it. */
export function quotaMiddleware<Request extends IncomingMessage = IncomingMessage>(
  options: MiddlewareOptions<Request>,
): Middleware<Request> {
  const guard = createGuard(guardOptions(options, ({ raw }: NodeRequest<Request>) => raw));
  const passes = passesByQuotas.get(options.quotas) ?? new WeakMap<IncomingMessage, Pass>();
  passesByQuotas.set(options.quotas, passes);

  return (request, response, next) => {
    const proceed = (outcome: Outcome): void => {
      // Something else, such as a timeout, may have answered in the meantime, or a pause may have cut it.
      if (response.headersSent || response.destroyed) return;
      if (outcome.kind === 'answer') {
        passes.delete(request);
        sendAnswer(response, outcome);
        return;
      }
      // Added last, so that a handler or CORS middleware that sets the same headers cannot replace them.
      if (!passes.has(request)) onHeaders(response, () => addFields(response, passes.get(request)?.headers ?? {}));
      passes.set(request, outcome);
      if (outcome.caller) callers.set(request, outcome.caller);
      next();
    };
    const fail = (cause: unknown): void => {
      // Express takes a falsy value, or the word "route", for leave to go on.
      const error = cause instanceof Error ? cause : new Error('the caller function failed', { cause });
      if (next.length > 0) {
        next(error);
        return;
      }
      // A callback that takes no error would serve the request uncharged.
      process.emitWarning(error);
      proceed({ kind: 'answer', ...FAILED });
    };
    // A router cuts its mount path from `url`, and routes are written in full.
    const { originalUrl } = request as { originalUrl?: string };
    guard(nodeRequest(request, response, originalUrl), passes.get(request)).then(proceed, fail);
  };
}
