import type { Answer, Fields } from '../http/message.ts';
import { refusalAnswer, refusalProblem } from '../http/refusal.ts';
import type { Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import type { RefusalMode } from './config.ts';
import type { Message } from './message.ts';
import type { McpCall } from './request.ts';
import { errorResponse, jsonAnswer, type RpcError } from './rpc.ts';
import { asksForTask } from './tasks.ts';

interface RefusalOptions {
  readonly refusal: RefusalMode;
  readonly accountUrl?: string | undefined;
}

type RefusedCall = Pick<McpCall, 'messages' | 'batch' | 'modern'>;

const OVERSIZED_BATCH = 'This batch is more than a limit ever allows at once. Send its messages one at a time.';

/** The code is the refusal's HTTP status, which lies outside the range that JSON-RPC and MCP reserve. */
export function refusalError(refused: Refused, caller: Caller, accountUrl: string | undefined): RpcError {
  const { status, detail, reason, scope, 'retry-after-ms': retryAfterMs } = refusalProblem(refused, caller, accountUrl);
  return { code: status, message: detail, data: { reason, scope, retryAfterMs } };
}

/** A client that has asked for a task would reject a tool's result as malformed. */
export function getsToolResult(request: Message, mode: RefusalMode): boolean {
  return mode === 'tool-result' && request.method === 'tools/call' && !asksForTask(request);
}

/** The figures are in `_meta`, since clients hold `structuredContent` to the tool's own output schema. */
export function toolResult({ message, data }: RpcError): object {
  return { content: [{ type: 'text', text: message }], isError: true, _meta: { 'grantquota/refusal': data } };
}

/** Refuses every request of a call. Clients drop the headers of a refusal, so the body says it all again. */
export function mcpRefusalAnswer(
  call: RefusedCall,
  refused: Refused,
  caller: Caller,
  nowMs: number,
  { refusal, accountUrl }: RefusalOptions,
): Answer {
  const http = refusalAnswer(refused, caller, nowMs, accountUrl);
  const usual = refusalError(refused, caller, accountUrl);
  // The usual advice is to give up, but each message may well pass alone.
  const isOversized = refused.reason === 'too-costly' && call.messages.length > 1;
  return errorAnswer(call, isOversized ? { ...usual, message: OVERSIZED_BATCH } : usual, refusal, http);
}

/** Gives every request of a call the same error. */
export function errorAnswer(
  { messages, batch, modern }: RefusedCall,
  error: RpcError,
  refusal: RefusalMode,
  http: { readonly status: number; readonly headers?: Fields },
): Answer {
  const requests = messages.filter(({ id }) => id !== undefined);
  if (requests.length === 0) return jsonAnswer(http.status, errorResponse(undefined, error), http.headers);

  const result = { ...toolResult(error), resultType: modern ? 'complete' : undefined };
  const responses = requests.map((request) =>
    getsToolResult(request, refusal) ? { jsonrpc: '2.0', id: request.id, result } : errorResponse(request.id, error),
  );
  const status = requests.some((request) => getsToolResult(request, refusal)) ? 200 : http.status;
  return jsonAnswer(status, batch ? responses : responses[0], http.headers);
}
