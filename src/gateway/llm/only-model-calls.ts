import type { RouteMeter } from '../../http/body-pricing.ts';
import { type GuardRequest, problem } from '../../http/message.ts';
import { methodsOf, withoutQuery } from '../../http/spellings.ts';
import { endpointOf } from '../../llm/endpoints.ts';
import { quoted } from '../../llm/fault.ts';

/** The list of models, or one of them, under a prefix such as `/v1`, `/api/v1` or `/v1beta/openai`. */
const MODELS = /^(\/(api|openai|v\d\w*))*\/models(\/[\w.:@-]+)?\/?$/;

/**
 * For a gateway that holds a provider's key. That key also opens the account's stored files, responses and batches, so
 * a metered route refuses all but calls to models and the list of them.
 */
export function onlyModelCalls<Request extends GuardRequest>(meter: RouteMeter<Request>): RouteMeter<Request> {
  return {
    applies: (request) => meter.applies(request) || !isForModels(request),
    async read(request, ...rest) {
      if (isForModels(request)) return meter.read(request, ...rest);
      const route = `{ match: ${quoted(`${request.method} ${withoutQuery(request.target)}`)} }`;
      const detail =
        'This gateway passes on only model calls that it can meter, and the list of models. To allow this request, ' +
        `the operator can add the route ${route} above the metered one, with a fixed cost if the provider bills it.`;
      return { kind: 'unread', answer: problem(403, detail) };
    },
  };
}

function isForModels(request: GuardRequest): boolean {
  const { method, target } = request;
  if (methodsOf(request).size > 1) return false;
  if (method === 'POST') return endpointOf(target) !== undefined;
  return (method === 'GET' || method === 'HEAD') && MODELS.test(withoutQuery(target));
}
