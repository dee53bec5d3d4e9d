import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import { divide, type Usage } from '../usage.ts';
import { type Charges, type Format, type PaidTools, withOtherTool } from './format.ts';
import { fallbacksOf, statedCost } from './openai.ts';

/** A refusal in one of these categories is free if it comes before any output. */
const FREE_REFUSALS = new Set<unknown>(['cyber', 'cryptanalysis', 'general_harms', null]);

/** Code execution is billed by the hour, but is free beside a web tool of 2026 or later. */
const INCLUDES_CODE = /^web_(?:search|fetch)_(?!2025)/;

/** Tokens cost a tenth more with `inference_geo: us`. */
const US_PERCENT = 110;

/** The Messages API. Only `speed` changes the price: the priority `service_tier` uses capacity bought beforehand. */
export const anthropic: Format = {
  request: (body) => ({ fallbacks: fallbacksOf(body), tier: body.name('speed'), maxOutput: body.bound('max_tokens') }),
  tools(body) {
    const types = asObjects(body.get('tools')).map(({ type }) => asText(type) ?? '');
    const offers = (pattern: RegExp) => types.some((type) => pattern.test(type));
    const tools: PaidTools = { fees: offers(/^web_search/) ? ['webSearch'] : [] };
    return offers(/^code_execution/) && !offers(INCLUDES_CODE) ? withOtherTool(tools) : tools;
  },
  message(event) {
    const isOpening = event.type === 'message_start';
    const { model, usage } = isOpening ? asObject(event.message) : event;
    return {
      model,
      tier: asObject(usage).service_tier === 'batch' ? 'batch' : asObject(usage).speed,
      usage,
      isOpening,
      output: 'delta' in event ? event.delta : event.content,
      freeRefusals: refusalsOf(event).map(({ category }) => FREE_REFUSALS.has(category)),
      failed: event.type === 'error',
    };
  },
  usage: usageOf,
  charges,
};

/** The totals cover the turns of the model that answered. They leave out compaction, advisors, and models that declined. */
function charges(usage: JsonObject): Charges {
  const iterations = asObjects(usage.iterations);
  const fallback = iterations.findLast(({ type }) => type === 'fallback_message');
  const isExtra = ({ type, model }: JsonObject) =>
    type === 'message' ? fallback && model !== fallback.model : type === 'compaction' || type === 'advisor_message';
  return {
    statedUsd: statedCost(usage).statedUsd,
    fallbackModel: asText(fallback?.model),
    extras: iterations.filter(isExtra).map((each) => ({ model: asText(each.model), usage: usageOf(each) })),
    tokenPercent: usage.inference_geo === 'us' ? US_PERCENT : 100,
  };
}

/** The refusals that led to a fallback, and the one that ended the message. */
function refusalsOf({ content, content_block, stop_details, delta }: JsonObject): JsonObject[] {
  const triggers = asObjects(content ?? [content_block]).map(({ trigger }) => trigger);
  return asObjects([...triggers, stop_details, asObject(delta).stop_details]);
}

/** Unlike other providers, Anthropic leaves cached tokens out of `input_tokens`. */
function usageOf(usage: JsonObject): Usage {
  return {
    input: asCount(usage.input_tokens),
    cachedInput: asCount(usage.cache_read_input_tokens),
    ...divide(asCount(usage.cache_creation_input_tokens), 'cacheWrite', {
      cacheWrite1h: asCount(asObject(usage.cache_creation).ephemeral_1h_input_tokens),
    }),
    output: asCount(usage.output_tokens),
    webSearch: asCount(asObject(usage.server_tool_use).web_search_requests),
  };
}
