import { BadBody, readJsonBytes } from '../../http/body.ts';
import type { PricedRequest, RouteMeter, Unpriced } from '../../http/body-pricing.ts';
import type { NodeRequest } from '../../http/node.ts';
import { refusalAnswer } from '../../http/refusal.ts';
import { METERED_UNITS, type Terms } from '../../http/routes.ts';
import type { UnitRule } from '../../http/unit-rule.ts';
import { MAX_BODY_BYTES, mayBePost, plusCounted, priceOf, unpriced, whyUnmeterable } from '../../llm/admission.ts';
import type { MeteredCall } from '../../llm/call.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { compilePolicy } from '../../policy/policy.ts';
import { accountLink } from '../account/config.ts';
import { RefusedUnread, Upload, type UploadOptions } from '../body/upload.ts';
import type { Config } from '../config.ts';
import type { GatewayRequest } from '../server/listen.ts';

/** Kept on the request, because a WeakMap entry for every request is work for the collector. */
const ADMITTED = Symbol('grantquota.admitted');

type Request = NodeRequest<GatewayRequest> & { [ADMITTED]?: Admitted | undefined };

const NO_WEBSOCKET = 'This route is metered, and takes no WebSocket, since its use could not be counted.';

interface Admitted {
  readonly call: MeteredCall;
  /** Whether a chunk must be taken out of the response, which is then best not compressed. */
  readonly needsPlainBody: boolean;
}

export interface LlmMeter extends RouteMeter<Request> {
  /** The call that a request makes, if it was metered and has passed. It is given only once. */
  take(request: Request): Admitted | undefined;
}

/** Prices the requests to routes with `meter: llm`. It loads the table of prices, so make it only if there are any. */
export async function createLlmMeter(
  config: Config,
  { quotas, uploadCapacity }: Pick<UploadOptions, 'quotas' | 'uploadCapacity'>,
  unitRule: UnitRule,
): Promise<LlmMeter> {
  const { createMeter } = await import('../../llm/meter.ts');
  const countsMoney = compilePolicy(config.policy).units.has(MONEY_UNIT);
  const meter = await createMeter({ prices: config.prices, countsMoney });
  const { uploadMs, waitMs } = config.timeouts;
  const accountUrl = accountLink(config);

  const context = { quotas, unitRule, accountUrl };
  // A large body's model is not known until it is read, and a spent budget of money must not keep out a free model.
  const hasFreeModel = Object.values(config.prices ?? {}).some((rates) => Object.values(rates).every((rate) => !rate));
  const least = Object.fromEntries((hasFreeModel ? ['tokens'] : METERED_UNITS).map((unit) => [unit, 1]));

  async function price(request: Request, upload: Upload, terms: Terms): Promise<PricedRequest | Unpriced> {
    const body = await readJsonBytes(upload, request.header, MAX_BODY_BYTES);
    const call = upload.parse(() => meter.read(request.target, body, config.upstream));
    if ('fault' in call) return unpriced(call.fault);
    request.raw.resume();
    return priceOf(call, terms, context, {
      onDecided: (passed) => upload.end(passed),
      accept() {
        request[ADMITTED] = { call, needsPlainBody: call.body !== body };
      },
    });
  }

  return {
    applies: (request) => request.raw.upgrade || (mayBePost(request) && !meter.isFree(request.target)),
    async read(request, caller, keep, terms) {
      const message = request.raw.upgrade ? NO_WEBSOCKET : whyUnmeterable(request);
      if (message) return unpriced({ status: 400, message });
      const upload = new Upload(request, caller, {
        quotas,
        uploadCapacity,
        uploadMs,
        waitMs,
        maxBody: MAX_BODY_BYTES,
        leastCost: plusCounted(terms.cost, least, quotas),
        leastReports: () => unitRule.commonUnits(terms.spenders),
      });
      const result = await price(request, upload, terms).catch((error) => {
        if (error instanceof BadBody) return unpriced(error);
        if (!(error instanceof RefusedUnread)) throw error;
        return { kind: 'unread', answer: refusalAnswer(error.refused, caller, Date.now(), accountUrl) } as const;
      });
      if (result.kind === 'priced') return result;
      const kept = keep && result.kind === 'unpriced' ? upload.putBack() : {};
      upload.end(false);
      return { ...result, ...kept };
    },
    take(request) {
      const found = request[ADMITTED];
      if (found) request[ADMITTED] = undefined;
      return found;
    },
  };
}
