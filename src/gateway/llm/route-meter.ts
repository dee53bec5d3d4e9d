import { BadBody, readJsonBytes } from '../../http/body.ts';
import type { PricedRequest, RouteMeter, Unpriced } from '../../http/body-pricing.ts';
import { type Fields, problem } from '../../http/message.ts';
import type { NodeRequest } from '../../http/node.ts';
import { refusalAnswer } from '../../http/refusal.ts';
import { METERED_UNITS, type Terms } from '../../http/routes.ts';
import { methodsOf } from '../../http/spellings.ts';
import type { UnitRule } from '../../http/unit-rule.ts';
import type { MeteredCall } from '../../llm/meter.ts';
import { type Amounts, amountsOf, type Cost } from '../../policy/cost.ts';
import { MONEY_UNIT } from '../../policy/money.ts';
import { compilePolicy } from '../../policy/policy.ts';
import { accountLink } from '../account/config.ts';
import { RefusedUnread, Upload, type UploadOptions } from '../body/upload.ts';
import type { Config } from '../config.ts';
import type { GatewayRequest } from '../server/listen.ts';

/** Kept on the request, because a WeakMap entry for every request is work for the collector. */
const ADMITTED = Symbol('grantquota.admitted');

type Request = NodeRequest<GatewayRequest> & { [ADMITTED]?: Admitted | undefined };

/** A million tokens of text take about 4 MiB, which leaves room for many images. */
const MAX_BODY_BYTES = 32 * 1024 * 1024;

const NO_WEBSOCKET = 'This route is metered, and takes no WebSocket, since its use could not be counted.';
const NO_OVERRIDE = 'This route is metered, and takes no method override.';

/** Query parameters with which Google's APIs leave the usage out of a response, or answer in something other than JSON. */
const HIDES_USAGE = /^\$?(fields=|callback=|alt=(?!(sse|json)(;|$)))/i;
const NO_PARTIAL =
  'This route is metered, so it needs the whole response, in JSON. Remove fields, callback or alt from the query.';

export interface Admitted {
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

  /** Adds amounts to `all`, but not those in units that the present policy does not count, since to name one is an error. */
  function counted(amounts: Amounts, all: Record<string, number> = {}): Amounts {
    for (const unit in amounts) if (quotas.policy.units.has(unit)) all[unit] = amounts[unit] as number;
    return all;
  }

  const plus = (routeCost: Cost, amounts: Amounts): Cost => counted(amounts, Object.assign({}, amountsOf(routeCost)));
  // A large body's model is not known until the body has been read, so a spent budget of money must not keep out a free one.
  const hasFreeModel = Object.values(config.prices ?? {}).some((rates) => Object.values(rates).every((rate) => !rate));
  const least = Object.fromEntries((hasFreeModel ? ['tokens'] : METERED_UNITS).map((unit) => [unit, 1]));

  async function price(request: Request, upload: Upload, { cost, spenders }: Terms): Promise<PricedRequest | Unpriced> {
    const body = await readJsonBytes(upload, request.header, MAX_BODY_BYTES);
    const call = upload.parse(() => meter.read(request.target, body, config.upstream));
    if ('fault' in call) return unpriced(call.fault);
    request.raw.resume();
    // A free model names no money, since even an estimate of 0 would meet a spent budget.
    const named = (amounts: Amounts): Amounts =>
      call.upTo[MONEY_UNIT] === 0 ? { tokens: amounts.tokens ?? 0 } : amounts;
    return {
      kind: 'priced',
      cost: plus(cost, named(call.cost)),
      upTo: counted(named(call.upTo)),
      // What a model call reports says nothing of the route's other calls, such as the list of models.
      reporting: unitRule.reportingOf(spenders.map((spender) => ({ ...spender, key: `model ${spender.key}` }))),
      isMetered: true,
      body: call.body,
      onDecided: (passed) => upload.end(passed),
      accept() {
        request[ADMITTED] = { call, needsPlainBody: call.body !== body };
      },
      refuse: (refused, caller, nowMs) => refusalAnswer(refused, caller, nowMs, accountUrl),
    };
  }

  return {
    applies: (request) => request.raw.upgrade || (mayBePost(request) && !meter.isFree(request.target)),
    async read(request, caller, keep, terms) {
      const message = whyUnmeterable(request);
      if (message) return unpriced({ status: 400, message });
      const upload = new Upload(request, caller, {
        quotas,
        uploadCapacity,
        uploadMs,
        waitMs,
        maxBody: MAX_BODY_BYTES,
        leastCost: plus(terms.cost, least),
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

function mayBePost(request: Request): boolean {
  return request.method === 'POST' || methodsOf(request).has('POST');
}

function whyUnmeterable(request: Request): string | undefined {
  if (request.raw.upgrade) return NO_WEBSOCKET;
  if (methodsOf(request).size > 1) return NO_OVERRIDE;
  const queryAt = request.target.indexOf('?');
  if (queryAt < 0) return undefined;
  const query = [...new URLSearchParams(request.target.slice(queryAt))];
  return query.some((pair) => HIDES_USAGE.test(pair.join('='))) ? NO_PARTIAL : undefined;
}

function unpriced(fault: { status: number; message: string; code?: string; headers?: Fields }): Unpriced {
  const { status, message: detail, code, headers } = fault;
  return { kind: 'unpriced', answer: problem(status, detail, headers, { code }) };
}
