import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import { divide, type Usage } from '../usage.ts';
import type { Format } from './format.ts';
import { fallbacksOf } from './openai.ts';

/** Messages. What changes its price is `speed`: its `service_tier` draws on capacity that was bought beforehand. */
export const anthropic: Format = {
  request: (body) => ({ fallbacks: fallbacksOf(body), tier: body.name('speed'), maxOutput: body.bound('max_tokens') }),
  message(event) {
    const isOpening = event.type === 'message_start';
    const { model, usage } = isOpening ? asObject(event.message) : event;
    return {
      model,
      tier: asObject(usage).speed,
      usage,
      isOpening,
      output: 'delta' in event ? event.delta : event.content,
      failed: event.type === 'error',
    };
  },
  usage: usageOf,
  extras: (usage) =>
    asObjects(usage.iterations)
      .filter(({ type }) => type === 'compaction' || type === 'advisor_message')
      .map((iteration) => ({ model: asText(iteration.model), usage: usageOf(iteration) })),
};

/** Unlike other providers, Anthropic leaves cached tokens out of `input_tokens`. */
function usageOf(usage: JsonObject): Usage {
  return {
    input: asCount(usage.input_tokens),
    cachedInput: asCount(usage.cache_read_input_tokens),
    ...divide(asCount(usage.cache_creation_input_tokens), 'cacheWrite', {
      cacheWrite1h: asCount(asObject(usage.cache_creation).ephemeral_1h_input_tokens),
    }),
    output: asCount(usage.output_tokens),
    webSearches: asCount(asObject(usage.server_tool_use).web_search_requests),
  };
}
