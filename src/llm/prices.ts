import * as z from 'zod';
import { addFaults, section } from '../policy/faults.ts';
import { moneySchema } from '../policy/money.ts';
import { FEES, inputTokens, isFee, type Kind, type Usage } from './usage.ts';

const MILLION = 1_000_000;

const RATE_RULE = 'must be dollars for a million tokens, with nothing after the amount, such as $0.15';

/** No model costs less than $0.001 for a million tokens, and none costs that much for one. */
const LEAST_RATE = 0.001;

function rateFault(written: unknown): string | undefined {
  const dollars = Number(String(written).replace('$', ''));
  if (dollars > 0 && dollars < LEAST_RATE) {
    return `looks like the price of one token; write dollars for a million tokens, which is $${Number((dollars * MILLION).toFixed(6))}`;
  }
  return moneySchema.safeParse(written).success ? undefined : RATE_RULE;
}

const rateSchema = z
  .string({ error: ({ input }) => rateFault(input) })
  .refine((text) => !rateFault(text), { error: ({ input }) => rateFault(input) })
  .pipe(moneySchema)
  .optional();

const feeSchema = moneySchema.transform((microusd) => microusd * MILLION).optional();

const NO_PATTERN = 'must be the whole name of a model, since * matches nothing; give each model a key of its own';

/** Dollars for a million tokens, or for one use of a tool, by model. A key such as `gpt-5:priority` prices one service tier. */
export const pricesSchema = z
  .record(
    z.string(),
    section({
      input: rateSchema,
      cachedInput: rateSchema,
      cacheWrite: rateSchema,
      cacheWrite1h: rateSchema,
      audioInput: rateSchema,
      imageInput: rateSchema,
      output: rateSchema,
      audioOutput: rateSchema,
      imageOutput: rateSchema,
      webSearch: feeSchema,
      fileSearch: feeSchema,
      codeInterpreter: feeSchema,
      otherTool: feeSchema,
    }).refine((rates) => Object.keys(rates).length > 0, {
      error: 'must name a rate, as in { input: $2, output: $10 }',
      when: ({ issues }) => issues.length === 0,
    }),
  )
  .superRefine((prices, context) => {
    const patterns = Object.keys(prices).filter((key) => key.includes('*'));
    addFaults(
      context,
      patterns.map((key) => ({ path: [key], message: NO_PATTERN })),
    );
  });

export type Prices = z.output<typeof pricesSchema>;

/** Whole millionths of a dollar for a million of each kind. */
export type Rates = Readonly<Partial<Record<Kind, number | undefined>>>;

export interface Price {
  readonly rates: Rates;
  /** The rates for the whole of a call whose input is more than `above` tokens, in rising order. */
  readonly longContext?: readonly { readonly above: number; readonly rates: Rates }[] | undefined;
  /** Whether a call pays for one web search however many it makes, as before Gemini 3. */
  readonly billsOneSearch?: boolean | undefined;
  /** Whether `prices` names any of its rates for tokens. */
  readonly isConfigured?: boolean;
}

export interface TableEntry {
  /** The model's name without a date. */
  readonly id: string;
  readonly contextWindow: number | undefined;
  readonly price: Price | undefined;
}

/** The bundled prices of one provider. Where the provider is not known, each model has those of its maker. */
export interface Table {
  /** The table's id for the provider, such as `groq`. */
  readonly provider: string | undefined;
  /** Whether the response to a call of this model will say what it cost. */
  statesCost(model: string): boolean;
  /** With a tier, the entry has a price only if the table has one for that tier. */
  find(model: string, tier?: string): TableEntry | undefined;
}

/** Service tiers that cost no more than the standard price, which stands in if they have none of their own. */
const ORDINARY_TIER = /^(?:auto|default|standard|unspecified|on_demand|provisioned|scale|flex|batch)$/i;
const DATE_SUFFIX = /-\d{4}-?\d\d-?\d\d$/;

/** The key under `prices` that gives this model and tier a price. */
export function priceKey(model: string, tier: string | undefined): string {
  return tier && !ORDINARY_TIER.test(tier) ? `${model}:${tier}` : model;
}

/** Gemini takes a model's name with or without `models/`. */
function normalKey(key: string): string {
  return key.toLowerCase().replace(/^models\//, '');
}

const NO_PRICE: Price = { rates: {} };

/** The configured prices, over the bundled table. */
export class PriceList {
  readonly table: Table;
  readonly #configured: ReadonlyMap<string, OwnPrice>;

  constructor(prices: Prices, table: Table) {
    this.#configured = new Map(Object.entries(prices).map(([key, rates]) => [normalKey(key), new OwnPrice(rates)]));
    this.table = table;
  }

  find(model: string, tier?: string): Price | undefined {
    const listed = this.table.find(model)?.price;
    const own = this.#findConfigured(model, '');
    const standard = own ? own.over(listed, listed) : listed;
    if (!tier) return standard;
    const listedTier = this.table.find(model, tier)?.price;
    const ownTier = this.#findConfigured(model, `:${tier}`);
    if (ownTier) return withFeesOf(standard, ownTier.over(listedTier, listedTier));
    if (listedTier) return own ? own.over(listedTier, listed) : listedTier;
    return ORDINARY_TIER.test(tier) ? standard : undefined;
  }

  contextWindow(model: string): number | undefined {
    return this.table.find(model)?.contextWindow;
  }

  /** A price for `gpt-5` also serves `gpt-5-2025-08-07`, unless the table lists that as a model of its own. */
  #findConfigured(model: string, suffix: string): OwnPrice | undefined {
    if (this.#configured.size === 0) return undefined;
    const under = (name: string) => this.#configured.get(normalKey(name + suffix));
    return under(model) ?? under(this.table.find(model)?.id ?? model.replace(DATE_SUFFIX, ''));
  }
}

/** One entry of `prices`. */
class OwnPrice {
  readonly #named: readonly (readonly [Kind, number])[];
  readonly #isFree: boolean;
  readonly #results = new WeakMap<Price, Price>();

  constructor(rates: Rates) {
    this.#named = Object.entries(rates).filter((entry): entry is [Kind, number] => entry[1] !== undefined);
    this.#isFree = rates.input === 0 && rates.output === 0;
  }

  /**
   * Replaces the rates that it names, and keeps the rest of `listed`, unless the model is free. A named rate stands for
   * that of `base`, so where the table doubles a rate for a long context or a tier, the named one doubles too.
   */
  over(listed = NO_PRICE, base = NO_PRICE): Price | undefined {
    let price = this.#results.get(listed);
    if (!price) {
      const longContext = listed.longContext?.map(({ above, rates }) => ({ above, rates: this.#replace(rates, base) }));
      const isConfigured = this.#named.some(([kind]) => !isFee(kind));
      price = { ...listed, rates: this.#replace(listed.rates, base), longContext, isConfigured };
      this.#results.set(listed, price);
    }
    return price.rates.input === undefined ? undefined : price;
  }

  #replace(rates: Rates, base: Price): Rates {
    const named = this.#named.map(([kind, rate]) => {
      const usual = rateOf(base.rates, kind);
      return [kind, usual > 0 ? Math.round(rate * (rateOf(rates, kind) / usual)) : rate];
    });
    return { ...(this.#isFree ? NO_FEES : rates), ...Object.fromEntries(named) };
  }
}

const NO_FEES: Rates = Object.fromEntries(FEES.map((fee) => [fee, 0]));

/** A tool costs the same at every tier. */
function withFeesOf(standard: Price | undefined, price: Price | undefined): Price | undefined {
  if (!price || !standard) return price;
  const fees = FEES.map((fee) => [fee, price.rates[fee] ?? standard.rates[fee]]);
  return { ...price, rates: { ...price.rates, ...Object.fromEntries(fees) } };
}

/** What a kind is billed as, where it has no rate of its own. */
const BILLED_AS: Partial<Record<Kind, Kind>> = {
  cachedInput: 'input',
  cacheWrite: 'input',
  cacheWrite1h: 'cacheWrite',
  audioInput: 'input',
  cachedAudioInput: 'cachedInput',
  imageInput: 'input',
  videoInput: 'input',
  videoOutput: 'output',
  audioOutput: 'output',
  imageOutput: 'output',
  output: 'input',
};

/** OpenAI's usual fees, for a tool with no price that the request did not show, such as one in a stored prompt. */
const USUAL_FEES: Rates = {
  webSearch: 10_000 * MILLION,
  fileSearch: 2500 * MILLION,
  codeInterpreter: 30_000 * MILLION,
};

export function rateOf(rates: Rates, kind: Kind): number {
  const other = BILLED_AS[kind];
  return rates[kind] ?? (other ? rateOf(rates, other) : (USUAL_FEES[kind] ?? 0));
}

export function ratesFor(price: Price, input: number): Rates {
  return price.longContext?.findLast(({ above }) => input > above)?.rates ?? price.rates;
}

/**
 * The exact cost, in millionths of a millionth of a dollar, so that a call is rounded only once. Tokens cost
 * `tokenPercent` of their rates.
 */
export function exactCost(usage: Usage, price: Price, tokenPercent = 100): bigint {
  const input = inputTokens(usage);
  const rates = ratesFor(price, input);
  let cost = input > 0 && rates.request ? BigInt(rates.request) : 0n;
  for (const kind of Object.keys(usage) as Kind[]) {
    const count = usage[kind];
    if (!count) continue;
    const isOnce = kind === 'codeInterpreter' || (kind === 'webSearch' && price.billsOneSearch);
    const part = BigInt(isOnce ? 1 : count) * BigInt(rateOf(rates, kind));
    cost += tokenPercent === 100 || isFee(kind) ? part : (part * BigInt(tokenPercent)) / 100n;
  }
  return cost;
}

export function roundUpToMicrousd(exact: bigint): number {
  return Number((exact + 999_999n) / 1_000_000n);
}
