export { guardMcp, type McpOptions } from './guard.ts';
export { reportCost } from './guarded-call.ts';
export type { AuthInfo } from './sdk.ts';
