// What the providers send, written from the types in their official clients. Nothing here comes from src/llm.

export type Api = 'chat' | 'responses' | 'embeddings' | 'anthropic' | 'gemini';

/** A call's tokens. Each is in exactly one of these counts, however its provider groups them. */
export interface Tokens {
  fresh: number;
  cached: number;
  cacheWrite: number;
  visible: number;
  reasoning: number;
}

export interface Completion {
  model: string;
  /** The model's text, as it is streamed. */
  pieces: string[];
  tokens: Tokens;
  /** Whether a Chat Completions request had `stream_options.include_usage`. */
  includeUsage?: boolean;
}

interface Format {
  whole(completion: Completion): object;
  /** The server-sent events before the text, one for each of its pieces, and those after it. */
  stream?(completion: Completion): { head: string[]; text: string[]; tail: string[] };
  error(status: number): object;
  /** The event that ends a stream which fails. */
  errorEvent?: string;
}

export const inputOf = (tokens: Tokens) => tokens.fresh + tokens.cached + tokens.cacheWrite;
export const outputOf = (tokens: Tokens) => tokens.visible + tokens.reasoning;
export const totalOf = (tokens: Tokens) => inputOf(tokens) + outputOf(tokens);

export const FAILURE = 'The model is unavailable.';
const CREATED = 1_790_000_000;

const data = (value: object, end = '\n\n') => `data: ${JSON.stringify(value)}${end}`;
const named = (type: string, value = {}) => `event: ${type}\n${data({ type, ...value })}`;

const openAiError = () => ({ error: { message: FAILURE, type: 'server_error', param: null, code: null } });

function openAiUsage(tokens: Tokens, input: string, output: string) {
  return {
    [`${input}_tokens`]: inputOf(tokens),
    [`${output}_tokens`]: outputOf(tokens),
    total_tokens: totalOf(tokens),
    [`${input}_tokens_details`]: { cached_tokens: tokens.cached, cache_write_tokens: tokens.cacheWrite },
    [`${output}_tokens_details`]: { reasoning_tokens: tokens.reasoning },
  };
}

const chat: Format = {
  whole: ({ model, pieces, tokens }) => ({
    id: 'chatcmpl-1',
    object: 'chat.completion',
    created: CREATED,
    model,
    choices: [
      { index: 0, message: { role: 'assistant', content: pieces.join(''), refusal: null }, finish_reason: 'stop' },
    ],
    usage: openAiUsage(tokens, 'prompt', 'completion'),
  }),
  stream({ model, pieces, tokens, includeUsage }) {
    const chunk = (choices: object[], usage = includeUsage ? null : undefined) =>
      data({ id: 'chatcmpl-1', object: 'chat.completion.chunk', created: CREATED, model, choices, usage });
    const delta = (delta: object, finish_reason = null) => chunk([{ index: 0, delta, logprobs: null, finish_reason }]);
    const usage = includeUsage ? [chunk([], openAiUsage(tokens, 'prompt', 'completion'))] : [];
    return {
      head: [delta({ role: 'assistant', content: '' })],
      text: pieces.map((content) => delta({ content })),
      tail: [delta({}, 'stop'), ...usage, 'data: [DONE]\n\n'],
    };
  },
  error: openAiError,
  errorEvent: data(openAiError()),
};

const outputText = (text: string) => ({ type: 'output_text', text, annotations: [] });
const outputItem = (status: string, content: object[]) => ({
  id: 'msg_1',
  type: 'message',
  role: 'assistant',
  status,
  content,
});

const responses: Format = {
  whole: ({ model, pieces, tokens }) => ({
    id: 'resp_1',
    object: 'response',
    created_at: CREATED,
    status: 'completed',
    error: null,
    model,
    output: [outputItem('completed', [outputText(pieces.join(''))])],
    usage: openAiUsage(tokens, 'input', 'output'),
  }),
  stream(completion) {
    let sequence = 0;
    const event = (type: string, value: object) => named(`response.${type}`, { sequence_number: sequence++, ...value });
    const response = responses.whole(completion);
    const text = completion.pieces.join('');
    const place = { item_id: 'msg_1', output_index: 0, content_index: 0 };
    return {
      head: [
        event('created', { response: { ...response, status: 'in_progress', output: [], usage: null } }),
        event('output_item.added', { output_index: 0, item: outputItem('in_progress', []) }),
        event('content_part.added', { ...place, part: outputText('') }),
      ],
      text: completion.pieces.map((delta) => event('output_text.delta', { ...place, delta })),
      tail: [
        event('output_text.done', { ...place, text }),
        event('content_part.done', { ...place, part: outputText(text) }),
        event('output_item.done', { output_index: 0, item: outputItem('completed', [outputText(text)]) }),
        event('completed', { response }),
      ],
    };
  },
  error: openAiError,
  errorEvent: named('error', { code: 'server_error', message: FAILURE, param: null }),
};

const embeddings: Format = {
  whole: ({ model, tokens }) => ({
    object: 'list',
    data: [{ object: 'embedding', index: 0, embedding: Array.from({ length: 64 }, (_, index) => Math.sin(index)) }],
    model,
    usage: { prompt_tokens: inputOf(tokens), total_tokens: inputOf(tokens) },
  }),
  error: openAiError,
};

const anthropicInput = (tokens: Tokens) => ({
  input_tokens: tokens.fresh,
  cache_creation_input_tokens: tokens.cacheWrite,
  cache_read_input_tokens: tokens.cached,
});
const anthropicOutput = (tokens: Tokens) => ({
  output_tokens: outputOf(tokens),
  output_tokens_details: { thinking_tokens: tokens.reasoning },
});
const anthropicError = (type: string) => ({ type: 'error', error: { type, message: FAILURE } });

const anthropic: Format = {
  whole: ({ model, pieces, tokens }) => ({
    id: 'msg_1',
    type: 'message',
    role: 'assistant',
    model,
    content: [{ type: 'text', text: pieces.join('') }],
    stop_reason: 'end_turn',
    stop_sequence: null,
    usage: { ...anthropicInput(tokens), ...anthropicOutput(tokens) },
  }),
  stream(completion) {
    const { pieces, tokens } = completion;
    const usage = { ...anthropicInput(tokens), output_tokens: 1 };
    // The last counts are totals. They may repeat the input's, or have null in their place.
    const nulls = { input_tokens: null, cache_creation_input_tokens: null, cache_read_input_tokens: null };
    const input = pieces.length % 2 ? anthropicInput(tokens) : nulls;
    return {
      head: [
        named('message_start', { message: { ...anthropic.whole(completion), content: [], stop_reason: null, usage } }),
        named('content_block_start', { index: 0, content_block: { type: 'text', text: '' } }),
        named('ping'),
      ],
      text: pieces.map((text) => named('content_block_delta', { index: 0, delta: { type: 'text_delta', text } })),
      tail: [
        named('content_block_stop', { index: 0 }),
        named('message_delta', {
          delta: { stop_reason: 'end_turn', stop_sequence: null },
          usage: { ...input, ...anthropicOutput(tokens) },
        }),
        named('message_stop'),
      ],
    };
  },
  error: (status) => anthropicError({ 400: 'invalid_request_error', 429: 'rate_limit_error' }[status] ?? 'api_error'),
  errorEvent: named('error', anthropicError('overloaded_error')),
};

/** Gemini leaves out a count of 0. */
function geminiChunk(model: string, text: string, tokens?: Tokens, finishReason?: string) {
  return {
    candidates: [{ content: { role: 'model', parts: [{ text }] }, finishReason, index: 0 }],
    usageMetadata: tokens && {
      promptTokenCount: inputOf(tokens),
      cachedContentTokenCount: tokens.cached || undefined,
      candidatesTokenCount: tokens.visible || undefined,
      thoughtsTokenCount: tokens.reasoning || undefined,
      totalTokenCount: totalOf(tokens),
    },
    modelVersion: model,
    responseId: 'r1',
  };
}

function geminiError(code: number) {
  const status = { 400: 'INVALID_ARGUMENT', 429: 'RESOURCE_EXHAUSTED' }[code] ?? 'INTERNAL';
  return { error: { code, message: FAILURE, status } };
}

const gemini: Format = {
  whole: ({ model, pieces, tokens }) => geminiChunk(model, pieces.join(''), tokens, 'STOP'),
  stream({ model, pieces, tokens }) {
    // Some streams have running totals in every chunk, and others have counts only in the last.
    const soFar = (count: number) =>
      pieces.length % 2 ? { ...tokens, visible: Math.ceil((tokens.visible * count) / pieces.length) } : undefined;
    return {
      head: [],
      text: pieces.map((text, index) => data(geminiChunk(model, text, soFar(index + 1)), '\r\n\r\n')),
      tail: [data(geminiChunk(model, '', tokens, 'STOP'), '\r\n\r\n')],
    };
  },
  error: geminiError,
  errorEvent: data(geminiError(500), '\r\n\r\n'),
};

export const FORMATS: Record<Api, Format> = { chat, responses, embeddings, anthropic, gemini };
