import { QuotaError } from '../common/errors.ts';
import type { Id } from './rpc.ts';

/** What the application's own token check gave the SDK. Neither SDK has a field for the user, so it is in `extra`. */
export interface AuthInfo {
  readonly token: string;
  readonly clientId: string;
  readonly scopes: string[];
  readonly extra?: Record<string, unknown> | undefined;
}

/** A handler's second argument. SDK v1 has the first two members, and v2 the others. */
export interface SdkContext {
  readonly authInfo?: AuthInfo;
  readonly signal?: AbortSignal;
  readonly http?: { readonly authInfo?: AuthInfo };
  readonly mcpReq?: { readonly signal: AbortSignal; readonly envelope?: unknown };
}

export type Handler = (request: { id: Id; method: string; params?: unknown }, context: SdkContext) => Promise<unknown>;

/** An `McpServer` or a low-level `Server`, of SDK v1 or v2. */
export interface SdkServer {
  connect(transport: never): Promise<void>;
}

/** The low-level `Server`, as far as both SDKs agree. */
export interface Dispatcher {
  readonly _requestHandlers: Map<string, Handler>;
  readonly fallbackRequestHandler?: Handler;
}

const intercepted = new WeakSet<Dispatcher>();

export function dispatcherOf(server: SdkServer): Dispatcher {
  const dispatcher = ((server as { server?: unknown } | undefined)?.server ?? server) as Dispatcher | undefined;
  if (!(dispatcher?._requestHandlers instanceof Map)) {
    throw new QuotaError('invalid-options', 'server must be an McpServer or a Server of the official SDK, v1 or v2');
  }
  if (intercepted.has(dispatcher)) {
    throw new QuotaError('invalid-options', 'server is guarded already, and would charge each call twice');
  }
  return dispatcher;
}

/**
 * Puts `wrap` around each request's handler as the SDK looks it up, so it does not matter when that was registered.
 * The table is private, but it is the one place that every request passes in both SDKs: v1 has no middleware.
 */
export function intercept(dispatcher: Dispatcher, wrap: (handler: Handler) => Handler): void {
  const table = dispatcher._requestHandlers;
  const find = table.get.bind(table);
  table.get = (method) => {
    const handler = find(method) ?? dispatcher.fallbackRequestHandler;
    return handler && wrap(handler);
  };
  intercepted.add(dispatcher);
}
