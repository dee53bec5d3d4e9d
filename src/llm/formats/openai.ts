import { isObject } from '../../common/is-object.ts';
import { BadRequest } from '../fault.ts';
import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import type { RequestParams } from '../request-body.ts';
import { divide, type Usage } from '../usage.ts';
import type { Charges, Format } from './format.ts';
import { imageModelOf, imageUsageOf, paidChatTools, paidTools, toolUseOf } from './openai-tools.ts';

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
  tools: paidChatTools,
  message: ({ model, service_tier, usage, x_groq, choices, error }) => ({
    model,
    tier: service_tier,
    usage: usage ?? asObject(x_groq).usage,
    output: choices,
    failed: Boolean(error),
    isOnlyUsage: isObject(usage) && !error && Array.isArray(choices) && choices.length === 0,
  }),
  usage: (usage) => usageOf(usage, CHAT_KEYS),
  charges: statedCost,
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
  tools: paidTools,
  message(message) {
    const response = isObject(message.response) ? message.response : message;
    return {
      model: response.model,
      tier: response.service_tier,
      usage: response.usage,
      // Other events repeat the text of the deltas.
      output: message.type === undefined ? message.output : message.delta,
      toolUse: {
        added: toolUseOf(message.type === 'response.output_item.done' && [message.item]),
        listed: toolUseOf(response.output),
      },
      imageModel: imageModelOf(response.tools),
      imageUsage: imageUsageOf(response),
      failed: message.type === 'error' || response.status === 'failed' || Boolean(response.error),
    };
  },
  usage: (usage) => usageOf(usage, RESPONSES_KEYS),
  charges: statedCost,
};

export const embeddings: Format = {
  request: () => ({ maxOutput: 0 }),
  message: ({ model, usage, error }) => ({ model, usage, failed: Boolean(error) }),
  usage: (usage) => ({ input: asCount(usage.prompt_tokens) || asCount(usage.total_tokens) }),
  charges: statedCost,
};

const TICKS_PER_USD = 1e10;

/** OpenRouter states `cost`, Perplexity `cost.total_cost`, and xAI `cost_in_usd_ticks`. */
export function statedCost({ cost, cost_in_usd_ticks: ticks, is_byok, cost_details }: JsonObject): Charges {
  if (isAmount(ticks)) return { statedUsd: ticks / TICKS_PER_USD };
  const own = isObject(cost) ? cost.total_cost : cost;
  // With the service's own key for the model's provider, `cost` is only OpenRouter's fee.
  const upstream = is_byok === true ? asObject(cost_details).upstream_inference_cost : 0;
  return { statedUsd: isAmount(own) && isAmount(upstream) ? own + upstream : undefined };
}

function isAmount(value: unknown): value is number {
  return typeof value === 'number' && value >= 0;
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
  const lists = [body.get('models'), body.get('fallbacks')].filter(Array.isArray);
  if (lists.length === 0) return [];
  const listed = lists.flat();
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
    // Moonshot and DeepSeek have keys of their own.
    cachedInput: asCount(details.cached_tokens ?? usage.cached_tokens ?? usage.prompt_cache_hit_tokens),
    imageInput: asCount(details.image_tokens),
    videoInput: asCount(details.video_tokens),
  });
  const { audio_tokens, image_tokens } = asObject(usage[keys.outputDetails]);
  const outputs = divide(output, 'output', { audioOutput: asCount(audio_tokens), imageOutput: asCount(image_tokens) });
  return Object.assign(inputs, outputs);
}
