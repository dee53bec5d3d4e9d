import * as z from 'zod';
import { QuotaError } from '../common/errors.ts';
import { UNPRICED } from '../policy/cost.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { microusdOf, tokensOf } from './bill.ts';
import { anthropic } from './formats/anthropic.ts';
import type { Format } from './formats/format.ts';
import { gemini } from './formats/gemini.ts';
import { chat, responses } from './formats/openai.ts';
import { asObject, type JsonObject } from './json.ts';
import { bundledTable } from './price-table.ts';
import { PriceList, priceKey, pricesSchema } from './prices.ts';
import { ResponseUsage } from './response-usage.ts';
import { inputTokens } from './usage.ts';

export interface LlmCostOptions {
  /** Dollars for a million tokens, such as `{ 'house-model': { input: '$2', output: '$10' } }`. These win over the bundled table. */
  readonly prices?: z.input<typeof pricesSchema> | undefined;
  /** The model that was asked for, where the response names none or another. */
  readonly model?: string | undefined;
}

/** `microusd` is missing if the model has no price. A policy that counts money then throws on this cost. */
export type LlmCost = { readonly tokens: number; readonly microusd?: number };

const optionsSchema = section({ prices: pricesSchema.optional(), model: z.string().optional() });

const NO_USAGE =
  'llmCost found no usage in the response. Pass the awaited response of an OpenAI, Anthropic or Gemini client. For a stream, ' +
  'pass the last chunk (Chat Completions needs stream_options: { include_usage: true }), or the finalMessage() of Anthropic';

/** What a call to a model cost, from the provider's response or the end of its stream. */
export function llmCost(response: object, options: LlmCostOptions = {}): LlmCost {
  const { prices = {}, model } = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  const message = asObject(response);
  const format = formatOf(message);
  const responseUsage = new ResponseUsage(format);
  const { usage, failed, isOpening } = responseUsage.add(message);
  if (isOpening || (!failed && inputTokens(format.usage(asObject(usage))) === 0)) {
    throw new QuotaError('invalid-cost', NO_USAGE);
  }
  const used = responseUsage.used(0, 0);
  const tokens = tokensOf(used);
  const microusd = tokens === 0 ? 0 : microusdOf(new PriceList(prices, bundledTable), used, { model });
  if (microusd !== undefined) return { tokens, microusd };
  const unpriced = { tokens, [UNPRICED]: priceKey(model ?? used.model ?? 'unknown', used.tier) };
  return unpriced;
}

function formatOf(message: JsonObject): Format {
  if ('usageMetadata' in message) return gemini;
  if ('prompt_tokens' in asObject(message.usage)) return chat;
  return String(message.type).startsWith('message') ? anthropic : responses;
}
