export { type ForwardAuthConfig, forwardAuthFaults, forwardAuthSchema } from './config.ts';
export { createForwardAuth, type ForwardAuthOptions } from './handler.ts';
