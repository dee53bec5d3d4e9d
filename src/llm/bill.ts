import { MAX_UNITS } from '../model/limit.ts';
import type { Extra } from './formats/format.ts';
import { exactCost, type Price, type PriceList, roundUpToMicrousd } from './prices.ts';
import { inputTokens, outputTokens, type Usage } from './usage.ts';

/** What a call used, and what its response says about who served it. */
export interface Used {
  readonly usage: Usage;
  readonly extras?: readonly Extra[] | undefined;
  readonly model?: string | undefined;
  readonly tier?: string | undefined;
}

/** What the request asked for. */
export interface Asked {
  readonly model?: string | undefined;
  readonly tier?: string | undefined;
  readonly hasFallbacks?: boolean;
}

export function tokensOf({ usage, extras = [] }: Used): number {
  const all = [usage, ...extras.map((extra) => extra.usage)];
  return Math.min(
    all.reduce((sum, part) => sum + inputTokens(part) + outputTokens(part), 0),
    MAX_UNITS,
  );
}

/** Whole millionths of a dollar, if the call has a price. */
export function microusdOf(list: PriceList, used: Used, asked: Asked): number | undefined {
  // A provider may serve another tier than was asked for. If it does not say, a cheap tier is not taken on trust.
  const tiers = used.tier || !asked.tier ? [used.tier] : [asked.tier, undefined];
  const prices = tiers.flatMap((tier) => candidates(list, used, asked, tier));
  if (prices.length === 0) return undefined;
  let cost = highestCost(used.usage, prices);
  for (const { model, usage } of used.extras ?? []) {
    const own = model === undefined ? undefined : list.find(model);
    cost += highestCost(usage, own ? [own] : prices);
  }
  return Math.min(roundUpToMicrousd(cost), MAX_UNITS);
}

/**
 * The request and the response may name different models: an alias may stand for a dearer one, and a server may echo a
 * cheap name that it ignored. So both count, unless the operator has priced the requested name and not the other.
 */
function candidates(list: PriceList, used: Used, asked: Asked, tier: string | undefined): Price[] {
  const requested = asked.model === undefined ? undefined : list.find(asked.model, tier);
  const served = used.model === undefined || used.model === asked.model ? undefined : list.find(used.model, tier);
  if (requested?.isConfigured && !served?.isConfigured && !asked.hasFallbacks) return [requested];
  return [requested, served].filter((price) => price !== undefined);
}

function highestCost(usage: Usage, prices: readonly Price[]): bigint {
  // biome-ignore lint/complexity/useMathMinMax: Math.max does not take a bigint
  return prices.map((price) => exactCost(usage, price)).reduce((most, cost) => (cost > most ? cost : most));
}
