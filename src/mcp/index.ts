export { guardMcp, type McpOptions } from './guard.ts';
export { reportCost } from './report-cost.ts';
export type { AuthInfo } from './sdk.ts';
