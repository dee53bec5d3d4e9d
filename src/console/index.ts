export { nodeHandler, nodeRequest } from '../pages/node.ts';
export { adminConsole } from './handler.ts';
export type { AdminConsole, AdminConsoleOptions } from './options.ts';
export type { Staff } from './staff.ts';
