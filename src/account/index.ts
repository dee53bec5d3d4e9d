export { nodeHandler, nodeRequest } from '../pages/node.ts';
export { accountPage } from './handler.ts';
export { type AccountPage, type AccountPageOptions, type PageInput, pageSchema } from './options.ts';
export type { Agent, Overview } from './overview.ts';
export { TEXTS, type Texts } from './texts.ts';
