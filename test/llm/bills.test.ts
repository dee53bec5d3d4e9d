import { calcPrice, waitForUpdate } from '@pydantic/genai-prices';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { llmCost, meteredFetch } from '../../src/llm/index.ts';
import { createMeter } from '../../src/llm/meter.ts';
import { pricesSchema } from '../../src/llm/prices.ts';
import { answer, at, CHAT, call, faultOf, MESSAGES, meter, RESPONSES, SSE, sse } from './support.ts';

const GROQ = at('https://api.groq.com');
const OPENROUTER = at('https://openrouter.ai');

const meterWith = (prices) => createMeter({ prices: pricesSchema.parse(prices), countsMoney: true });
const chatUsage = (more = {}) => ({ prompt_tokens: 1000, completion_tokens: 100, ...more });
const tokens = (input_tokens, output_tokens, more = {}) => ({ input_tokens, output_tokens, ...more });
const generate = (model) => `/v1beta/models/${model}:generateContent`;

/** The bill, which must be the same whole, streamed, and in a response too large to keep. */
function billed(path, request, response, using = meter) {
  const event = path === RESPONSES ? { type: 'response.completed', response } : response;
  const bill = (body, options) => answer(call(path, request, using), body, options).cost.microusd;
  const whole = bill(response);
  expect(bill(sse([event]), { type: SSE })).toBe(whole);
  expect(bill({ padding: 'x'.repeat(70_000), ...response })).toBe(whole);
  return whole;
}

describe("the provider's own prices", () => {
  test.for([
    ['https://api.groq.com', 'openai/gpt-oss-120b', 210],
    ['https://api.groq.com', 'llama-3.3-70b-versatile', 669],
    ['https://api.cerebras.ai', 'gpt-oss-120b', 425],
    ['https://openrouter.ai', 'deepseek/deepseek-r1:free', 0],
  ])('%s charges for %s', ([url, model, microusd]) => {
    expect(billed(CHAT, { model }, { model, usage: chatUsage() }, at(url))).toBe(microusd);
    expect(llmCost({ model, usage: chatUsage() }, { url }).microusd).toBe(microusd);
  });

  test("every model of every provider costs what the table's own arithmetic says", async () => {
    const usage = {
      prompt_tokens: 300_000,
      prompt_tokens_details: { cached_tokens: 700, audio_tokens: 50, image_tokens: 60, video_tokens: 70 },
      completion_tokens: 900,
      completion_tokens_details: { audio_tokens: 20, image_tokens: 30 },
    };
    const counts = {
      ...tokens(300_000, 900, { cache_read_tokens: 700, output_audio_tokens: 20, output_image_tokens: 30 }),
      ...{ input_audio_tokens: 50, input_image_tokens: 60, input_video_tokens: 70 },
      ...{ cache_audio_read_tokens: 0, cache_image_read_tokens: 0 },
    };
    let compared = 0;
    for (const { id: providerId, api_pattern, models } of await waitForUpdate()) {
      const url = api_pattern.replaceAll('\\', '');
      if (!/^https:\/\/[\w.]+\w$/.test(url) || providerId === 'openai-decisions') continue;
      for (const { id: model } of models) {
        const listed = calcPrice(counts, model, { providerId });
        if (!listed?.model_price.output_mtok) continue;
        const { microusd } = llmCost({ model, usage }, { url });
        expect(Math.abs(microusd - listed.total_price * 1e6), `${model} at ${url}`).toBeLessThan(1.01);
        compared++;
      }
    }
    expect(compared).toBeGreaterThan(300);
  });

  test("a model that the provider does not list is refused, and not given another provider's price", () => {
    expect(faultOf(CHAT, { model: 'gpt-4o' }, GROQ).code).toBe('unpriced-model');
  });

  test('a path or query cannot name another provider', () => {
    const request = { model: 'openai/gpt-oss-120b' };
    for (const path of [`${CHAT}?a=.googleapis.com`, `/a.googleapis.com${CHAT}`]) {
      expect(billed(path, request, { usage: chatUsage() }, GROQ)).toBe(210);
    }
  });

  test("Groq's stream has its usage under x_groq, which also tells llmCost the provider", () => {
    const last = { model: 'openai/gpt-oss-120b', x_groq: { usage: chatUsage() } };
    expect(billed(CHAT, { model: last.model }, last, GROQ)).toBe(210);
    expect(llmCost(last).microusd).toBe(210);
  });

  test('a stream from Mistral is not asked for its usage', () => {
    const request = { model: 'mistral-large-latest', stream: true };
    expect(JSON.parse(call(CHAT, request, at('https://api.mistral.ai')).body)).toEqual(request);
  });

  test('a known provider is believed about the model that answered', () => {
    const response = { model: 'gpt-4o-mini', usage: chatUsage() };
    expect(billed(CHAT, { model: 'gpt-4o' }, response, at('https://api.openai.com'))).toBe(210);
  });

  test("Azure has OpenAI's tiers", () => {
    const response = { service_tier: 'priority', usage: chatUsage() };
    expect(billed(CHAT, { model: 'gpt-5.4' }, response, at('https://ours.openai.azure.com'))).toBe(8000);
  });
});

describe('a cost that the response states', () => {
  test.for([
    [{ cost: 0.02054 }, 20_540],
    [{ cost: 0 }, 0],
    [{ cost: 0.001, is_byok: true, cost_details: { upstream_inference_cost: 0.02 } }, 21_000],
    [{ cost: 0.02, is_byok: false, cost_details: { upstream_inference_cost: 0.02 } }, 20_000],
    [{ cost: { total_cost: 0.006 } }, 6000],
    [{ cost_in_usd_ticks: 37_756_000 }, 3776],
    [{ cost: -1 }, 3500],
  ])('%j is billed as %i', ([stated, microusd]) => {
    const response = { model: 'openai/gpt-4o', service_tier: 'provisioned', usage: chatUsage(stated) };
    expect(billed(CHAT, { model: 'openai/gpt-4o' }, response, OPENROUTER)).toBe(microusd);
    expect(llmCost(response).microusd).toBe(microusd);
  });

  test("counts in Anthropic's format too", () => {
    const response = { type: 'message', usage: tokens(1000, 100, { cost: 0.02054 }) };
    expect(billed(MESSAGES, { model: 'openrouter/auto' }, response, OPENROUTER)).toBe(20_540);
    expect(llmCost(response).microusd).toBe(20_540);
  });

  test("comes after the operator's price", () => {
    expect(billed(CHAT, { model: 'house' }, { usage: chatUsage({ cost: 1 }) }, OPENROUTER)).toBe(3000);
  });

  test('lets a model with no price pass, which is not free if the cost never comes', () => {
    const bill = (response) => billed(CHAT, { model: 'openrouter/auto' }, response, OPENROUTER);
    expect(bill({ usage: chatUsage({ cost: 0.0004 }) })).toBe(400);
    expect(bill({ model: 'openai/gpt-4o', usage: chatUsage() })).toBe(3500);
    expect(bill({ model: 'unheard/of', usage: chatUsage() })).toBe(7500);
  });
});

describe('tools', () => {
  test.for([
    ['gemini-3-flash-preview', 42_350],
    ['gemini-2.5-flash', 35_280],
  ])("%s pays for Google's searches", ([model, microusd]) => {
    const response = {
      candidates: [{ content: { parts: [] }, groundingMetadata: { webSearchQueries: ['a', '', 'b', 'c', 'a'] } }],
      usageMetadata: { promptTokenCount: 100, candidatesTokenCount: 100 },
    };
    expect(billed(generate(model), { tools: [{ googleSearch: {} }] }, response)).toBe(microusd);
  });

  const usage = tokens(1000, 100);
  const image = { type: 'image_generation_call', quality: 'medium', size: '1024x1536' };
  const image_gen = tokens(300, 2000, { input_tokens_details: { image_tokens: 200 } });

  test.for([
    [{ type: 'file_search' }, { output: [{ type: 'file_search_call' }, { type: 'file_search_call' }] }, 5000],
    [{ type: 'image_generation' }, { output: [image] }, 1584 * 40],
    [{ type: 'image_generation' }, { output: [image], tool_usage: { image_gen } }, 500 + 2000 + 80_000],
    [{ type: 'image_generation', model: 'gpt-image-1-mini' }, { tool_usage: { image_gen } }, 200 + 500 + 16_000],
    [{ type: 'image_generation' }, { output: [], tool_usage: { image_gen: tokens(0, 0) } }, 0],
  ])('%j is charged beside the tokens (%#)', ([tool, response, microusd]) => {
    const [outline, streamed] = [
      { padding: 'x'.repeat(70_000), ...response, usage },
      { ...response, usage },
    ];
    const metered = call(RESPONSES, { model: 'gpt-5', tools: [tool] });
    expect(answer(metered, outline).cost.microusd).toBe(2250 + microusd);
    const stream = sse([{ type: 'response.completed', response: streamed }]);
    expect(answer(metered, stream, { type: SSE }).cost.microusd).toBe(2250 + microusd);
  });

  test('an image is charged even if the client leaves before the usage', () => {
    const metered = call(RESPONSES, { model: 'gpt-5', tools: [{ type: 'image_generation' }] });
    const stream = sse([{ type: 'response.output_item.done', item: { ...image, result: 'A'.repeat(70_000) } }]);
    expect(answer(metered, stream, { type: SSE }).cost.microusd).toBeGreaterThan(1584 * 40);
  });

  test('images in a chat completion are not priced as text', () => {
    const usage = chatUsage({ completion_tokens: 1300, completion_tokens_details: { image_tokens: 1290 } });
    expect(billed(CHAT, { model: 'gemini-2.5-flash-image' }, { usage })).toBe(300 + 25 + 38_700);
  });

  test.for([
    [RESPONSES, { model: 'gpt-5', tools: [{ type: 'code_interpreter' }] }, 'codeInterpreter'],
    [
      RESPONSES,
      { model: 'gpt-5', tools: [{ type: 'shell', environment: { type: 'container_auto' } }] },
      'codeInterpreter',
    ],
    [RESPONSES, { model: 'gpt-5', tools: [{ type: 'image_generation', model: 'painter' }] }, '"painter"'],
    [RESPONSES, { model: 'house', tools: [{ type: 'file_search' }] }, 'fileSearch'],
    [MESSAGES, { model: 'house', tools: [{ type: 'web_search_20250305' }] }, 'webSearch'],
    [generate('house'), { tools: [{ google_search: {} }] }, 'webSearch'],
    [CHAT, { model: 'gpt-4o-search-preview', web_search_options: {} }, 'webSearch'],
  ])('one with no price is refused with what to add (%#)', ([path, body, words]) => {
    expect(faultOf(path, body)).toMatchObject({ code: 'unpriced-model', message: expect.stringContaining(words) });
  });

  const grounded = (groundingMetadata) => ({
    candidates: [{ content: { parts: [] }, groundingMetadata }],
    usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 100 },
  });

  test("Google's image searches are charged like its web searches", () => {
    const response = grounded({ webSearchQueries: ['a'], imageSearchQueries: ['a', 'b'] });
    expect(billed(generate('gemini-3-flash-preview'), { tools: [{ googleSearch: {} }] }, response)).toBe(42_800);
  });

  test.for([
    [generate('house'), { googleMaps: {} }, grounded({ webSearchQueries: ['cafés near me'] })],
    [generate('house'), { enterprise_web_search: {} }, grounded({})],
    [MESSAGES, { type: 'code_execution_20250825', name: 'code_execution' }, { type: 'message', usage }],
    [CHAT, { type: 'browser_search' }, { usage: chatUsage() }],
    [CHAT, { type: 'code_interpreter' }, { usage: chatUsage() }],
    [RESPONSES, { type: 'browser_search' }, { usage }],
  ])('at %s, %j is refused until it has a price for each call', async ([path, tool, response]) => {
    const request = { model: 'house', tools: [tool] };
    expect(faultOf(path, request)).toMatchObject({
      code: 'unpriced-model',
      message: expect.stringContaining('otherTool'),
    });
    const using = await meterWith({ house: { input: '$2', output: '$10', otherTool: '$0.025' } });
    expect(billed(path, request, response, using)).toBe(28_000);
  });

  test.for([
    [generate('house'), [{ codeExecution: {} }, { urlContext: {}, googleMaps: null }], grounded({})],
    [MESSAGES, [{ type: 'code_execution_20260120' }, { type: 'web_fetch_20260209' }], { type: 'message', usage }],
    [CHAT, [{ type: 'mcp' }], { usage: chatUsage() }],
  ])('at %s, %j cost only their tokens', ([path, tools, response]) => {
    expect(billed(path, { model: 'house', tools }, response)).toBe(3000);
  });

  test('the operator can price one', async () => {
    const using = await meterWith({
      'gpt-5': { codeInterpreter: '$0.05' },
      'gpt-4o-search-preview': { webSearch: '$0.025' },
    });
    const output = [{ type: 'code_interpreter_call' }, { type: 'code_interpreter_call' }];
    expect(billed(RESPONSES, { model: 'gpt-5', tools: [{ type: 'code_interpreter' }] }, { output, usage }, using)).toBe(
      52_250,
    );
    const search = { model: 'gpt-4o-search-preview', web_search_options: {} };
    expect(billed(CHAT, search, { usage: chatUsage() }, using)).toBe(28_500);
  });
});

describe("the operator's price", () => {
  const sonnet = (usage) => ({ type: 'message', model: 'claude-sonnet-4-5', usage });
  const gemini = (modelVersion, more) => ({
    modelVersion,
    usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 100, ...more },
  });
  const LIST = {
    'claude-sonnet-4-5': { input: '$3', output: '$15' },
    'gemini-2.5-flash': { input: '$0.30', output: '$2.50' },
    'gemini-2.5-flash-image': { input: '$0.30', output: '$2.50' },
  };

  test.for([
    [sonnet(tokens(500, 100, { server_tool_use: { web_search_requests: 8 } })), 83_000],
    [sonnet(tokens(1000, 100, { cache_read_input_tokens: 10_000 })), 7500],
    [sonnet(tokens(300_000, 100)), 1_802_250],
    [gemini('gemini-2.5-flash', { promptTokensDetails: [{ modality: 'AUDIO', tokenCount: 1000 }] }), 1250],
    [gemini('gemini-2.5-flash', { serviceTier: 'flex' }), 275],
    [gemini('gemini-2.5-flash-image', { candidatesTokensDetails: [{ modality: 'IMAGE', tokenCount: 100 }] }), 3300],
  ])('changes nothing if it repeats the list price (%#)', ([response, microusd]) => {
    expect([llmCost(response).microusd, llmCost(response, { prices: LIST }).microusd]).toEqual([microusd, microusd]);
  });

  test('replaces only the rates that it names, and rises with a long context as the list price does', () => {
    const prices = { 'claude-sonnet-4-5': { input: '$30' } };
    expect(llmCost(sonnet(tokens(1000, 100)), { prices }).microusd).toBe(31_500);
    expect(llmCost(sonnet(tokens(300_000, 100)), { prices }).microusd).toBe(18_002_250);
  });

  test('of $0 makes a listed model wholly free', async () => {
    const using = await meterWith({ 'claude-sonnet-4-5': { input: '$0', output: '$0' } });
    expect(call(MESSAGES, { model: 'claude-sonnet-4-5' }, using).upTo.microusd).toBe(0);
  });

  test('leaves a model unpriced if nothing gives its input a rate', async () => {
    expect(faultOf(CHAT, { model: 'ours' }, await meterWith({ ours: { output: '$1' } })).code).toBe('unpriced-model');
  });
});

describe("Anthropic's refusals", () => {
  const request = { model: 'claude-fable-5', fallbacks: 'default' };
  const answered = { type: 'fallback_message', model: 'claude-opus-4-8', ...tokens(1000, 100) };
  const usageAfter = (output) =>
    tokens(1000, 100, { iterations: [{ type: 'message', model: request.model, ...tokens(1000, output) }, answered] });

  test('each attempt is billed at its own model', () => {
    const response = { type: 'message', model: answered.model, usage: usageAfter(20_000) };
    expect(billed(MESSAGES, request, response)).toBe(1_017_500);
    expect(llmCost(response)).toEqual({ tokens: 22_100, microusd: 1_017_500 });
  });

  test.for([
    ['cyber', 0, 7500],
    ['bio', 0, 17_500],
    ['cyber', 10, 18_000],
  ])('in a stream, a fallback for %s after %i tokens costs %i', ([category, output, microusd]) => {
    const stream = sse([
      { type: 'message_start', message: { model: request.model, usage: tokens(1000, 1) } },
      { type: 'content_block_start', content_block: { type: 'fallback', trigger: { type: 'refusal', category } } },
      { type: 'message_delta', delta: { stop_details: null }, usage: usageAfter(output) },
    ]);
    expect(answer(call(MESSAGES, request), stream, { type: SSE }).cost.microusd).toBe(microusd);
  });

  test.for([
    [null, 0],
    ['bio', 10_000],
  ])('a refusal for %s before any output costs %i', ([category, microusd]) => {
    const response = { type: 'message', model: request.model, stop_details: { category }, usage: tokens(1000, 0) };
    expect(llmCost(response)).toEqual({ tokens: 1000, microusd });
  });
});

test('inference in the US adds a tenth to tokens, and nothing to searches', () => {
  const usage = tokens(1000, 100, { inference_geo: 'us', server_tool_use: { web_search_requests: 1 } });
  expect(billed(MESSAGES, { model: 'claude-opus-4-6' }, { type: 'message', usage })).toBe(18_250);
});

test.for([
  ['gemini-3-flash-preview', 400],
  ['gemini-3.5-flash', 1200],
])("Gemini's flex tier halves the price of %s", ([model, microusd]) => {
  const usageMetadata = { promptTokenCount: 1000, candidatesTokenCount: 100, serviceTier: 'flex' };
  expect(billed(generate(model), { serviceTier: 'flex' }, { usageMetadata })).toBe(microusd);
});

describe('llmCost', () => {
  const usage_metadata = tokens(21_000, 500, { input_token_details: { cache_read: 20_000 } });

  test.for([{ usage_metadata }, { usage: usage_metadata }, { usage: { inputTokens: 5, outputTokens: 5 } }])(
    "sends a framework's usage to meteredFetch (%#)",
    (result) => expect(() => llmCost(result, { model: 'claude-sonnet-4-5' })).toThrow('meteredFetch'),
  );

  test("knows Anthropic's usage without its message", () => {
    const usage = tokens(1000, 100, { cache_read_input_tokens: 10_000 });
    expect(llmCost({ model: 'claude-sonnet-4-5', usage }).microusd).toBe(7500);
  });

  test.for(['held', 'detached'])(
    'the tokens of a model with no price count, though settling a %s call throws',
    async (how) => {
      const user = [
        { limit: 2_000_000, unit: 'tokens', resets: 'monthly' },
        { limit: '$20', resets: 'monthly' },
      ];
      const quotas = createQuotas({ policy: { user } });
      onTestFinished(() => quotas.close());
      const held = await quotas.hold({ user: 'u', person: true }, { cost: { tokens: 1000, microusd: 1000 } });
      const cost = llmCost({ model: 'unheard-of', usage: tokens(1_000_000, 100_000) });
      await expect(how === 'held' ? held.settle(cost) : quotas.settle(await held.detach(60_000), cost)).rejects.toThrow(
        'no price',
      );
      await held.release();
      expect((await quotas.usage({ user: 'u' })).limits.map(({ used }) => used)).toEqual([1_100_000, 1000]);
    },
  );
});

test('meteredFetch names a unit that it would never charge', () => {
  const quotas = createQuotas({ policy: { user: [{ limit: 100, unit: 'token', per: '1h' }] } });
  onTestFinished(() => quotas.close());
  expect(() => meteredFetch({ quotas, caller: { user: 'u', person: true } })).toThrow('did you mean tokens');
});
