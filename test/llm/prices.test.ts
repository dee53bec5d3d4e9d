import { calcPrice, findProvider } from '@pydantic/genai-prices';
import { describe, expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { llmCost } from '../../src/llm/index.ts';
import { createMeter } from '../../src/llm/meter.ts';
import { pricesSchema } from '../../src/llm/prices.ts';
import { answer, CHAT, call, faultOf, MESSAGES, PRICES, RESPONSES, SSE, sse } from './support.ts';

const usage = { prompt_tokens: 1000, completion_tokens: 100 };
const billed = (request, response = {}, path = CHAT, using = undefined) =>
  answer(call(path, request, using), { usage, ...response }).cost.microusd;
const listed = (model, counts = { input_tokens: 1000, output_tokens: 100 }, options = {}) =>
  Math.ceil(Number((calcPrice(counts, model, options).total_price * 1e6).toFixed(5)));

test.each(['openai', 'anthropic', 'google'])("%s's models cost what the table's own arithmetic says", (providerId) => {
  const models = findProvider({ providerId }).models.filter(({ id }) => calcPrice({}, id)?.model_price.output_mtok);
  expect(models.length).toBeGreaterThan(15);
  for (const { id: model } of models) {
    for (const input of [1234, 200_000, 200_001, 300_000]) {
      const details = { cached_tokens: 700, cache_write_tokens: 33 };
      const response = {
        model,
        usage: { prompt_tokens: input, completion_tokens: 77, prompt_tokens_details: details },
      };
      const counts = { input_tokens: input, output_tokens: 77, cache_read_tokens: 700, cache_write_tokens: 33 };
      expect(llmCost(response).microusd, `${model} at ${input}`).toBe(listed(model, counts));
    }
  }
});

test("Anthropic's hour-long cache, searches and compaction are billed", () => {
  const model = 'claude-sonnet-4-5';
  const usage = {
    input_tokens: 10,
    output_tokens: 5,
    cache_creation_input_tokens: 100,
    cache_creation: { ephemeral_1h_input_tokens: 60 },
    server_tool_use: { web_search_requests: 2 },
    iterations: [
      { type: 'compaction', input_tokens: 1000, output_tokens: 20 },
      { type: 'message', input_tokens: 10, output_tokens: 5 },
    ],
  };
  const counts = {
    input_tokens: 1110,
    output_tokens: 25,
    cache_write_tokens: 100,
    cache_write_1h_tokens: 60,
    web_searches: 2,
  };
  expect(llmCost({ type: 'message', model, usage })).toEqual({ tokens: 1135, microusd: listed(model, counts) });
});

test.for([
  ['house', 'models/house'],
  ['models/house', 'house'],
  ['llama3.1:8b', 'llama3.1:8b'],
  ['ft:gpt-4o-2024-08-06:acme::AbC', 'ft:gpt-4o-2024-08-06:acme::AbC'],
])('a price under %s serves the model %s', ([key, model]) => {
  const response = { model, usage: { prompt_tokens: 100, completion_tokens: 10 } };
  expect(llmCost(response, { prices: { [key]: { input: '$1', output: '$7' } } }).microusd).toBe(170);
});

test("OpenAI's web searches are billed once each, whole or streamed", () => {
  const model = 'gpt-5.4';
  const output = ['search', 'open_page', 'search'].map((type) => ({ type: 'web_search_call', action: { type } }));
  const response = { model, output, usage: { input_tokens: 1000, output_tokens: 100 } };
  const expected = listed(model, { ...response.usage, web_searches: 2 });
  expect(llmCost(response).microusd).toBe(expected);
  const items = output.map((item) => ({ type: 'response.output_item.done', item }));
  const stream = sse([...items, { type: 'response.completed', response }]);
  expect(answer(call(RESPONSES, { model }), stream, { type: SSE }).cost.microusd).toBe(expected);
});

test("Gemini's images are billed as images", () => {
  const modelVersion = 'gemini-2.5-flash-image';
  const candidatesTokensDetails = [{ modality: 'IMAGE', tokenCount: 1290 }];
  const usageMetadata = { promptTokenCount: 10, candidatesTokenCount: 1300, candidatesTokensDetails };
  const counts = { input_tokens: 10, output_tokens: 1300, output_image_tokens: 1290 };
  expect(llmCost({ modelVersion, usageMetadata }).microusd).toBe(listed(modelVersion, counts));
});

test("embeddings and OpenRouter's names are found in the table", () => {
  const model = 'text-embedding-3-small';
  expect(billed({ model }, {}, '/v1/embeddings')).toBe(listed(model, { input_tokens: 1000 }, { providerId: 'openai' }));
  expect(billed({ model: 'openai/gpt-4o' })).toBe(listed('openai/gpt-4o', undefined, { providerId: 'openrouter' }));
});

test('a call is rounded up once', () => {
  expect(billed({ model: 'cheap' }, { usage: { prompt_tokens: 30, completion_tokens: 30 } })).toBe(1);
});

describe('the model that is billed', () => {
  test.each(['/openai/deployments/house/chat/completions?api-version=1', '/v1beta/models/house%3AgenerateContent'])(
    'is the one in %s, not a cheap one in the body',
    (path) => {
      const usageMetadata = { promptTokenCount: 1000, candidatesTokenCount: 100 };
      expect(billed({ model: 'cheap' }, { model: 'cheap', modelVersion: 'cheap', usageMetadata }, path)).toBe(3000);
    },
  );

  test('is the dearer of those in the request and the response, and never one with no price', () => {
    expect(billed({ model: 'gpt-4o-mini' }, { model: 'gpt-4o' })).toBe(listed('gpt-4o'));
    expect(billed({ model: 'gpt-4o' }, { model: 'unheard-of' })).toBe(listed('gpt-4o'));
    expect(billed({ model: 'cheap', models: ['gpt-4o'] }, { model: 'gpt-4o' })).toBe(listed('gpt-4o'));
  });

  test('has its configured price, whatever the table says of its dated name', async () => {
    const prices = { 'gpt-4o': PRICES.cheap };
    const meter = await createMeter({ prices: pricesSchema.parse(prices), countsMoney: true });
    expect(billed({ model: 'gpt-4o' }, { model: 'gpt-4o-2024-08-06' }, CHAT, meter)).toBe(11);
    expect(llmCost({ model: 'gpt-4o-2024-08-06', usage }, { prices }).microusd).toBe(11);
  });
});

test('the tier that was served is billed, and a cheap one is not taken on trust', () => {
  const model = 'gpt-5.4';
  const at = (service_tier) => listed(model, undefined, { priceContext: { service_tier } });
  expect(billed({ model }, { service_tier: 'priority' })).toBe(at('priority'));
  expect(billed({ model, service_tier: 'priority' })).toBe(at('priority'));
  expect(billed({ model, service_tier: 'priority' }, { service_tier: 'default' })).toBe(listed(model));
  expect(billed({ model, service_tier: 'flex' }, { service_tier: 'flex' })).toBe(at('flex'));
  expect(billed({ model, service_tier: 'flex' })).toBe(listed(model));
  expect(billed({ model: 'house' }, { service_tier: 'unheard-of' })).toBe(3000);
});

test.each([
  [CHAT, { model: 'unheard-of' }, '"unheard-of"'],
  [CHAT, { model: '__proto__' }, '"__proto__"'],
  [CHAT, { model: 'house', models: ['other'] }, '"other"'],
  [CHAT, { model: 'house', service_tier: 'priority' }, '"house:priority"'],
  [CHAT, { model: 'text-embedding-3-small' }, '"text-embedding-3-small"'],
  [MESSAGES, { model: 'claude-opus-4-6', speed: 'fast' }, '"claude-opus-4-6:fast"'],
  [CHAT, { model: `<b>\n${'x'.repeat(9999)}` }, `"?b??${'x'.repeat(116)}"`],
])('under a money budget, what has no price is refused with the key to add (%#)', (path, body, key) => {
  expect(faultOf(path, body)).toMatchObject({
    code: 'unpriced-model',
    message: expect.stringContaining(`${key} under prices`),
  });
});

describe('llmCost', () => {
  test('gives only tokens for a model with no price, which a money budget does not accept', async () => {
    const cost = llmCost({ model: 'unheard-of', usage });
    expect({ ...cost }).toEqual({ tokens: 1100, [Symbol.for('grantquota.unpriced')]: 'unheard-of' });
    const quotas = createQuotas({ policy: { user: [{ limit: '$20', resets: 'monthly' }] } });
    await expect(async () => quotas.charge({ user: 'u', agent: 'a' }, { cost })).rejects.toThrow(
      '"unheard-of" has no price',
    );
    await quotas.close();
  });

  test.each([
    [undefined],
    [Promise.resolve({ usage })],
    [{ choices: [], usage: null }],
    [{ type: 'message_start', message: { usage: { input_tokens: 5, output_tokens: 1 } } }],
    [{ type: 'message_delta', usage: { output_tokens: 5 } }],
  ])('throws where there is no complete usage (%#)', (response) => {
    expect(() => llmCost(response)).toThrow('found no usage');
  });

  test('names a price that is not in dollars', () => {
    expect(() => llmCost({ usage }, { prices: { house: { input: 2 } } })).toThrow(/prices\.house\.input.*\$/);
  });
});
