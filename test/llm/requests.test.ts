import { describe, expect, test } from 'vitest';
import { createMeter } from '../../src/llm/meter.ts';
import { answer, CHAT, call, faultOf, GEMINI, MESSAGES, meter, RESPONSES, SSE } from './support.ts';

describe('asking for usage', () => {
  const start = '{ "seed": 12345678901234567890, "2":"é\\u00e9", "model":"house", "stream":true';

  test.each([
    [' }\n', ' ,"stream_options":{"include_usage":true}}\n'],
    [',"stream_options": null,"n":1}', ',"stream_options":{"include_usage":true},"n":1}'],
    [',"stream_options":{"x":1}}', ',"stream_options":{"x":1,"include_usage":true}}'],
    [',"stream_opti\\u006fns":{"include_usage":false,"x":1}}', ',"stream_opti\\u006fns":{"include_usage":true,"x":1}}'],
  ])('changes nothing else in a body that ends %j', (end, sent) => {
    const metered = call(CHAT, start + end);
    expect(metered.body.toString()).toBe(start + sent);
    expect(metered.response(200, SSE).alters).toBe(true);
  });

  test.each([
    [CHAT, { stream: false }],
    [CHAT, { stream: true, stream_options: { include_usage: true } }],
    [RESPONSES, { stream: true }],
    [MESSAGES, { stream: true }],
  ])('is not needed for %s with %j', (path, settings) => {
    const body = Buffer.from(JSON.stringify({ model: 'house', ...settings }));
    const metered = meter.read(path, body);
    expect(metered.body).toBe(body);
    expect(metered.response(200, SSE).alters).toBe(false);
  });
});

test.each([
  [CHAT, '{"model":"house","model":"cheap"}', 'is repeated'],
  [CHAT, '{"model":"cheap","m\\u006fdel":"house"}', 'is repeated'],
  [CHAT, '{"model":"cheap","Model":"house"}', 'is repeated'],
  [CHAT, '{"model":"house","ſtream":true}', 'must be spelt "stream"'],
  [CHAT, '{"model":"house","stream":"true"}', 'stream must be true or false'],
  [CHAT, '{"model":"house","stream":1}', 'stream must be true or false'],
  [CHAT, '{"stream":true,"stream_options":{"include_usage":false,"include_usage":true}}', 'is repeated'],
  [CHAT, '{"stream":true,"stream_options":[]}', 'must be an object'],
  [CHAT, '{"model":"house","n":"50"}', 'n must be a whole number'],
  [CHAT, '{"model":["house"]}', 'model must be text'],
  [GEMINI, '{"generationConfig":{},"generation_config":{}}', 'is repeated'],
  [GEMINI, '{"generationConfig":{"maxOutputTokens":1,"max_output_tokens":9}}', 'is repeated'],
  [RESPONSES, '{"model":"house","background":true}', 'Leave background out'],
])('%s refuses %s, which could hide part of the bill', (path, body, words) => {
  expect(faultOf(path, body)).toMatchObject({ status: 400, message: expect.stringContaining(words) });
});

test.each([
  ['is not JSON', '{"input": secret}', 'one JSON object'],
  ['is a list', '["secret"]', 'one JSON object'],
  ['is empty', '', 'one JSON object'],
  ['is not UTF-8', Buffer.from('{"input":"secret\xff"}', 'latin1'), 'UTF-8'],
  ['is nested too deeply', `{"input":"secret","a":${'['.repeat(10_000)}`, '128 levels'],
  ['has too many values', `{"input":["secret"${',1'.repeat(1_000_001)}]}`, '1000000 values'],
])('a body that %s is refused without quoting it', (_name, body, words) => {
  const { code, message } = faultOf(CHAT, body);
  expect(code).toBe('invalid-body');
  expect(message).toContain(words);
  expect(message).not.toContain('secret');
});

test.each([
  '/v1/messages/count_tokens?beta=true',
  '/v1/responses/input_tokens',
  '/v1/moderations',
  '/v1beta/models/house:countTokens',
])('%s is free', (path) => {
  expect(meter.isFree(path)).toBe(true);
  expect(answer(call(path), { usage: { input_tokens: 5 } }).cost).toEqual({ tokens: 0, microusd: 0 });
});

test.each([
  '/v1/images/generations',
  '/v1/audio/speech',
  '/v1/batches',
  '/v1/messages/batches',
  '/v1/chat/completions;/moderations',
  '/v1/chat/completions%3F/moderations',
  '/openai/deployments/cheap/../house/chat/completions',
])('%s is refused, not passed for nothing', (path) => {
  expect(meter.isFree(path)).toBe(false);
  expect(faultOf(path, { model: 'house' }).code).toBe('cannot-meter');
});

describe('the estimate', () => {
  const base64 = 'A'.repeat(400_000);
  const user = (part) => ({ model: 'gpt-4o', max_tokens: 1, messages: [{ role: 'user', content: [part] }] });

  test.each([
    ['words', 'the ', 1000],
    ['digits', '1234', 2000],
    ['capitals and symbols', 'X+Q/', 2000],
    ['Chinese', '語', 1500],
    ['Chinese in escapes', '\\u8a9e', 1500],
    ['emoji in escapes', '\\ud83d\\ude00', 2000],
  ])('counts 1,000 times some %s (%s) as %d tokens, also for a stream that is broken off', (_name, text, tokens) => {
    const metered = call(CHAT, `{"model":"house","messages":[{"content":"${text.repeat(1000)}"}]}`);
    expect(metered.cost.tokens).toBeCloseTo(tokens, -1);
    expect(answer(metered, '', { type: SSE }).cost).toEqual(metered.cost);
  });

  test('holds a token for each byte', () => {
    const { cost, upTo } = call(CHAT, { ...user({ text: '語'.repeat(4000) }), model: 'house' });
    expect(cost.microusd).toBe(cost.tokens * 2);
    expect(upTo.tokens).toBeGreaterThan(12_000);
    expect(upTo.tokens).toBeLessThan(12_100);
  });

  test.each([
    [CHAT, user({ image_url: { url: `data:image/png;base64,${base64}` } })],
    [CHAT, user({ input_audio: { data: base64 } })],
    [MESSAGES, user({ source: { type: 'base64', data: base64 } })],
    [MESSAGES, user({ source: { data: base64, type: 'base64' } })],
    [RESPONSES, { model: 'gpt-4o', input: [{ content: [{ file_data: base64 }] }] }],
    [GEMINI, { contents: [{ parts: [{ inline_data: { data: base64 } }] }] }],
  ])('does not take a file for text (%#)', (path, body) => {
    const { cost, upTo } = call(path, body);
    expect(cost.tokens).toBeCloseTo(1500, -2);
    expect(upTo.tokens).toBeGreaterThan(128_000);
  });

  test('does not take text for a file', () => {
    for (const part of [{ text: `data:image/png;base64,${base64}` }, { input: { image_url: base64 } }]) {
      expect(call(MESSAGES, user(part)).cost.tokens).toBeGreaterThan(100_000);
    }
  });

  test.each([{ previous_response_id: 'resp_1' }, { tools: [{ type: 'web_search' }] }, { prompt: { id: 'pmpt_1' } }])(
    'holds the context window for input that it cannot see: %j',
    (settings) => {
      expect(call(RESPONSES, { model: 'gpt-4o', max_output_tokens: 10, ...settings }).upTo.tokens).toBe(128_010);
    },
  );

  test.each([
    [CHAT, { max_tokens: 1000, n: 3 }],
    [CHAT, { max_tokens: 3000, max_completion_tokens: 1 }],
    ['/v1/completions', { max_tokens: 500, best_of: 3, prompt: ['a', 'b'] }],
    [RESPONSES, { max_output_tokens: 3000 }],
    [MESSAGES, { max_tokens: 3000 }],
    [GEMINI, { generation_config: { maxOutputTokens: 1500, candidate_count: 2 } }],
  ])('bounds the output of %s with %j', (path, settings) => {
    const { tokens, microusd } = call(path, { model: 'house', ...settings }).upTo;
    expect(tokens).toBeGreaterThan(3000);
    expect(tokens).toBeLessThan(3100);
    expect(microusd).toBe(3000 * 10 + (tokens - 3000) * 4);
  });

  test.each([undefined, -1, 0, '5', 1e300])(
    'with max_tokens %j, holds the context window or everything',
    (max_tokens) => {
      expect(call(CHAT, { model: 'gpt-4o', max_tokens }).upTo.tokens).toBeCloseTo(128_000, -3);
      expect(call(CHAT, { model: 'house', max_tokens }).upTo).toEqual({ tokens: Infinity, microusd: Infinity });
    },
  );
});

test('where no limit counts money, any model passes and amounts are in tokens', async () => {
  const metered = call(CHAT, { model: 'unheard-of' }, await createMeter({ countsMoney: false }));
  expect(answer(metered, { usage: { prompt_tokens: 3, completion_tokens: 4 } }).cost).toEqual({ tokens: 7 });
});
