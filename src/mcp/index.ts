export { guardMcp, type McpOptions } from './guard.ts';
export { reportCost } from './running.ts';
export type { AuthInfo } from './sdk.ts';
