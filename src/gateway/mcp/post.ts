import type { Hold } from '../../engine/hold.ts';
import type { Message } from '../../mcp/message.ts';
import { type AskServer, OpenCall } from '../../mcp/open-call.ts';
import { isSameCaller, type OpenCalls, type Origin, type TaskLimits } from '../../mcp/open-calls.ts';
import { isWork } from '../../mcp/price.ts';
import { type ResponseReader, responseReader } from '../../mcp/response-reader.ts';
import { type CallRound, nextRoundKey } from '../../mcp/rounds.ts';
import { INVALID_REQUEST, memberAt, type RpcError } from '../../mcp/rpc.ts';
import { mayBecomeTask, statusesInNotification } from '../../mcp/tasks.ts';
import type { Exchange, Watcher } from '../proxy/exchange.ts';
import type { UpstreamHeaders } from '../proxy/response-headers.ts';
import { type McpSessions, requestKey } from './sessions.ts';

/** What the gateway knows of MCP calls under way. It lasts through reloads. */
export interface McpState {
  readonly calls: OpenCalls;
  readonly sessions: McpSessions<McpPost>;
}

interface PostOptions extends Origin {
  readonly limits: TaskLimits;
  /** Present if the server may answer by asking for input. */
  readonly round: CallRound | undefined;
  /** `modern` is Streamable HTTP from revision 2026-07-28 on, `legacy` is its earlier form, and `sse` is HTTP+SSE. */
  readonly transport: 'modern' | 'legacy' | 'sse';
  /** Closes the client's connection. */
  hangUp(): void;
}

/** How long a response with no client is read for what may be on its way already, such as a task's id or a cost. */
const LAST_WAIT_MS = 1000;

const REUSED_ID = {
  code: INVALID_REQUEST,
  message: 'A request with this id is still waiting for its answer. Give each request in a session its own id.',
};

/** Follows the requests of one POST to the MCP endpoint, and finishes their hold when all of their work is over. */
export class McpPost implements Watcher {
  readonly #state: McpState;
  readonly #options: PostOptions;
  readonly #unanswered = new Map<string, OpenCall>();
  /** The requests that this POST asks the server to cancel. */
  readonly #cancels: string[] = [];
  #openWork = 0;
  #mayMakeTask = false;
  #followsTask = false;
  #hold: Hold | undefined;
  #ask: AskServer | undefined;
  /** Present from when the POST is sent until the upstream's response ends. */
  #exchange: Exchange | undefined;
  #reader: ResponseReader | undefined;
  #status: number | undefined;
  #serverHasSession = false;
  /** The key by which the client could resume the response: its session and its last event's id. */
  #resumeKey: string | undefined;
  #isPaused = false;
  #hasClientLeft = false;
  #hasEnded = false;

  constructor(state: McpState, options: PostOptions) {
    this.#state = state;
    this.#options = options;
  }

  /** Whether the end of some work can be learned only by reading the response, which must then not be compressed. */
  get needsPlainBody(): boolean {
    return this.#mayMakeTask || this.#followsTask || this.#options.round !== undefined;
  }

  /** Opens a call for each request. If it gives a refusal, nothing stays open. */
  open(messages: readonly Message[]): RpcError | undefined {
    for (const [index, message] of messages.entries()) {
      const refusal = this.#openCall(message, index);
      if (!refusal) continue;
      this.#endCalls();
      return refusal;
    }
    return undefined;
  }

  /** The POST is admitted, and `hold` is its to finish. */
  accept(hold: Hold | undefined): void {
    this.#hold = hold;
    this.finishIfOver();
  }

  /** The POST is being sent upstream. */
  start(exchange: Exchange, ask: AskServer): void {
    this.#exchange = exchange;
    // On the old transport the answer would go to the client's stream.
    if (this.#options.transport !== 'sse') this.#ask = ask;
  }

  /** For a POST that is refused, or whose client has left. */
  abandonIfUnsent(): void {
    if (!this.#exchange && !this.#hasEnded) this.#endCalls();
  }

  finishIfOver(): Promise<unknown> | undefined {
    return this.#openWork === 0 ? this.#hold?.finish() : undefined;
  }

  onHead(status: number, headers: UpstreamHeaders): void {
    this.#status = status;
    this.#serverHasSession = headers['mcp-session-id'] !== undefined;
    if (status < 300) for (const key of this.#cancels) this.#cancelInSession(key);
    if (this.#unanswered.size > 0) this.#reader = responseReader(headers['content-type'], this);
  }

  onData(chunk: Buffer): void {
    this.#reader?.write(chunk);
  }

  onEvent({ id }: { readonly id?: string | undefined }): void {
    if (id && this.#options.session !== undefined) this.#resumeKey = resumeKey(this.#options.session, id);
  }

  onMessage(message: unknown): void {
    if (memberAt(message, 'method') !== undefined) {
      void this.#state.calls.report(this.#options, statusesInNotification(message));
      return;
    }
    const call = this.#take(requestKey(memberAt(message, 'id')));
    const result = memberAt(message, 'result');
    const key = call && this.#options.round && nextRoundKey(this.#options.round, result);
    if (key !== undefined) void this.#hold?.suspend(key);
    void call?.answer(result, this.#ask);
  }

  /**
   * Before revision 2026-07-28, hanging up cancels nothing, so the response is read until the work is over. From that
   * revision on, hanging up cancels, and the gateway must hang up on the server too. It also hangs up on a stream that
   * the client may resume.
   */
  readsOn(): boolean {
    this.#hasClientLeft = true;
    const isModern = this.#options.transport === 'modern';
    if (this.#isPaused || this.#resumeKey !== undefined || (isModern && !this.#mayMakeTask)) return false;
    const work = this.#unansweredWork();
    if (work.length === 0 || work.some((call) => call.takeRoom())) return false;
    if (isModern) this.#abortSoon();
    return true;
  }

  onEnd(): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#reader?.end();
    this.#reader = undefined;
    this.#exchange = undefined;
    const wasTaken = this.#status === undefined ? this.#hasClientLeft : this.#status < 300;
    const isAnsweredElsewhere = wasTaken && this.#options.transport === 'sse';
    if (!isAnsweredElsewhere) {
      if (wasTaken && this.#status !== 202) this.onStreamClosed();
      else this.#endCalls();
    }
    void this.#hold?.countReports();
  }

  /** The stream on which the answers were to come has closed. */
  onStreamClosed(): void {
    if (this.#resumeKey === undefined) {
      for (const key of this.#unanswered.keys()) this.#take(key)?.drop();
      this.#hangUpIfUnwanted();
      return;
    }
    for (const call of this.#unanswered.values()) {
      if (call.kind === 'work' && !call.takeRoom()) call.loseSight();
      else call.end();
    }
    if (this.#unanswered.size > 0) this.#state.sessions.resumable.set(this.#resumeKey, this);
  }

  /** The client has opened another stream for the rest of the response. */
  onResumed(): void {
    if (this.#resumeKey !== undefined) this.#state.sessions.resumable.delete(this.#resumeKey);
    for (const call of this.#unanswered.values()) call.regainSight();
  }

  #openCall(message: Message, index: number): RpcError | undefined {
    const { calls, sessions } = this.#state;
    const { caller, session, limits, transport } = this.#options;
    const { id, method } = message;
    if (method === 'notifications/cancelled') this.#noteCancel(memberAt(message.params, 'requestId'));
    if (method === undefined || (id === undefined && !isWork(message))) return undefined;

    const key = id === undefined ? `no id ${index}` : requestKey(id);
    // Otherwise the answer to a ping could pass for that of a tool call.
    if (this.#unanswered.has(key) || (session !== undefined && sessions.postOf(session, key))) {
      return calls.quotas.policy.shadow ? undefined : REUSED_ID;
    }
    const call = new OpenCall(calls, message, { caller, session, limits, ...this.#listenersFor(key, isWork(message)) });
    this.#unanswered.set(key, call);
    if (session !== undefined) sessions.add(session, key, this);
    if (call.kind === 'work') this.#openWork++;
    this.#followsTask ||= method.startsWith('tasks/');
    this.#mayMakeTask ||= mayBecomeTask(message);
    return transport === 'sse' || mayBecomeTask(message) ? call.takeRoom() : undefined;
  }

  #listenersFor(key: string, isWork: boolean): { onPause(): void; onEnd(): void } {
    return {
      onPause: () => {
        this.#isPaused = true;
        if (this.#hasClientLeft) this.#exchange?.abort();
      },
      onEnd: () => {
        this.#take(key);
        if (isWork) this.#openWork--;
        this.finishIfOver();
      },
    };
  }

  /** SDK v1 ignores a cancellation of the id 0 or "", and works on. */
  #noteCancel(requestId: unknown): void {
    if (requestId) this.#cancels.push(requestKey(requestId));
  }

  /** A server never answers a call that it has cancelled, so the call ends when the server accepts the notification. */
  #cancelInSession(key: string): void {
    const { session, caller } = this.#options;
    const post = session === undefined ? undefined : this.#state.sessions.postOf(session, key);
    if (!post || !isSameCaller(caller, post.#options.caller)) return;
    post.#take(key)?.drop();
    // A server without sessions takes the notification too, and works on until the gateway hangs up. With sessions,
    // neither end of SDK v1 closes the stream, which would count against `maxOpen` for good. A stream that can be
    // resumed is left open, since its client would only open it again.
    const wouldBeResumed = post.#serverHasSession && post.#resumeKey !== undefined;
    if (post.#unanswered.size === 0 && !wouldBeResumed) post.#exchange?.abort();
    post.#hangUpIfUnwanted();
  }

  /** A POST that is waiting for a slot must not go upstream once its calls have ended: it would hold no slot. */
  #hangUpIfUnwanted(): void {
    if (!this.#exchange && !this.#hasEnded && this.#unansweredWork().length === 0) this.#options.hangUp();
  }

  /** Stops waiting for an answer to a request. */
  #take(key: string): OpenCall | undefined {
    const call = this.#unanswered.get(key);
    if (!this.#unanswered.delete(key)) return undefined;
    const { sessions } = this.#state;
    if (this.#options.session !== undefined) sessions.delete(this.#options.session, key);
    if (this.#unanswered.size === 0 && this.#resumeKey !== undefined) sessions.resumable.delete(this.#resumeKey);
    if (this.#hasClientLeft && this.#unansweredWork().length === 0) this.#abortSoon();
    return call;
  }

  #unansweredWork(): OpenCall[] {
    return [...this.#unanswered.values()].filter(({ kind }) => kind === 'work');
  }

  #abortSoon(): void {
    if (this.#exchange) setTimeout(() => this.#exchange?.abort(), LAST_WAIT_MS).unref();
  }

  #endCalls(): void {
    for (const key of this.#unanswered.keys()) this.#take(key)?.end();
  }
}

export function resumeKey(session: string, eventId: string): string {
  return JSON.stringify([session, eventId]);
}
