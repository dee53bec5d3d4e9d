export { type LlmCost, type LlmCostOptions, llmCost } from './llm-cost.ts';
