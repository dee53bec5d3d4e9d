import { MAX_UNITS } from '../model/limit.ts';
import { unpricedMessage } from '../policy/cost.ts';
import { BadRequest, quoted } from './fault.ts';
import type { Charges, PaidTools, RequestFacts } from './formats/format.ts';
import { exactCost, type Price, type PriceList, priceKey, roundUpToMicrousd } from './prices.ts';
import { inputTokens, outputTokens, type Usage } from './usage.ts';

/** What a call used, and what its response says about who served it. */
export interface Used extends Charges {
  readonly usage: Usage;
  readonly model?: string | undefined;
  readonly tier?: string | undefined;
  /** Whether the provider waives each attempt that wrote nothing. */
  readonly isRefusalFree?: boolean | undefined;
}

/** What the request asked for. */
export interface Asked {
  readonly model?: string | undefined;
  readonly tier?: string | undefined;
  readonly hasFallbacks?: boolean;
  readonly tools?: PaidTools | undefined;
}

/** $5 and $25 for a million tokens: what a model that only its provider can price pays, unless a cost is stated. */
const STAND_IN: Price = { rates: { input: 5_000_000, output: 25_000_000 } };

export function tokensOf({ usage, extras = [] }: Used): number {
  let tokens = inputTokens(usage) + outputTokens(usage);
  for (const extra of extras) tokens += inputTokens(extra.usage) + outputTokens(extra.usage);
  return Math.min(tokens, MAX_UNITS);
}

/**
 * Whole millionths of a dollar, if the call has a price. A price in `prices` comes first, then the cost that the
 * provider states, and then the table's price.
 */
export function microusdOf(list: PriceList, used: Used, asked: Asked): number | undefined {
  const prices = candidates(list, used, asked, used.tier ?? asked.tier);
  // A provider may serve another tier than was asked for. If it does not say, a cheap tier is not taken on trust.
  if (asked.tier && !used.tier) prices.push(...candidates(list, used, asked, undefined));
  if (used.statedUsd !== undefined && !prices.some((price) => price.isConfigured)) {
    return Math.min(Math.ceil(Math.round(used.statedUsd * 1e12) / 1e6), MAX_UNITS);
  }
  return prices.length > 0 ? costAt(prices, list, used, asked) : undefined;
}

/** For a call that was let through, which must pay even if its response names a tier or a model with no price. */
export function microusdOfAdmitted(list: PriceList, used: Used, asked: Asked): number {
  return (
    microusdOf(list, used, asked) ??
    microusdOf(list, { ...used, tier: undefined }, asked) ??
    costAt([STAND_IN], list, used, asked)
  );
}

/**
 * The model's price at the tier that was asked for, and at the standard tier, which the provider may serve instead.
 * Throws `BadRequest` if the model or one of its tools has none, and the provider will not state the cost.
 */
export function requirePrices(
  list: PriceList,
  model: string,
  { tier, maxOutput }: Pick<RequestFacts, 'tier' | 'maxOutput'>,
  tools?: PaidTools,
): Price[] {
  if (model === '') throw unpriced('The request must name its model, so that it can be priced.');
  return (tier ? [undefined, tier] : [undefined]).map((each) => {
    const price = list.find(model, each);
    if (!price?.isConfigured && list.table.statesCost(model)) return price ?? STAND_IN;
    if (!price || (price.rates.output === undefined && maxOutput !== 0)) {
      throw unpriced(unpricedMessage(quoted(priceKey(model, each))));
    }
    const fee = tools?.fees.find((kind) => price.rates[kind] === undefined);
    if (fee) {
      const tool = fee === 'otherTool' ? 'A tool that the provider runs' : `The tool ${fee}`;
      throw unpriced(
        `${tool} has no price for the model ${quoted(model)}. Leave it out, or have the operator add it to ` +
          `the key ${quoted(model)} under prices, in dollars for one use, such as { ${fee}: "$0.03" }.`,
      );
    }
    if (tools?.imageModel) requirePrices(list, tools.imageModel, { maxOutput: undefined });
    return price;
  });
}

function unpriced(message: string): BadRequest {
  return new BadRequest('unpriced-model', message);
}

/**
 * The request and the response may name different models. The configured price for the requested name holds. Otherwise
 * a known provider is believed, but any other server may echo a cheap name that it ignored, so both names count.
 */
function candidates(list: PriceList, used: Used, asked: Asked, tier: string | undefined): Price[] {
  const requested = asked.model === undefined ? undefined : list.find(asked.model, tier);
  const served = used.model === undefined || used.model === asked.model ? undefined : list.find(used.model, tier);
  if (!requested || !served) return [requested, served].filter((price) => price !== undefined);
  if (asked.hasFallbacks || used.fallbackModel) return [served];
  if (requested.isConfigured) return served.isConfigured ? [requested, served] : [requested];
  return list.table.provider ? [served] : [requested, served];
}

/** The cost at the dearest of `prices`, with the work of other models at their own. */
function costAt(prices: readonly Price[], list: PriceList, used: Used, { model: requested, tools }: Asked): number {
  function costOf(usage: Usage, among: readonly Price[]): bigint {
    if (used.isRefusalFree && outputTokens(usage) === 0 && inputTokens(usage) > 0) return 0n;
    const costs = among.map((price) => exactCost(usage, price, used.tokenPercent));
    // biome-ignore lint/complexity/useMathMinMax: Math.max does not take a bigint
    return costs.reduce((most, cost) => (cost > most ? cost : most));
  }

  const isServed = inputTokens(used.usage) > 0;
  let cost = costOf(isServed && tools?.assumed ? { ...used.usage, ...tools.assumed } : used.usage, prices);
  for (const { model, usage, isImage } of used.extras ?? []) {
    const name = isImage ? (tools?.imageModel ?? model) : (model ?? requested);
    const own = name === undefined ? undefined : (list.find(name, used.tier) ?? list.find(name));
    cost += costOf(usage, own ? [own] : isImage ? [STAND_IN] : prices);
  }
  return Math.min(roundUpToMicrousd(cost), MAX_UNITS);
}
