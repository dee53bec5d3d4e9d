import { isObject, type JsonObject } from './json.ts';

/** About right for English. No tokenizer makes more than one token of a byte. */
export const BYTES_PER_TOKEN = 4;
/** About what providers count for a photograph or a page. */
const TOKENS_PER_FILE = 1500;
/** Providers add instructions of their own to a request that has tools. */
const TOKENS_FOR_TOOLS = 1000;

const keys = (list: string): ReadonlySet<string> => new Set(list.split(' '));

/** The keys that lead from a request to the parts of its messages. Under any other key, such as a tool's arguments, all is text. */
const LEADS_TO_PARTS = keys('messages contents content parts output source requests system');
/** A part's key for an image, a sound or a document: inline, or by its address or id. */
const FILE = keys(
  'image_url audio input_audio audio_url video_url file file_id file_url file_data fileData inline_data inlineData',
);
/** A request's keys for input that the provider stores or fetches. */
const STORED = keys(
  'previous_response_id conversation cachedContent cached_content container thread mcp_servers web_search_options',
);
/** Gemini's key for tools that the client runs. */
const DECLARATIONS = keys('functionDeclarations function_declarations');

export interface InputSize {
  readonly estimate: number;
  /** The most tokens that the request's own text can make. */
  readonly most: number;
  /** Whether there is input whose size the request does not show: files, stored context, or the results of the provider's tools. */
  readonly hasUnseen: boolean;
}

/** Sizes a request of any format, since they all lay out their messages in much the same way. */
export function inputSize(request: JsonObject): InputSize {
  let bytes = 0;
  let values = 0;
  let files = 0;
  let hasUnseen = isObject(request.prompt);

  function add(value: unknown, mayBePart: boolean): void {
    values++;
    if (typeof value === 'string') bytes += Buffer.byteLength(value);
    else if (typeof value === 'number') bytes += Math.max(BYTES_PER_TOKEN, String(value).length);
    else if (Array.isArray(value)) for (const item of value) add(item, mayBePart);
    else if (isObject(value)) addObject(value, mayBePart);
  }

  function addObject(object: JsonObject, mayBePart: boolean): void {
    if (mayBePart && object.type === 'item_reference') hasUnseen = true;
    for (const key of Object.keys(object)) {
      const value = object[key];
      if (!mayBePart) bytes += Buffer.byteLength(key);
      if (mayBePart && value && isFile(object, key)) files++;
      else add(value, mayBePart && LEADS_TO_PARTS.has(key));
    }
  }

  for (const [key, value] of Object.entries(request)) {
    if (value && STORED.has(key)) hasUnseen = true;
    add(value, key === 'input' || LEADS_TO_PARTS.has(key));
  }
  const tools = [request.tools ?? request.functions ?? []].flat();
  return {
    estimate: Math.max(1, Math.ceil(bytes / BYTES_PER_TOKEN)) + files * TOKENS_PER_FILE,
    // Each value may bring a role's marker or some punctuation with it.
    most: bytes + 4 * values + files * TOKENS_PER_FILE + (tools.length > 0 ? TOKENS_FOR_TOOLS : 0) + 1,
    hasUnseen: hasUnseen || files > 0 || tools.some(isRunByProvider),
  };
}

function isFile(part: JsonObject, key: string): boolean {
  return FILE.has(key) || (key === 'data' && part.type === 'base64') || (key === 'url' && part.type === 'url');
}

function isRunByProvider(tool: unknown): boolean {
  if (!isObject(tool)) return false;
  if (tool.type) return tool.type !== 'function' && tool.type !== 'custom';
  return !('name' in tool) && !Object.keys(tool).every((key) => DECLARATIONS.has(key));
}

const GENERATED_TEXT = keys(
  'content text thinking reasoning reasoning_content refusal transcript arguments partial_json code',
);
/** A tool call's arguments, where they come as an object. */
const GENERATED_OBJECT = keys('args input');
const MAX_DEPTH = 64;

/** The length of what the model wrote in a part of a response, without the ids, roles and files around it. */
export function generatedLength(value: unknown, key = 'text', depth = 0): number {
  const isArguments = GENERATED_OBJECT.has(key);
  if (typeof value !== 'object' || value === null) {
    return value != null && (isArguments || GENERATED_TEXT.has(key)) ? String(value).length : 0;
  }
  if (depth > MAX_DEPTH) return 0;
  let length = 0;
  for (const [innerKey, inner] of Object.entries(value)) {
    length += generatedLength(inner, isArguments ? key : innerKey, depth + 1) + (isArguments ? innerKey.length : 0);
  }
  return length;
}
