export { type LlmCost, type LlmCostOptions, llmCost } from './llm-cost.ts';
export { type MeteredFetchOptions, meteredFetch } from './metered-fetch.ts';
