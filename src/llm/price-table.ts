import { calcPrice, findProvider, type ModelPrice, type PriceCalculation } from '@pydantic/genai-prices';
import { LRUCache } from 'lru-cache';
import type { Price, Rates, Table, TableEntry } from './prices.ts';
import { isFee, type Kind } from './usage.ts';

const TABLE_KEYS: Readonly<Record<Exclude<Kind, 'otherTool'>, string>> = {
  input: 'input_mtok',
  cachedInput: 'cache_read_mtok',
  cacheWrite: 'cache_write_mtok',
  cacheWrite1h: 'cache_write_1h_mtok',
  audioInput: 'input_audio_mtok',
  cachedAudioInput: 'cache_audio_read_mtok',
  imageInput: 'input_image_mtok',
  videoInput: 'input_video_mtok',
  output: 'output_mtok',
  audioOutput: 'output_audio_mtok',
  imageOutput: 'output_image_mtok',
  videoOutput: 'output_video_mtok',
  webSearch: 'web_searches_kcount',
  fileSearch: 'storage_searches_kcount',
  codeInterpreter: 'code_executions_kcount',
  request: 'requests_kcount',
};

/** The providers whose responses say what a call cost. */
const STATES_COST = new Set(['openrouter', 'perplexity', 'x-ai']);

const MAX_NAME_LENGTH = 256;

/** A search of the table is slow. An entry is good until the minute ends, since prices can change by date and time of day. */
const cache = new LRUCache<string, { readonly minute: number; readonly entry: TableEntry | undefined }>({ max: 1000 });

/** The prices that come with @pydantic/genai-prices, for the provider at `url`. Nothing is fetched. */
export function tableAt(url: string): Table {
  // A caller chooses the path and query, and must not be able to make them look like another provider's host.
  const providerApiUrl = /^https?:\/\/[^/]+[^.?]*/.exec(url)?.[0] ?? '';
  const providerId = findProvider({ providerApiUrl })?.id ?? '';
  /** A call asks for the same entry several times. */
  let last: { model: string; tier: string; minute: number; entry: TableEntry | undefined } | undefined;
  return {
    provider: providerId || undefined,
    statesCost: (model) => (providerId ? STATES_COST.has(providerId) : model.startsWith('openrouter/')),
    find(model, tier = '') {
      if (model.length + tier.length > MAX_NAME_LENGTH) return undefined;
      const minute = Math.floor(Date.now() / 60_000);
      if (last?.model !== model || last.tier !== tier || last.minute !== minute) {
        last = { model, tier, minute, entry: cachedSearch(model, tier, providerId, minute) };
      }
      return last.entry;
    },
  };
}

function cachedSearch(model: string, tier: string, providerId: string, minute: number): TableEntry | undefined {
  const key = `${providerId} ${tier.length}:${tier}${model}`;
  const cached = cache.get(key);
  if (cached?.minute === minute) return cached.entry;
  const entry = search(model.replace(/^models\//, ''), tier.toLowerCase(), providerId);
  cache.set(key, { minute, entry });
  return entry;
}

function search(name: string, tier: string, providerId: string): TableEntry | undefined {
  // The table tells most providers from the model's name, but not for `text-embedding-3-small` or `openai/gpt-5`.
  const found = providerId
    ? calcPrice({}, name, { providerId })
    : (calcPrice({}, name) ?? calcPrice({}, name, { providerId: name.includes('/') ? 'openrouter' : 'openai' }));
  if (!found) return undefined;
  const { id, context_window: contextWindow } = found.model;
  const listed = tier ? atTier(found, name, tier) : found.model_price;
  // A model that is listed with no rates is free, but only at the provider that lists it.
  const isFree = providerId !== '' && Object.keys(found.model_price).length === 0;
  if (isFree) return { id, contextWindow, price: { rates: { input: 0, output: 0 } } };
  return { id, contextWindow, price: listed?.input_mtok === undefined ? undefined : priceOf(listed, id) };
}

function atTier(
  { provider, model, model_price }: PriceCalculation,
  name: string,
  tier: string,
): ModelPrice | undefined {
  // The table lacks Gemini's flex tier, which costs what its batches do: half, for tokens that are not cached.
  const isGeminiFlex = tier === 'flex' && model.id.startsWith('gemini');
  const [key, value] = isGeminiFlex || tier === 'batch' ? ['processing', 'batch'] : ['service_tier', tier];
  if (!model.price_variants?.some(({ when }) => when[key] === value)) {
    return isGeminiFlex ? halved(model_price) : undefined;
  }
  // Azure borrows OpenAI's models, and the table gives a provider the tiers of its own models only.
  const options = { provider: { ...provider, models: [model] }, priceContext: { [key]: value } };
  return calcPrice({}, name, options)?.model_price;
}

function halved(listed: ModelPrice): ModelPrice {
  const entries = Object.entries(listed).map(([key, price = 0]) => {
    if (!/^(input|output)_/.test(key)) return [key, price];
    if (typeof price === 'number') return [key, price / 2];
    return [key, { base: price.base / 2, tiers: price.tiers.map((step) => ({ ...step, price: step.price / 2 })) }];
  });
  return Object.fromEntries(entries);
}

/** Rates are taken out once, since `calcPrice` checks a whole price list each time, which is too slow for every call. */
function priceOf(listed: ModelPrice, id: string): Price {
  const steps = Object.values(listed).flatMap((price) => (typeof price === 'object' ? price.tiers : []));
  const starts = [...new Set(steps.map(({ start }) => start))].sort((a, b) => a - b);
  return {
    rates: ratesAt(listed, 0),
    longContext: starts.map((above) => ({ above, rates: ratesAt(listed, above + 1) })),
    billsOneSearch: /^gemini-[12]\./.test(id),
  };
}

function ratesAt(listed: ModelPrice, input: number): Rates {
  const rates = Object.entries(TABLE_KEYS).map(([kind, key]) => {
    const price = listed[key];
    const dollars =
      typeof price === 'object' ? (price.tiers.findLast(({ start }) => input > start)?.price ?? price.base) : price;
    // Fees are listed by the thousand.
    return [kind, dollars && Math.round(dollars * (isFee(kind) ? 1e9 : 1e6))];
  });
  return Object.fromEntries(rates);
}
