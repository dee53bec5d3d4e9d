import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { getOrInsert } from '../common/get-or-insert.ts';
import { waitMsSchema } from '../engine/calls.ts';
import { BadBody } from '../http/body.ts';
import type { RouteMeter } from '../http/body-pricing.ts';
import { responseOf } from '../http/fetch.ts';
import { createGuard } from '../http/guard.ts';
import { problem, readableBy } from '../http/message.ts';
import { METERED_UNITS, type Terms } from '../http/routes.ts';
import { unitRuleOf } from '../http/unit-rule.ts';
import { type Caller, checkCaller, type MaybeCaller } from '../policy/caller.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { MONEY_UNIT } from '../policy/money.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import type { Quotas } from '../quotas/quotas.ts';
import { mayBePost, neverCharged, priceOf, unpriced, whyUnmeterable } from './admission.ts';
import type { MeteredCall } from './call.ts';
import { endpointOf } from './endpoints.ts';
import { FetchExchange } from './fetch-exchange.ts';
import { FetchRequest } from './fetch-request.ts';
import { createMeter, type Meter } from './meter.ts';
import { pricesSchema } from './prices.ts';

export interface MeteredFetchOptions {
  readonly quotas: Quotas;
  /** Who pays. A function is asked at each call, in that call's async context. */
  readonly caller: Caller | (() => MaybeCaller | Promise<MaybeCaller>);
  /**
   * Dollars for a million tokens, such as `{ 'house-model': { input: '$2', output: '$10' } }`. These win over the
   * bundled table and over a cost that the response states.
   */
  readonly prices?: z.input<typeof pricesSchema> | undefined;
  /** How long a call may wait for a slot, or for reserved units. Default 15,000. With 0 it gets 429 at once. */
  readonly waitMs?: number | undefined;
  /** What sends the requests. Default: the global `fetch`. */
  readonly fetch?: typeof fetch | undefined;
}

const optionsSchema = section({
  quotas: quotasSchema<Quotas>(),
  caller: z.custom(
    (value) => Object(value) === value,
    "must be a caller, such as { user: 'ann', agent: 'writer' }, or a function that returns one",
  ),
  prices: pricesSchema.optional(),
  waitMs: waitMsSchema.optional(),
  fetch: functionSchema().optional(),
});

/** Every call costs one request. A model call names its own units, and no call reports any other. */
const TERMS: Terms = { access: 'required', cost: 1, spenders: [{ key: 'meteredFetch', reports: [] }], meter: 'llm' };

const UNKNOWN_ENDPOINT =
  'Calls to this path cannot be metered. Send this one through a client without meteredFetch, and charge a fixed cost for it.';
const NO_CALLER = 'the function in options.caller returned nothing, so there is nobody to charge';

/** A request on its way through the guard. */
class GuardedRequest extends FetchRequest {
  readonly response: FetchExchange = new FetchExchange(this);
  /** Set if it is a model call that has passed. */
  call: MeteredCall | undefined;
}

/**
 * A `fetch` for the client of a model's API, which charges each call to `caller`. Each call also counts as one request
 * and takes a slot, beside any that middleware took. A refusal is a response in the provider's own format, since
 * clients take a thrown error for a lost connection, hide its message and retry.
 */
export function meteredFetch(options: MeteredFetchOptions): typeof globalThis.fetch {
  const { quotas, prices, waitMs } = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  const { caller, fetch = globalThis.fetch } = options;
  if (typeof caller !== 'function') checkCaller(caller);
  // Beside `tokens`, a similar unit may be one that the application charges itself.
  const fault = quotas.policy.units.has('tokens') ? undefined : neverCharged(quotas.policy.units);
  if (fault) throw new QuotaError('invalid-options', `meteredFetch ${fault}`);
  const context = { quotas, unitRule: unitRuleOf(quotas) };
  context.unitRule.declare({ reports: METERED_UNITS });

  /** By whether the policy counts money, which `setPolicy` may change. */
  const meters = new Map<boolean, Promise<Meter>>();
  const meter: RouteMeter<GuardedRequest> = {
    applies: (request) => mayBePost(request) && endpointOf(request.target) !== 'free',
    async read(request, _caller, _keep, terms) {
      if (!endpointOf(request.target))
        return unpriced({ status: 400, code: 'cannot-meter', message: UNKNOWN_ENDPOINT });
      const message = whyUnmeterable(request);
      if (message) return unpriced({ status: 400, message });
      const countsMoney = quotas.policy.units.has(MONEY_UNIT);
      const { read } = await getOrInsert(meters, countsMoney, () => createMeter({ prices, countsMoney }));
      try {
        const call = read(request.target, await request.readBody(), request.url.origin);
        if ('fault' in call) return unpriced(call.fault);
        const accept = (): void => {
          request.call = call;
        };
        return priceOf(call, terms, context, { accept, onDecided() {} });
      } catch (error) {
        if (error instanceof BadBody) return unpriced(error);
        throw error;
      }
    },
  };

  const guard = createGuard<GuardedRequest>({
    quotas,
    async identify() {
      const found = typeof caller === 'function' ? await caller() : caller;
      if (!found) throw new QuotaError('invalid-caller', NO_CALLER);
      return { kind: 'caller', caller: found };
    },
    termsOf: () => TERMS,
    meter,
    waitMs,
  });

  return async (input, init) => {
    const request = new GuardedRequest(input, init ?? undefined);
    const { response: exchange, signal } = request;
    try {
      signal?.throwIfAborted();
      const outcome = await guard(request);
      if (outcome.kind === 'pass') return exchange.send(fetch, outcome.hold, request.call);
      signal?.throwIfAborted();
      exchange.end();
      return responseOf(outcome);
    } catch (error) {
      exchange.end();
      if (!(error instanceof QuotaError)) throw error;
      return responseOf(readableBy(request, problem(400, `meteredFetch: ${error.message}`, {}, { code: error.code })));
    }
  };
}
