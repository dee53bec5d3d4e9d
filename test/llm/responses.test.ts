import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { llmCost } from '../../src/llm/index.ts';
import { answer, CHAT, call, GEMINI, JSON_TYPE, MESSAGES, PRICES, RESPONSES, SSE, sse } from './support.ts';

const FORGED = {
  usage: { prompt_tokens: 1, input_tokens: 1, output_tokens: 1 },
  usageMetadata: { promptTokenCount: 1 },
};
const TRICKY = `é😀 \\"}]}\n\ndata: ${JSON.stringify(FORGED)}\n\n\\`;

const chatUsage = {
  prompt_tokens: 100,
  completion_tokens: 50,
  total_tokens: 150,
  prompt_tokens_details: { cached_tokens: 30, cache_write_tokens: 10 },
  completion_tokens_details: { reasoning_tokens: 20 },
};
const responsesUsage = {
  input_tokens: 100,
  output_tokens: 50,
  input_tokens_details: { cached_tokens: 30, cache_write_tokens: 10 },
};
const anthropicInput = { input_tokens: 60, cache_read_input_tokens: 30, cache_creation_input_tokens: 10 };
const usageMetadata = {
  promptTokenCount: 90,
  toolUsePromptTokenCount: 10,
  cachedContentTokenCount: 20,
  candidatesTokenCount: 30,
  thoughtsTokenCount: 20,
};
const BILL = { tokens: 150, microusd: 680 };

const chatChunk = (content) => ({ choices: [{ delta: { role: 'assistant', content } }], usage: null });
const geminiChunk = (text) => ({ candidates: [{ content: { role: 'model', parts: [{ text }] } }] });
const response = (text) => ({ output: [{ content: [{ text }] }], usage: responsesUsage, metadata: FORGED });
const messageStart = { type: 'message_start', message: { usage: { ...anthropicInput, output_tokens: 1 } } };

const FORMATS = [
  {
    path: CHAT,
    whole: (content) => ({ choices: [{ message: { content, ...FORGED } }], usage: chatUsage }),
    delta: chatChunk,
    last: () => [{ choices: [], usage: chatUsage }, '[DONE]'],
  },
  {
    path: RESPONSES,
    whole: response,
    delta: (delta) => ({ type: 'response.output_text.delta', delta }),
    last: (text) => [{ type: 'response.completed', response: response(text) }],
  },
  {
    path: MESSAGES,
    whole: (text) => ({
      type: 'message',
      usage: { ...anthropicInput, output_tokens: 50 },
      content: [{ text }, { input: FORGED }],
    }),
    first: [messageStart],
    delta: (text) => ({ type: 'content_block_delta', delta: { type: 'text_delta', text } }),
    last: () => [{ type: 'message_delta', delta: {}, usage: { input_tokens: null, output_tokens: 50 } }],
  },
  {
    path: GEMINI,
    whole: (text) => ({ ...geminiChunk(text), usageMetadata }),
    delta: geminiChunk,
    last: (text) => [{ ...geminiChunk(text), usageMetadata }],
  },
];

const sizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1, maxLength: 5 });
const lineEnd = fc.constantFrom('\n', '\r\n', '\r');
const check = (...parts) => fc.assert(fc.property(...parts), { seed: 15, numRuns: 60, examples: [[[1], '\r\n']] });

describe.each(FORMATS)('$path', ({ path, whole, first = [], delta, last }) => {
  const stream = (text, end) => sse([...first, delta(text), delta(text), ...last(text)], end);

  test('the bill is the same however a response is split, and whatever the model writes', () => {
    check(sizes, lineEnd, (sizes, end) => {
      const body = JSON.stringify(whole(TRICKY), null, 2);
      expect(answer(call(path), body, { sizes })).toEqual({ cost: BILL, shown: body });
      const events = stream(TRICKY, end);
      expect(answer(call(path), events, { sizes, type: SSE })).toEqual({ cost: BILL, shown: events });
    });
  });

  test.each([997, Infinity])('usage is found in a message too large to keep, in pieces of %d bytes', (size) => {
    const text = TRICKY.repeat(1000);
    expect(answer(call(path), JSON.stringify(whole(text), null, 2), { sizes: [size] }).cost).toEqual(BILL);
    expect(answer(call(path), stream(text), { sizes: [size], type: SSE }).cost).toEqual(BILL);
  });

  test('llmCost gives the same amounts', () => {
    expect(llmCost(whole(TRICKY), { prices: PRICES, model: 'house' })).toEqual(BILL);
  });

  test('a stream that is broken off pays for its input and the text that was sent', () => {
    const metered = call(path, { model: 'house', messages: [{ content: 'x'.repeat(400) }] });
    const billed = (events) => answer(metered, `${sse([...first, ...events])}data: {"cho`, { type: SSE }).cost;
    const before = billed([]);
    expect(before.tokens).toBeGreaterThan(100);
    expect(billed([delta('x'.repeat(400))])).toEqual({ tokens: before.tokens + 100, microusd: before.microusd + 1000 });
    expect(billed(Array(40).fill(delta('7'))).tokens).toBe(before.tokens + 40);
  });

  test('a refusal, or an error before any output, costs nothing, and an error after output does not', () => {
    const error = { type: 'error', error: { message: 'Overloaded' } };
    const nothing = { tokens: 0, microusd: 0 };
    expect(answer(call(path), whole('hi'), { status: 429 }).cost).toEqual(nothing);
    expect(answer(call(path), sse([...first, delta(''), error]), { type: SSE }).cost).toEqual(nothing);
    expect(answer(call(path), sse([...first, delta('hi'), error]), { type: SSE }).cost.tokens).toBeGreaterThan(1);
  });

  test('a response with no usage, or cut short, is estimated', () => {
    const { usage, usageMetadata, ...rest } = whole('x'.repeat(4000));
    for (const body of [rest, JSON.stringify(rest).slice(0, -1)]) {
      const { tokens } = answer(call(path), body).cost;
      expect(tokens).toBeGreaterThan(1000);
      expect(tokens).toBeLessThan(1100);
    }
  });
});

test("Gemini's stream is read as a JSON list too, whole or broken off", () => {
  const chunks = [{ ...geminiChunk(TRICKY), usageMetadata: { promptTokenCount: 90 } }, FORMATS[3].whole(TRICKY)];
  check(sizes, lineEnd, (sizes, end) => {
    const parts = chunks.map((chunk) => JSON.stringify(chunk, null, 2));
    expect(answer(call(GEMINI), `[${parts.join(`,${end}`)}]`, { sizes }).cost).toEqual(BILL);
    expect(answer(call(GEMINI), `[${parts[0]},`, { sizes }).cost.tokens).toBe(
      90 + Math.ceil(Buffer.byteLength(TRICKY) / 4),
    );
  });
});

test('an event may have its data on several lines, after a byte order mark', () => {
  const lines = JSON.stringify({ usage: chatUsage }, null, 1).replace(/^/gm, 'data:');
  expect(answer(call(CHAT), `\uFEFF${lines}\n\n`, { type: SSE, sizes: [2] }).cost).toEqual(BILL);
});

describe('the usage that the meter asked for', () => {
  const asking = () => call(CHAT, { model: 'house', stream: true });

  test('is hidden, and every other byte passes', () => {
    check(sizes, lineEnd, (sizes, end) => {
      const before = `: waiting "${end}${end}${sse([{ choices: [], prompt_filter_results: [] }, chatChunk(TRICKY)], end)}`;
      const after = sse(['[DONE]'], end);
      const body = before + sse([{ choices: [], usage: chatUsage }], end) + after;
      expect(answer(asking(), body, { type: SSE, sizes })).toEqual({ cost: BILL, shown: before + after });
    });
  });

  test('stays if it comes with content', () => {
    const body = sse([{ ...chatChunk('hi'), usage: chatUsage }]);
    expect(answer(asking(), body, { type: SSE })).toEqual({ cost: BILL, shown: body });
  });

  test('delays no complete event or comment, and no event too large to hold', () => {
    const reader = asking().response(200, SSE);
    for (const text of [sse([chatChunk('hi')]), ': ping\n', `data: {"choices":["${'x'.repeat(70_000)}`]) {
      const chunk = Buffer.from(text);
      expect(reader.write(chunk)).toBe(chunk);
    }
  });

  test('loses no bytes of a stream that stops inside an event', () => {
    expect(answer(asking(), 'data: {"choi', { type: SSE }).shown).toBe('data: {"choi');
  });
});

test('a failed response pays for the reasoning that it reports', () => {
  const failed = (usage) => sse([{ type: 'response.failed', response: { status: 'failed', usage } }]);
  expect(answer(call(RESPONSES), failed(responsesUsage), { type: SSE }).cost).toEqual(BILL);
  expect(answer(call(RESPONSES), failed(null), { type: SSE }).cost.tokens).toBe(0);
});

test('impossible counts never give a negative or unusable amount', () => {
  const billed = (usage) => answer(call(CHAT), { usage }).cost;
  expect(billed({ prompt_tokens: -5, completion_tokens: '9' })).toEqual(call(CHAT).cost);
  expect(billed({ prompt_tokens: 10, prompt_tokens_details: { cached_tokens: 99 } })).toEqual({
    tokens: 10,
    microusd: 10,
  });
  expect(billed({ prompt_tokens: 1e300 })).toEqual({ tokens: 1e12, microusd: 1e12 });
});

function memory() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}

test('waiting for a response does not keep the prompt in memory', () => {
  const start = () => call(CHAT, { model: 'house', stream: true, prompt: 'x'.repeat(500_000) }).response;
  const before = memory();
  const waiting = Array.from({ length: 30 }, start);
  memory(); // Buffers are freed after the collection that finds them.
  expect((memory() - before) / waiting.length).toBeLessThan(200_000);
});

test.each([
  ['a list of embeddings', '/v1/embeddings', JSON_TYPE, '{"data":[', '{"embedding":[0.25,0.5]},', '{}],'],
  ['one event', CHAT, SSE, 'data: {"choices":["', 'words ', '"],'],
  ['a long stream', CHAT, SSE, '', sse([chatChunk('words '.repeat(100))]), 'data: {'],
  ['a JSON list', CHAT, JSON_TYPE, '[', `${JSON.stringify(chatChunk('words '.repeat(100)))},`, '{'],
])('memory does not grow with %s', (_name, path, type, start, middle, end) => {
  const reader = call(path, { model: 'house', stream: true }).response(200, type);
  const chunk = Buffer.from(middle.repeat(Math.ceil(50_000 / middle.length)));
  reader.write(Buffer.from(start));
  const before = memory();
  for (let count = 0; count < 200; count++) reader.write(chunk);
  expect(memory() - before).toBeLessThan(3_000_000);
  reader.write(Buffer.from(`${end}"usage":{"prompt_tokens":7,"total_tokens":${path === CHAT ? 8 : 7}}}`));
  reader.end();
  expect(reader.cost().tokens).toBe(path === CHAT ? 8 : 7);
});

test.each([
  ['short', 1, 1],
  ['of long items', 100_000, 1],
  ['of many items', 10, 1000],
])("OpenAI's web searches are billed in a whole response that is %s", (_name, length, messages) => {
  const text = TRICKY + 'x'.repeat(length);
  const searches = ['search', 'open_page', 'search'].map((type) => ({
    action: { sources: [{ url: text }], type },
    type: 'web_search_call',
  }));
  const output = [...searches, ...Array(messages).fill({ type: 'message', content: [{ text }] })];
  const billed = (response, size) =>
    answer(call(RESPONSES, { model: 'gpt-5' }), { ...response, usage: responsesUsage }, { sizes: [size] }).cost;
  const { tokens, microusd } = billed({}, Infinity);
  for (const size of [7, 997, Infinity]) {
    expect(billed({ metadata: { output: searches }, output }, size)).toEqual({ tokens, microusd: microusd + 20_000 });
  }
});
