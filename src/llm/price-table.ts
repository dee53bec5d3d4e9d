import { calcPrice, findProvider, type ModelPrice } from '@pydantic/genai-prices';
import { LRUCache } from 'lru-cache';
import type { Price, Rates, Table, TableEntry } from './prices.ts';
import type { Kind } from './usage.ts';

const TABLE_KEYS: Readonly<Record<Kind, string>> = {
  input: 'input_mtok',
  cachedInput: 'cache_read_mtok',
  cacheWrite: 'cache_write_mtok',
  cacheWrite1h: 'cache_write_1h_mtok',
  audioInput: 'input_audio_mtok',
  cachedAudioInput: 'cache_audio_read_mtok',
  output: 'output_mtok',
  audioOutput: 'output_audio_mtok',
  imageOutput: 'output_image_mtok',
  webSearches: 'web_searches_kcount',
};

const MAX_NAME_LENGTH = 256;

/** A search of the table is slow. An entry is good until the minute ends, since prices can change by date and time of day. */
const cache = new LRUCache<string, { readonly minute: number; readonly entry: TableEntry | undefined }>({ max: 1000 });

/** The prices that come with @pydantic/genai-prices. Nothing is fetched. */
export function tableAt(url: string): Table {
  const providerId = findProvider({ providerApiUrl: url })?.id;
  return (model, tier) => bundledTable(model, tier, providerId);
}

export function bundledTable(model: string, tier = '', providerId = ''): TableEntry | undefined {
  if (model.length + tier.length > MAX_NAME_LENGTH) return undefined;
  const key = `${providerId} ${tier.length}:${tier}${model}`;
  const minute = Math.floor(Date.now() / 60_000);
  const cached = cache.get(key);
  if (cached?.minute === minute) return cached.entry;
  const entry = search(model.replace(/^models\//, ''), tier.toLowerCase(), providerId);
  cache.set(key, { minute, entry });
  return entry;
}

function search(name: string, tier: string, providerId: string): TableEntry | undefined {
  const priceContext = tier ? { service_tier: tier } : undefined;
  // The table tells most providers from the model's name, but not for `text-embedding-3-small` or `openai/gpt-5`.
  const found =
    calcPrice({}, name, { priceContext, providerId }) ??
    calcPrice({}, name, { priceContext }) ??
    calcPrice({}, name, { priceContext, providerId: name.includes('/') ? 'openrouter' : 'openai' });
  if (!found) return undefined;
  const { id, context_window, price_variants = [] } = found.model;
  const hasTier = !tier || price_variants.some(({ when }) => when.service_tier === tier);
  const isPriced = hasTier && found.model_price.input_mtok !== undefined;
  return { id, contextWindow: context_window, price: isPriced ? priceOf(found.model_price) : undefined };
}

function priceOf(listed: ModelPrice): Price {
  const steps = Object.values(listed).flatMap((price) => (typeof price === 'object' ? price.tiers : []));
  const starts = [...new Set(steps.map(({ start }) => start))].sort((a, b) => a - b);
  return {
    rates: ratesAt(listed, 0),
    longContext: starts.map((above) => ({ above, rates: ratesAt(listed, above + 1) })),
  };
}

function ratesAt(listed: ModelPrice, input: number): Rates {
  const rates = Object.entries(TABLE_KEYS).map(([kind, key]) => {
    const price = listed[key];
    const dollars =
      typeof price === 'object' ? (price.tiers.findLast(({ start }) => input > start)?.price ?? price.base) : price;
    // Searches are listed by the thousand.
    return [kind, dollars && Math.round(dollars * (kind === 'webSearches' ? 1e9 : 1e6))];
  });
  return Object.fromEntries(rates);
}
