import type { IncomingMessage, ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { discardBody } from '../http/discard.ts';
import type { GuardOutcome } from '../http/guard.ts';
import { problem } from '../http/message.ts';
import { addFields, guardRequestOf, type NodeRequest, sendAnswer } from '../http/node.ts';
import { createGuardWithStatus } from '../http/status.ts';
import type { Caller } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';
import { admissionOf, asError, chargedCaller, refundUnserved, reportTrueCost } from './admission.ts';
import { guardOptions, type MiddlewareOptions, type PeerOption, peerReader } from './options.ts';

export type { MiddlewareOptions };

export type Middleware<Request extends IncomingMessage> = (
  request: Request,
  response: ServerResponse,
  next: (error?: unknown) => void,
) => void;

/** The caller to whom a request was charged. Use this, since identifying it again would replay its signature. */
export const callerOf: (request: IncomingMessage) => Caller | undefined = chargedCaller;

/** Replaces a request's estimate with its true cost, in each unit given. A request that was not counted stays so. */
export const reportCost: (request: IncomingMessage, cost: WrittenCost) => void = reportTrueCost;

const FAILED = problem(500, 'The quota check failed.');

/**
 * Middleware for Express or plain node:http that charges each request to its caller, or refuses it. A `next` with a
 * parameter is given any error, and must then not serve the request. With no parameter, an error becomes a 500.
 */
export function quotaMiddleware<Request extends IncomingMessage = IncomingMessage>(
  input: MiddlewareOptions<Request> & PeerOption<[request: Request]>,
): Middleware<Request> {
  const { peer, ...options } = input;
  const peerOf = peerReader(peer);
  const guard = createGuardWithStatus(guardOptions(options, ({ raw }: NodeRequest<Request>) => raw));

  return (request, response, next) => {
    makeAdditionsCheap(request, 'res');
    makeAdditionsCheap(response, 'locals');
    const { admission, isFirst } = admissionOf(request, options.quotas);
    // The headers are added last, so that a handler or CORS middleware that sets the same ones cannot replace them.
    if (isFirst) onHeaders(response, () => addFields(response, admission.fields));

    const proceed = (outcome: GuardOutcome): void => {
      // Something else, such as a timeout, may have answered in the meantime, or a pause may have cut it.
      if (response.headersSent || response.destroyed) {
        refundUnserved(outcome);
        return;
      }
      if (outcome.kind === 'pass') next();
      else {
        discardBody(request);
        sendAnswer(response, outcome);
      }
    };
    const fail = (error: unknown): void => {
      if (next.length > 0) {
        next(error);
        return;
      }
      // A callback that takes no error would serve the request uncharged.
      process.emitWarning(error as Error);
      proceed({ kind: 'answer', ...FAILED });
    };
    // A router cuts its mount path from `url`, and routes are written in full.
    const { originalUrl } = request as { originalUrl?: string };
    try {
      admission.decide(guard, guardRequestOf(request, response, originalUrl, peerOf(request))).then(proceed, fail);
    } catch (error) {
      fail(asError(error));
    }
  };
}

/**
 * Express changes the prototype of each request and response. From then on, V8 copies the object's layout for every
 * property that is added, and looks all the others up anew. Deleting a property, one that Express has added, turns the
 * object into a hash table, which needs neither. That halves what this middleware adds to a request.
 */
function makeAdditionsCheap(object: object, property: string): void {
  const fields = object as Record<string, unknown>;
  const value = fields[property];
  if (value === undefined) return;
  delete fields[property];
  fields[property] = value;
}
