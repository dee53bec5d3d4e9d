import type { Hold } from '../../engine/hold.ts';
import type { PricedRequest } from '../../http/body-pricing.ts';
import type { Pass } from '../../http/guard.ts';
import type { Answer, GuardRequest } from '../../http/message.ts';
import { methodsOf } from '../../http/spellings.ts';
import type { McpConfig, RefusalMode } from '../../mcp/config.ts';
import { errorAnswer, mcpRefusalAnswer } from '../../mcp/refusal.ts';
import type { McpCall } from '../../mcp/request.ts';
import { type CallRound, roundOf } from '../../mcp/rounds.ts';
import { INVALID_REQUEST } from '../../mcp/rpc.ts';
import type { Caller } from '../../policy/caller.ts';
import type { Exchange } from '../proxy/exchange.ts';
import { withoutFields } from '../proxy/request-headers.ts';
import type { Upstream } from '../proxy/upstream.ts';
import { McpPost, type McpState } from './post.ts';
import { hasSessionInQuery, headerSession } from './sessions.ts';
import { McpStream } from './stream.ts';
import { taskAsker } from './task-asker.ts';

/** A request on its way upstream, with its fields as a flat list of names and values. */
interface Outgoing {
  readonly exchange: Exchange;
  readonly upstream: Upstream;
  readonly target: string;
  readonly fields: string[];
}

const TWO_SESSIONS = { code: INVALID_REQUEST, message: 'This request names more than one session. Name only one.' };
const BAD_REQUEST = { status: 400 };
const NO_ROOM = { status: 429, headers: { 'retry-after': '1' } };

/** Gives each MCP request the watcher that learns when its work is over: an `McpPost` or an `McpStream`. */
export class McpTracker {
  readonly #state: McpState;
  readonly #config: McpConfig;
  readonly #accountUrl: string | undefined;
  readonly #onTooManyTasks: (caller: Caller, request: GuardRequest) => void;
  /** POSTs between their admission and their going upstream. */
  readonly #opened = new WeakMap<GuardRequest, { readonly post: McpPost; readonly modern: boolean }>();

  constructor(
    state: McpState,
    config: McpConfig,
    accountUrl: string | undefined,
    onTooManyTasks: (caller: Caller, request: GuardRequest) => void,
  ) {
    this.#state = state;
    this.#config = config;
    this.#accountUrl = accountUrl;
    this.#onTooManyTasks = onTooManyTasks;
  }

  /** Whether a request is a message to a stream of the old transport, which needs no header to say that it is MCP. */
  isOnOldSse(request: GuardRequest): boolean {
    return this.#state.sessions.sseSessionsAt(request.target).length > 0 && methodsOf(request).has('POST');
  }

  admissionOf(
    request: GuardRequest,
    call: McpCall,
  ): Pick<PricedRequest, 'outlivesResponse' | 'resumes' | 'open' | 'accept' | 'refuse'> {
    // On the old transport, a client reads the body of a POST's response only if the status is an error.
    const refusal = this.isOnOldSse(request) || hasSessionInQuery(request.target) ? 'error' : this.#config.refusal;
    const [only] = call.modern && !call.batch && call.price.slots > 0 ? call.messages : [];
    const round = only && roundOf(only);
    return {
      outlivesResponse: true,
      resumes: round?.resumes,
      open: (caller) => (call.messages.length > 0 ? this.#open(request, call, caller, refusal, round) : undefined),
      accept: (hold) => this.#accept(request, hold),
      refuse: (refused, caller, nowMs) => {
        this.#opened.get(request)?.post.abandonIfUnsent();
        return mcpRefusalAnswer(call, refused, caller, nowMs, { refusal, accountUrl: this.#accountUrl });
      },
    };
  }

  /** Sets a watcher on the exchange if the request needs one, and gives the fields to send upstream. */
  watch(request: GuardRequest, pass: Pass, { exchange, upstream, target, fields }: Outgoing): string[] {
    const opened = this.#opened.get(request);
    const watcher = opened?.post ?? (request.method === 'GET' ? new McpStream(this.#state, request, pass) : undefined);
    const modernVersion = opened?.modern ? request.header('mcp-protocol-version') : undefined;
    opened?.post.start(exchange, taskAsker(upstream, target, fields, modernVersion));
    exchange.watcher = watcher;
    return watcher?.needsPlainBody
      ? [...withoutFields(fields, /^accept-encoding$/), 'accept-encoding', 'identity']
      : fields;
  }

  /** Not inside `admissionOf`, where the listener would keep the call's body in memory for as long as the response. */
  #accept(request: GuardRequest, hold: Hold | undefined): void {
    const post = this.#opened.get(request)?.post;
    post?.accept(hold);
    // A client may call another process as soon as it has the last byte. By then its slot must be free there too.
    if (hold?.isShared) request.response?.beforeEnd(() => post?.finishIfOver());
  }

  #open(
    request: GuardRequest,
    call: McpCall,
    caller: Caller,
    refusal: RefusalMode,
    round: CallRound | undefined,
  ): Answer | undefined {
    const onSse = this.#state.sessions.sseSessionsAt(request.target);
    const inHeader = call.modern ? undefined : headerSession(request.header('mcp-session-id'));
    const [session, second] = inHeader === undefined ? onSse : [...onSse, inHeader];
    // The client could otherwise end a call by closing a session in which the server is not running it.
    if (second !== undefined && !this.#state.calls.quotas.policy.shadow) {
      return errorAnswer(call, TWO_SESSIONS, 'error', BAD_REQUEST);
    }

    const transport = onSse.length > 0 ? 'sse' : call.modern ? 'modern' : 'legacy';
    const { response } = request;
    const hangUp = (): void => response?.cut('denied');
    const post = new McpPost(this.#state, { caller, session, transport, round, limits: this.#config.tasks, hangUp });
    const error = post.open(call.messages);
    if (error?.code === INVALID_REQUEST) return errorAnswer(call, error, 'error', BAD_REQUEST);
    if (error) {
      this.#onTooManyTasks(caller, request);
      return errorAnswer(call, error, refusal, NO_ROOM);
    }
    this.#opened.set(request, { post, modern: call.modern });
    response?.onOver(() => post.abandonIfUnsent());
    return undefined;
  }
}
