import * as z from 'zod';
import { section } from '../policy/faults.ts';
import { moneySchema } from '../policy/money.ts';
import { inputTokens, type Kind, type Usage } from './usage.ts';

/** Dollars for a million tokens, by model. A key such as `gpt-5:priority` prices one service tier. */
export const pricesSchema = z.record(
  z.string(),
  section({
    input: moneySchema,
    cachedInput: moneySchema.optional(),
    cacheWrite: moneySchema.optional(),
    cacheWrite1h: moneySchema.optional(),
    output: moneySchema.optional(),
  }),
);

export type Prices = z.output<typeof pricesSchema>;

/** Whole millionths of a dollar for a million of each kind. */
export type Rates = Readonly<Partial<Record<Kind, number | undefined>>>;

export interface Price {
  readonly rates: Rates;
  /** The rates for the whole of a call whose input is more than `above` tokens, in rising order. */
  readonly longContext?: readonly { readonly above: number; readonly rates: Rates }[];
  /** Whether it comes from `prices`, and not from the bundled table. */
  readonly isConfigured?: boolean;
}

export interface TableEntry {
  /** The model's name without a date. */
  readonly id: string;
  readonly contextWindow: number | undefined;
  readonly price: Price | undefined;
}

/** Looks a model up in the bundled table. With a tier, the entry has a price only if the table has one for that tier. */
export type Table = (model: string, tier?: string) => TableEntry | undefined;

/** Service tiers that cost no more than the standard price, which stands in if they have none of their own. */
const ORDINARY_TIER = /^(?:auto|default|standard|unspecified|on_demand|scale|flex|batch)$/i;
const DATE_SUFFIX = /-\d{4}-?\d\d-?\d\d$/;

/** The key under `prices` that gives this model and tier a price. */
export function priceKey(model: string, tier: string | undefined): string {
  return tier && !ORDINARY_TIER.test(tier) ? `${model}:${tier}` : model;
}

/** Gemini takes a model's name with or without `models/`. */
function normalKey(key: string): string {
  return key.toLowerCase().replace(/^models\//, '');
}

/** The configured prices, over the bundled table. */
export class PriceList {
  readonly #configured: ReadonlyMap<string, Price>;
  readonly #table: Table;

  constructor(prices: Prices, table: Table) {
    const entries = Object.entries(prices);
    this.#configured = new Map(entries.map(([key, rates]) => [normalKey(key), { rates, isConfigured: true }]));
    this.#table = table;
  }

  find(model: string, tier?: string): Price | undefined {
    const standard = this.#findConfigured(model, '') ?? this.#table(model)?.price;
    if (!tier) return standard;
    const configured = this.#findConfigured(model, `:${tier}`);
    if (!ORDINARY_TIER.test(tier)) return configured ?? this.#table(model, tier)?.price;
    return configured ?? (standard?.isConfigured ? standard : (this.#table(model, tier)?.price ?? standard));
  }

  contextWindow(model: string): number | undefined {
    return this.#table(model)?.contextWindow;
  }

  /** A price for `gpt-5` also serves `gpt-5-2025-08-07`, unless the table lists that as a model of its own. */
  #findConfigured(model: string, suffix: string): Price | undefined {
    if (this.#configured.size === 0) return undefined;
    const under = (name: string) => this.#configured.get(normalKey(name + suffix));
    return under(model) ?? under(this.#table(model)?.id ?? model.replace(DATE_SUFFIX, ''));
  }
}

/** What a kind is billed as, where it has no rate of its own. */
const BILLED_AS: Partial<Record<Kind, Kind>> = {
  cachedInput: 'input',
  cacheWrite: 'input',
  cacheWrite1h: 'cacheWrite',
  audioInput: 'input',
  cachedAudioInput: 'cachedInput',
  audioOutput: 'output',
  imageOutput: 'output',
  output: 'input',
};

export function rateOf(rates: Rates, kind: Kind): number {
  const other = BILLED_AS[kind];
  return rates[kind] ?? (other ? rateOf(rates, other) : 0);
}

export function ratesFor(price: Price, input: number): Rates {
  return price.longContext?.findLast(({ above }) => input > above)?.rates ?? price.rates;
}

/** The exact cost, in millionths of a millionth of a dollar, so that a call is rounded only once. */
export function exactCost(usage: Usage, price: Price): bigint {
  const rates = ratesFor(price, inputTokens(usage));
  let cost = 0n;
  for (const kind of Object.keys(usage) as Kind[]) {
    const count = usage[kind];
    if (count) cost += BigInt(count) * BigInt(rateOf(rates, kind));
  }
  return cost;
}

export function roundUpToMicrousd(exact: bigint): number {
  return Number((exact + 999_999n) / 1_000_000n);
}
