// What a call should cost, worked out in whole numbers and with nothing from src/llm.

import { type Api, outputOf, type Tokens, totalOf } from './formats.ts';

/** The `prices` of a config. The last replaces a price in the bundled table. */
export const PRICES = {
  'house-model': { input: '$2', cachedInput: '$1', output: '$10' },
  'odd-model': { input: '$0.07', cachedInput: '$0.013', output: '$0.29' },
  'gpt-4o': { input: '$3', cachedInput: '$0.30', output: '$7' },
};

/** Billionths of a dollar for a token: fresh input, cached input, input that is written to the cache, and output. */
const RATES = {
  'house-model': [2000n, 1000n, 2000n, 10_000n],
  'odd-model': [70n, 13n, 70n, 290n],
  'gpt-4o': [3000n, 300n, 3000n, 7000n],
  'gpt-4o-mini': [150n, 75n, 150n, 600n],
  'gpt-4.1': [2000n, 500n, 2000n, 8000n],
  'text-embedding-3-small': [20n, 20n, 20n, 0n],
  'claude-haiku-4-5': [1000n, 100n, 1250n, 5000n],
  'gemini-2.5-flash': [300n, 30n, 300n, 2500n],
};

const OPENAI_MODELS = ['house-model', 'odd-model', 'gpt-4o', 'gpt-4o-mini', 'gpt-4.1'];

export const MODELS: Record<Api, string[]> = {
  chat: OPENAI_MODELS,
  responses: OPENAI_MODELS,
  embeddings: ['odd-model', 'text-embedding-3-small'],
  anthropic: ['house-model', 'claude-haiku-4-5'],
  gemini: ['odd-model', 'gemini-2.5-flash'],
};

export const NO_TOKENS: Tokens = { fresh: 0, cached: 0, cacheWrite: 0, visible: 0, reasoning: 0 };

/** Each call is rounded up to a millionth of a dollar. */
export function billFor(model: string, some: Partial<Tokens>) {
  const tokens = { ...NO_TOKENS, ...some };
  const counts = [tokens.fresh, tokens.cached, tokens.cacheWrite, outputOf(tokens)];
  const billionths = counts.reduce((sum, count, index) => sum + BigInt(count) * RATES[model][index], 0n);
  return { tokens: totalOf(tokens), microusd: Number((billionths + 999n) / 1000n) };
}
