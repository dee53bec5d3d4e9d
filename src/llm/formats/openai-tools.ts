import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import type { RequestParams } from '../request-body.ts';
import { divide, type Fee, type Usage } from '../usage.ts';
import { type PaidTools, withOtherTool } from './format.ts';

export const DEFAULT_IMAGE_MODEL = 'gpt-image-1';

/** OpenAI's count of tokens for a square image of each quality. An oblong one has up to half as many again. */
const IMAGE_TOKENS = new Map<unknown, number>([
  ['low', 272],
  ['medium', 1056],
]);
const HIGH_IMAGE_TOKENS = 4160;

/** The tools of a Responses request that are billed beyond their tokens. `browser_search` is Groq's, and `x_search` xAI's. */
export function paidTools(body: RequestParams): PaidTools {
  const tools = asObjects(body.get('tools'));
  const paid = { fees: tools.flatMap((tool) => feeOf(tool) ?? []), imageModel: imageModelOf(tools) };
  return tools.some(({ type }) => type === 'browser_search' || type === 'x_search') ? withOtherTool(paid) : paid;
}

/** As `paidTools`, for Chat Completions, whose responses count no use of any tool. */
export function paidChatTools(body: RequestParams): PaidTools {
  const searches = body.get('web_search_options');
  const paid: PaidTools = searches ? { fees: ['webSearch'], assumed: { webSearch: 1 } } : { fees: [] };
  const isPaid = (tool: JsonObject) => feeOf(tool) || tool.type === 'browser_search';
  return asObjects(body.get('tools')).some(isPaid) ? withOtherTool(paid) : paid;
}

/** A response repeats the request's tools. */
export function imageModelOf(tools: unknown): string | undefined {
  const tool = asObjects(tools).find(({ type }) => type === 'image_generation');
  return tool && (asText(tool.model) ?? DEFAULT_IMAGE_MODEL);
}

/** What the items of a response's `output` used. The tokens of images are an estimate. */
export function toolUseOf(items: unknown): Usage {
  const use: Partial<Record<Fee | 'imageOutput', number>> = {};
  for (const item of asObjects(items)) {
    const fee = feeOf(item);
    // The web search tool also opens pages, for which there is no fee.
    const isFree = fee === 'webSearch' && (asObject(item.action).type ?? 'search') !== 'search';
    if (fee && !isFree) use[fee] = (use[fee] ?? 0) + 1;
    if (item.type === 'image_generation_call' && item.status !== 'failed') {
      const tokens = IMAGE_TOKENS.get(item.quality) ?? HIGH_IMAGE_TOKENS;
      use.imageOutput = (use.imageOutput ?? 0) + tokens * ((item.size ?? '1024x1024') === '1024x1024' ? 1 : 1.5);
    }
  }
  return use;
}

/** What the image model used, if the response reports it. */
export function imageUsageOf(response: JsonObject): Usage | undefined {
  const usage = asObject(asObject(response.tool_usage).image_gen);
  if (asCount(usage.output_tokens) === 0) return undefined;
  const imageInput = asCount(asObject(usage.input_tokens_details).image_tokens);
  const output = asCount(asObject(usage.output_tokens_details).text_tokens);
  return {
    ...divide(asCount(usage.input_tokens), 'input', { imageInput }),
    ...divide(asCount(usage.output_tokens), 'imageOutput', { output }),
  };
}

/** Takes a tool such as `file_search`, or a use of one, such as `file_search_call`. */
function feeOf({ type, environment }: JsonObject): Fee | undefined {
  if (typeof type !== 'string') return undefined;
  if (type.startsWith('web_search')) return 'webSearch';
  if (type.startsWith('file_search')) return 'fileSearch';
  const hasContainer =
    type.startsWith('code_interpreter') || asText(asObject(environment).type)?.startsWith('container');
  return hasContainer ? 'codeInterpreter' : undefined;
}
