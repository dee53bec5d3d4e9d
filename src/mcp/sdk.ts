import { QuotaError } from '../common/errors.ts';
import type { AskServer } from './open-call.ts';
import { type Id, memberAt } from './rpc.ts';

/** What the application's own token check gave the SDK. Neither SDK has a field for the user, so it is in `extra`. */
export interface AuthInfo {
  readonly token: string;
  readonly clientId: string;
  readonly scopes: string[];
  readonly extra?: Record<string, unknown> | undefined;
}

/** A handler's second argument. SDK v1 has `authInfo`, `signal` and `taskStore`, and v2 has `http` and `mcpReq`. */
export interface SdkContext {
  readonly sessionId?: string;
  readonly authInfo?: AuthInfo;
  readonly signal?: AbortSignal;
  readonly taskStore?: { storeTaskResult(taskId: string, ...rest: unknown[]): Promise<void> };
  readonly http?: { readonly authInfo?: AuthInfo };
  readonly mcpReq?: {
    readonly signal: AbortSignal;
    readonly envelope?: unknown;
    readonly inputResponses?: unknown;
    readonly requestState?: () => unknown;
  };
}

export interface SdkRequest {
  readonly id: Id;
  readonly method: string;
  readonly params?: unknown;
}

export type Handler = (request: SdkRequest, context: SdkContext) => Promise<unknown>;

/** An `McpServer` or a low-level `Server`, of SDK v1 or v2. */
export interface SdkServer {
  connect(transport: never): Promise<void>;
}

/** The low-level `Server`, as far as both SDKs agree. */
export interface Dispatcher {
  readonly _requestHandlers: Map<string, Handler>;
  readonly fallbackRequestHandler?: Handler;
  readonly transport?: object;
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
  dispatcher._requestHandlers.get = (method) => {
    const handler = unguardedHandler(dispatcher, method);
    return handler && wrap(handler);
  };
  intercepted.add(dispatcher);
}

function unguardedHandler(dispatcher: Dispatcher, method: string): Handler | undefined {
  return Map.prototype.get.call(dispatcher._requestHandlers, method) ?? dispatcher.fallbackRequestHandler;
}

/** The names of an `McpServer`'s tools, disabled ones too. A low-level `Server` has no such table. */
export function registeredTools(server: SdkServer): string[] | undefined {
  const { _registeredTools: tools } = server as { _registeredTools?: object };
  return tools && Object.keys(tools);
}

/** The names that the server lists for the sender of a request. None if it fails to, or lists them in several pages. */
export async function listedTools(dispatcher: Dispatcher, context: SdkContext): Promise<string[]> {
  const request = { id: 'tools', method: 'tools/list', params: {} };
  const list = async (): Promise<unknown> => unguardedHandler(dispatcher, request.method)?.(request, context);
  const result = await list().catch(() => undefined);
  const tools = memberAt(result, 'tools');
  const isWhole = Array.isArray(tools) && memberAt(result, 'nextCursor') === undefined;
  return isWhole ? tools.map((tool) => String(memberAt(tool, 'name'))) : [];
}

/** Whether the server is on the old HTTP+SSE transport, where a call keeps no connection open while it runs. */
export function usesOldSse({ transport }: Dispatcher): boolean {
  return transport !== undefined && 'handlePostMessage' in transport;
}

/** SDK v2 moves what a further round adds from the request to the context. This puts it back. */
export function asSent(request: SdkRequest, { mcpReq }: SdkContext): SdkRequest {
  const added = { inputResponses: mcpReq?.inputResponses, requestState: mcpReq?.requestState?.() };
  return { ...request, params: { ...(request.params as object | undefined), ...added } };
}

export function signalOf(context: SdkContext): AbortSignal | undefined {
  return context.signal ?? context.mcpReq?.signal;
}

export function withSignal(context: SdkContext, signal: AbortSignal): SdkContext {
  return context.mcpReq ? { ...context, mcpReq: { ...context.mcpReq, signal } } : { ...context, signal };
}

/** In SDK v1, a task's work ends by storing its result. `listener` is told even if the store has dropped the task. */
export function withResultListener(context: SdkContext, listener: (taskId: string) => unknown): SdkContext {
  const { taskStore } = context;
  if (!taskStore) return context;
  const storeTaskResult: typeof taskStore.storeTaskResult = async (taskId, ...rest) => {
    await Promise.all([listener(taskId), taskStore.storeTaskResult(taskId, ...rest)]);
  };
  return { ...context, taskStore: { ...taskStore, storeTaskResult } };
}

/** Asks the server's own handlers about a task, with the credentials and session of the request that made it. */
export function taskAsker(dispatcher: Dispatcher, context: SdkContext): AskServer {
  return async (method, taskId) => {
    const handler = unguardedHandler(dispatcher, method);
    if (!handler) throw new Error(`the server has no handler for ${method}`);
    // The signal of the first request may have been aborted since.
    return handler({ id: taskId, method, params: { taskId } }, withSignal(context, new AbortController().signal));
  };
}
