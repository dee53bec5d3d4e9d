import type { IncomingMessage, ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { createGuard, type Outcome, type Pass } from '../http/guard.ts';
import { problemAnswer } from '../http/message.ts';
import { addFields, type NodeRequest, nodeRequest, sendAnswer } from '../http/node.ts';
import type { Payment } from '../http/payment.ts';
import { reportTo } from '../http/report.ts';
import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import { guardOptions, type MiddlewareOptions } from './options.ts';

export type { MiddlewareOptions };

export type Middleware<Request extends IncomingMessage> = (
  request: Request,
  response: ServerResponse,
  next: (error?: unknown) => void,
) => void;

/** Each request's latest pass, by its quotas. All middleware shares it, so nothing is charged twice. */
const passesByRequest = new WeakMap<IncomingMessage, Map<object, Pass>>();

function paymentsOf(request: IncomingMessage): Payment[] {
  return [...(passesByRequest.get(request)?.values() ?? [])].flatMap(({ payment }) => payment ?? []);
}

/** The caller to whom the middleware charged a request. Ask this: to identify it again would replay its signature. */
export function callerOf(request: IncomingMessage): Caller | undefined {
  return paymentsOf(request).at(-1)?.caller;
}

/** Replaces a request's estimate with its true cost, in each unit given. A request that was not counted stays so. */
export function reportCost(request: IncomingMessage, cost: Cost): void {
  reportTo(paymentsOf(request), cost);
}

const FAILED = problemAnswer({ status: 500, title: 'Internal Server Error', detail: 'The quota check failed.' });

/** Middleware for Express or plain node:http that charges each request to its caller, or refuses it. */
export function quotaMiddleware<Request extends IncomingMessage = IncomingMessage>(
  options: MiddlewareOptions<Request>,
): Middleware<Request> {
  const guard = createGuard(guardOptions(options, ({ raw }: NodeRequest<Request>) => raw));
  const { quotas } = options;

  return (request, response, next) => {
    const passes = passesByRequest.get(request) ?? new Map<object, Pass>();
    passesByRequest.set(request, passes);
    const proceed = (outcome: Outcome): void => {
      // Something else, such as a timeout, may have answered in the meantime, or a pause may have cut it.
      if (response.headersSent || response.destroyed) return;
      if (outcome.kind === 'answer') {
        passes.delete(quotas);
        sendAnswer(response, outcome);
        return;
      }
      // Added last, so that a handler or CORS middleware that sets the same headers cannot replace them.
      if (!passes.has(quotas)) onHeaders(response, () => addFields(response, passes.get(quotas)?.headers ?? {}));
      passes.set(quotas, outcome);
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
    guard(nodeRequest(request, response, originalUrl), passes.get(quotas)).then(proceed, fail);
  };
}
