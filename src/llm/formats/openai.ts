import { isObject } from '../../common/is-object.ts';
import { BadRequest } from '../fault.ts';
import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import type { RequestParams } from '../request-body.ts';
import { divide, type Usage } from '../usage.ts';
import type { Format } from './format.ts';

const usageKeys = (input: string, output: string) => ({
  input,
  output,
  inputDetails: `${input}_details`,
  outputDetails: `${output}_details`,
});
const CHAT_KEYS = usageKeys('prompt_tokens', 'completion_tokens');
const RESPONSES_KEYS = usageKeys('input_tokens', 'output_tokens');

/** Chat Completions, and the older Completions. */
export const chat: Format = {
  request(body) {
    refuseFlag(body, 'deferred');
    const bounds = [body.bound('max_completion_tokens'), body.bound('max_tokens')].filter(
      (bound) => bound !== undefined,
    );
    // Completions answers each prompt of a list. A list of numbers is one prompt, in token ids.
    const prompt = body.get('prompt');
    const prompts = Array.isArray(prompt) && typeof prompt[0] !== 'number' ? Math.max(prompt.length, 1) : 1;
    return {
      fallbacks: fallbacksOf(body),
      tier: body.name('service_tier'),
      maxOutput: bounds.length > 0 ? Math.max(...bounds) : undefined,
      answers: prompts * Math.max(body.copies('n'), body.copies('best_of')),
      askingForUsage: body.flag('stream') ? askForUsage(body) : undefined,
    };
  },
  message: ({ model, service_tier, usage, choices, error }) => ({
    model,
    tier: service_tier,
    usage,
    output: choices,
    failed: Boolean(error),
    isOnlyUsage: isObject(usage) && !error && Array.isArray(choices) && choices.length === 0,
  }),
  usage: (usage) => usageOf(usage, CHAT_KEYS),
};

export const responses: Format = {
  request(body) {
    refuseFlag(body, 'background');
    return {
      fallbacks: fallbacksOf(body),
      tier: body.name('service_tier'),
      maxOutput: body.bound('max_output_tokens'),
    };
  },
  message(message) {
    const response = isObject(message.response) ? message.response : message;
    return {
      model: response.model,
      tier: response.service_tier,
      usage: response.usage,
      // Other events repeat the text of the deltas.
      output: message.type === undefined ? message.output : message.delta,
      searches: {
        added: message.type === 'response.output_item.done' ? countSearches([message.item]) : 0,
        listed: countSearches(response.output),
      },
      failed: message.type === 'error' || response.status === 'failed' || Boolean(response.error),
    };
  },
  usage: (usage) => usageOf(usage, RESPONSES_KEYS),
};

export const embeddings: Format = {
  request: () => ({ maxOutput: 0 }),
  message: ({ model, usage, error }) => ({ model, usage, failed: Boolean(error) }),
  usage: (usage) => ({ input: asCount(usage.prompt_tokens) || asCount(usage.total_tokens) }),
};

/** The web search tool also opens pages, for which there is no fee. */
function countSearches(items: unknown): number {
  const calls = asObjects(items).filter(({ type }) => type === 'web_search_call');
  return calls.filter(({ action }) => (asObject(action).type ?? 'search') === 'search').length;
}

function askForUsage(body: RequestParams): Buffer | undefined {
  const options = body.object('stream_options');
  if (options.flag('include_usage')) return undefined;
  return body.bytesWith('stream_options', options.bytesWith('include_usage', 'true').toString());
}

function refuseFlag(body: RequestParams, key: string): void {
  if (!body.flag(key)) return;
  const message = `A call with ${key}: true cannot be metered, since its work goes on after the response. Leave ${key} out.`;
  throw new BadRequest('cannot-meter', message);
}

/** OpenRouter has `models`. Anthropic and LiteLLM have `fallbacks`. */
export function fallbacksOf(body: RequestParams): string[] {
  const listed = [body.get('models'), body.get('fallbacks')].filter(Array.isArray).flat();
  const named = [...listed, ...asObjects(listed).map(({ model }) => model)];
  return named.map(asText).filter((model) => model !== undefined);
}

function usageOf(usage: JsonObject, keys: typeof CHAT_KEYS): Usage {
  const input = asCount(usage[keys.input]);
  // Some compatible servers count reasoning only in the total.
  const output = Math.max(asCount(usage[keys.output]), input > 0 ? asCount(usage.total_tokens) - input : 0);
  const details = asObject(usage[keys.inputDetails]);
  const inputs = divide(input, 'input', {
    audioInput: asCount(details.audio_tokens),
    cacheWrite: asCount(details.cache_write_tokens),
    cachedInput: asCount(details.cached_tokens),
  });
  const audioOutput = asCount(asObject(usage[keys.outputDetails]).audio_tokens);
  return Object.assign(inputs, divide(output, 'output', { audioOutput }));
}
