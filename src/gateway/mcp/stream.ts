import type { Pass } from '../../http/guard.ts';
import { type GuardRequest, isEventStream } from '../../http/message.ts';
import { type ResponseListener, type ResponseReader, responseReader } from '../../mcp/response-reader.ts';
import { memberAt } from '../../mcp/rpc.ts';
import { statusesInNotification } from '../../mcp/tasks.ts';
import type { Watcher } from '../proxy/exchange.ts';
import type { UpstreamHeaders } from '../proxy/response-headers.ts';
import { type McpPost, type McpState, resumeKey } from './post.ts';
import { headerSession, requestKey } from './sessions.ts';

/**
 * Watches the response to a GET, at any path, for the end of work that a POST began. It may be a session's listening
 * stream, the rest of a POST's response, or a stream of the old HTTP+SSE transport. Other responses are left unread.
 */
export class McpStream implements Watcher {
  readonly needsPlainBody: boolean;
  readonly #state: McpState;
  readonly #pass: Pass;
  readonly #lastEventId: string | undefined;
  #session: string | undefined;
  #reader: ResponseReader | undefined;
  #resumed: McpPost | undefined;
  #transport: 'unknown' | 'streamable' | 'sse' = 'unknown';

  constructor(state: McpState, request: GuardRequest, pass: Pass) {
    this.#state = state;
    this.#pass = pass;
    this.#session = headerSession(request.header('mcp-session-id'));
    this.#lastEventId = request.header('last-event-id');
    this.needsPlainBody = isEventStream(request.header('accept'));
  }

  onHead(status: number, { 'content-type': type }: UpstreamHeaders): void {
    if (status !== 200 || !isEventStream(type)) return;
    this.#reader = responseReader(type, this);
    if (this.#session === undefined || this.#lastEventId === undefined) return;
    this.#resumed = this.#state.sessions.resumable.get(resumeKey(this.#session, this.#lastEventId));
    this.#resumed?.onResumed();
  }

  onData(chunk: Buffer): void {
    this.#reader?.write(chunk);
  }

  onEvent(event: Parameters<NonNullable<ResponseListener['onEvent']>>[0]): void {
    this.#resumed?.onEvent(event);
    if (this.#transport !== 'unknown') return;
    this.#transport = event.event === 'endpoint' ? 'sse' : 'streamable';
    if (this.#transport === 'sse') {
      this.#session = this.#state.sessions.openSse(event.data);
      // The GET took a concurrency slot as an ordinary call, but this stream only listens.
      void this.#pass.hold?.freeSlots();
    }
    if (this.#session === undefined) this.#reader = undefined;
  }

  onMessage(message: unknown): void {
    const session = this.#session;
    const { caller } = this.#pass;
    if (session === undefined) return;
    if (memberAt(message, 'method') !== undefined) {
      if (caller) void this.#state.calls.report({ caller, session }, statusesInNotification(message));
    } else if (this.#transport === 'sse') {
      this.#state.sessions.postOf(session, requestKey(memberAt(message, 'id')))?.onMessage(message);
    } else this.#resumed?.onMessage(message);
  }

  onEnd(): void {
    const session = this.#session;
    this.#session = undefined;
    if (session === undefined) return;
    this.#resumed?.onStreamClosed();
    if (this.#transport === 'sse') for (const post of this.#state.sessions.closeSse(session)) post.onStreamClosed();
  }
}
