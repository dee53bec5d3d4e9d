// How a model call is put to the guard. The gateway's metered routes and `meteredFetch` both go by these rules.

import { memoize } from '../common/memoize.ts';
import type { PricedRequest, Unpriced } from '../http/body-pricing.ts';
import { type Fields, type GuardRequest, problem } from '../http/message.ts';
import { refusalAnswer } from '../http/refusal.ts';
import { METERED_UNITS, type Terms } from '../http/routes.ts';
import { methodsOf } from '../http/spellings.ts';
import type { UnitRule } from '../http/unit-rule.ts';
import { type Amounts, amountsOf, type Cost } from '../policy/cost.ts';
import { MONEY_UNIT, soundsLikeDollars } from '../policy/money.ts';
import { isNearMiss } from '../policy/near-miss.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { MeteredCall } from './call.ts';

/** A million tokens of text take about 4 MiB, which leaves room for many images. */
export const MAX_BODY_BYTES = 32 * 1024 * 1024;

/** A model may think for minutes before its first byte. OpenAI's and Anthropic's clients wait this long. */
export const METERED_RESPONSE_MS = 600_000;

/** How long a stream is read on once its client has left, since the usage often follows the last text at once. */
export const STREAM_LINGER_MS = 1000;

/** Request headers that could get a response whose usage is missing or cannot be read. */
export const SHAPES_RESPONSE = /^(accept[\W_]encoding|range|if[\W_].*|x-goog-fieldmask)$/;

/** Response headers that are true only of the bytes that the provider sent. */
export const DESCRIBES_BYTES = /^(content-(length|encoding|digest|md5)|(repr-)?digest|etag)$/;

/** Query parameters with which Google's APIs leave the usage out of a response, or answer in another form than JSON. */
const HIDES_USAGE = /^\$?(fields=|callback=|alt=(?!(sse|json)(;|$)))/i;
const NO_PARTIAL = 'A metered call needs the whole response, in JSON. Remove fields, callback or alt from the query.';
const NO_OVERRIDE = 'A metered call takes no method override.';

/** The fault, if one of a policy's units was surely meant to count model calls, but the meter never charges it. */
export function neverCharged(units: ReadonlySet<string>): string | undefined {
  const others = [...units].filter((unit) => !METERED_UNITS.includes(unit));
  const likeTokens = others.find((unit) => /token/i.test(unit) || isNearMiss(unit, 'tokens'));
  if (likeTokens) return `never charges the unit ${likeTokens}; did you mean tokens? That counts all input and output`;
  const isLikeMoney = (unit: string) =>
    soundsLikeDollars(unit) || /^(money|cents?)$/i.test(unit) || isNearMiss(unit, MONEY_UNIT);
  const likeMoney = units.has(MONEY_UNIT) ? undefined : others.find(isLikeMoney);
  return (
    likeMoney &&
    `never charges the unit ${likeMoney}; to count money, write that limit with a dollar sign and no unit, as in limit: $20`
  );
}

export function mayBePost(request: GuardRequest): boolean {
  return request.method === 'POST' || methodsOf(request).has('POST');
}

/** Why a request cannot be metered, whatever its body. */
export function whyUnmeterable(request: GuardRequest): string | undefined {
  if (methodsOf(request).size > 1) return NO_OVERRIDE;
  const queryAt = request.target.indexOf('?');
  if (queryAt < 0) return undefined;
  const query = [...new URLSearchParams(request.target.slice(queryAt))];
  return query.some((pair) => HIDES_USAGE.test(pair.join('='))) ? NO_PARTIAL : undefined;
}

export function unpriced(fault: { status: number; message: string; code?: string; headers?: Fields }): Unpriced {
  const { status, message: detail, code, headers } = fault;
  return { kind: 'unpriced', answer: problem(status, detail, headers, { code }) };
}

interface PricingContext {
  readonly quotas: Quotas;
  readonly unitRule: UnitRule;
  readonly accountUrl?: string | undefined;
}

const modelKeyOf = memoize((routeKey) => `model ${routeKey}`);

/** What a call holds and reserves: its own estimate and bound, and its route's cost in other units. */
export function priceOf(
  call: MeteredCall,
  { cost, spenders }: Terms,
  { quotas, unitRule, accountUrl }: PricingContext,
  { onDecided, accept }: Pick<PricedRequest, 'onDecided' | 'accept'>,
): PricedRequest {
  // A free model names no money, since even an estimate of 0 would meet a spent budget.
  const unlessFree = (amounts: Amounts): Amounts =>
    call.upTo[MONEY_UNIT] === 0 ? { tokens: amounts.tokens ?? 0 } : amounts;
  return {
    kind: 'priced',
    cost: plusCounted(cost, unlessFree(call.cost), quotas),
    upTo: addCounted({}, unlessFree(call.upTo), quotas),
    // What a model call reports says nothing of the route's other calls, such as the list of models.
    reporting: unitRule.reportingOf(
      spenders.map(({ key, cost, reports }) => ({ key: modelKeyOf(key), cost, reports })),
    ),
    isMetered: true,
    model: call.model,
    body: call.body,
    onDecided,
    accept,
    refuse: (refused, caller, nowMs) => refusalAnswer(refused, caller, nowMs, accountUrl),
  };
}

/** A route's cost, with a model call's amounts. */
export function plusCounted(cost: Cost, amounts: Amounts, quotas: Quotas): Amounts {
  return addCounted(typeof cost === 'number' ? { requests: cost } : { ...amountsOf(cost) }, amounts, quotas);
}

/** Leaves out the units that the present policy does not count, since to name one is an error. */
function addCounted(all: Record<string, number>, amounts: Amounts, { policy }: Quotas): Amounts {
  for (const unit in amounts) if (policy.units.has(unit)) all[unit] = amounts[unit] as number;
  return all;
}

/**
 * The bill of a call that got no response. A provider that fails bills nothing. If this side hung up instead, the
 * provider has read the input, so the estimate stays.
 */
export function costWithoutResponse(estimate: Amounts, hungUp: boolean): Amounts {
  return hungUp ? estimate : Object.fromEntries(Object.keys(estimate).map((unit) => [unit, 0]));
}
