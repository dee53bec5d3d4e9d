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
import { tableAt } from './price-table.ts';
import { PriceList, priceKey, pricesSchema } from './prices.ts';
import { ResponseUsage } from './response-usage.ts';
import { inputTokens } from './usage.ts';

export interface LlmCostOptions {
  /**
   * Dollars for a million tokens, such as `{ 'house-model': { input: '$2', output: '$10' } }`. These win over the
   * bundled table and over a cost that the response states.
   */
  readonly prices?: z.input<typeof pricesSchema> | undefined;
  /** The model that was asked for, where the response names none or another. */
  readonly model?: string | undefined;
  /** The client's base URL, which tells whose prices apply. Without it, the response does. */
  readonly url?: string | undefined;
}

/** `microusd` is missing if the model has no price. A policy that counts money then counts the tokens, and throws. */
export type LlmCost = { readonly tokens: number; readonly microusd?: number };

const optionsSchema = section({
  prices: pricesSchema.optional(),
  model: z.string().optional(),
  url: z.url({ protocol: /^https?$/, error: 'must be a URL such as https://api.groq.com/openai/v1' }).optional(),
});

const NO_USAGE =
  'llmCost found no usage in the response. Pass the awaited response of an OpenAI, Anthropic or Gemini client. For a stream, ' +
  'pass the last chunk (Chat Completions needs stream_options: { include_usage: true }), or the finalMessage() of Anthropic';
const NOT_THE_PROVIDERS =
  "llmCost needs the provider's own response, since the usage of LangChain and the AI SDK leaves out parts of the bill. " +
  'Give their model meteredFetch as its fetch instead';

/** What a call to a model cost, from the provider's response or the end of its stream. */
export function llmCost(response: object, options: LlmCostOptions = {}): LlmCost {
  const message = asObject(response);
  const {
    prices = {},
    model,
    url = urlOf(message),
  } = parseOrThrow(optionsSchema, options, 'options', 'invalid-options');
  if (isFromFramework(message)) throw new QuotaError('invalid-cost', NOT_THE_PROVIDERS);
  const format = formatOf(message);
  const responseUsage = new ResponseUsage(format);
  const { usage, failed, isOpening } = responseUsage.add(message);
  const used = responseUsage.used(0, 0);
  const isComplete = used.statedUsd !== undefined || inputTokens(format.usage(asObject(usage))) > 0;
  if (isOpening || !(failed || isComplete)) throw new QuotaError('invalid-cost', NO_USAGE);
  const tokens = tokensOf(used);
  const microusd =
    tokens === 0 && !used.statedUsd ? 0 : microusdOf(new PriceList(prices, tableAt(url)), used, { model });
  if (microusd !== undefined) return { tokens, microusd };
  const unpriced = { tokens, [UNPRICED]: priceKey(model ?? used.model ?? 'unknown', used.tier) };
  return unpriced;
}

/** Two providers that serve others' models can be told by a key of their own. */
function urlOf(message: JsonObject): string {
  if ('x_groq' in message) return 'https://api.groq.com';
  return 'time_info' in message ? 'https://api.cerebras.ai' : '';
}

function isFromFramework(message: JsonObject): boolean {
  const usage = asObject(message.usage);
  return 'usage_metadata' in message || 'input_token_details' in usage || 'inputTokens' in usage;
}

function formatOf(message: JsonObject): Format {
  const usage = asObject(message.usage);
  if ('usageMetadata' in message) return gemini;
  if ('prompt_tokens' in usage || 'x_groq' in message) return chat;
  const isAnthropic = 'cache_read_input_tokens' in usage || 'cache_creation_input_tokens' in usage;
  return isAnthropic || String(message.type).startsWith('message') ? anthropic : responses;
}
