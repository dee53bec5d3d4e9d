import { FetchResponse, responseOf, withFields } from '../http/fetch.ts';
import type { GuardRequest } from '../http/message.ts';
import { createGuardWithStatus } from '../http/status.ts';
import { identityRequestOf } from '../identity/request.ts';
import type { Caller } from '../policy/caller.ts';
import type { WrittenCost } from '../policy/cost.ts';
import { admissionOf, chargedCaller, refundUnserved, reportTrueCost } from './admission.ts';
import { guardOptions, type MiddlewareOptions, type PeerOption, peerReader, requirePeer } from './options.ts';

export interface FetchOptions<Source extends Request = Request, Rest extends unknown[] = []>
  extends MiddlewareOptions<Source>,
    PeerOption<[request: Source, ...rest: Rest]> {}

/** The caller to whom a request was charged. Use this, since identifying it again would replay its signature. */
export const callerOf: (request: Request) => Caller | undefined = chargedCaller;

/** Replaces a request's estimate with its true cost, in each unit given. A request that was not counted stays so. */
export const reportCost: (request: Request, cost: WrittenCost) => void = reportTrueCost;

/** Wraps a handler so that each request is charged to its caller, or refused. Further arguments are handed on. */
export function withQuotas<Source extends Request = Request, Rest extends unknown[] = []>(
  input: FetchOptions<Source, NoInfer<Rest>>,
  handler: (request: Source, ...rest: Rest) => Response | Promise<Response>,
): (request: Source, ...rest: Rest) => Promise<Response> {
  const { peer, ...options } = input;
  const peerOf = peerReader(peer);
  const checked = guardOptions(options, ({ source }: GuardRequest & { source: Source }) => source);
  requirePeer(checked, peer);
  const guard = createGuardWithStatus(checked);

  return async (request, ...rest) => {
    const response = new FetchResponse(request);
    const wrapped = { ...identityRequestOf(request), peer: peerOf(request, ...rest), response, source: request };
    const { admission, isFirst } = admissionOf(request, options.quotas);
    const outcome = await admission.decide(guard, wrapped);
    if (outcome.kind === 'answer') return responseOf(outcome);
    if (response.wasCut) refundUnserved(outcome);
    const served = await response.follow(() => handler(request, ...rest));
    return isFirst ? withFields(served, admission.fields) : served;
  };
}
