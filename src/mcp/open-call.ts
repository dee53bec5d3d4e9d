import { isId } from '../policy/values.ts';
import type { CutReason } from '../quotas/streams.ts';
import type { Message } from './message.ts';
import type { CallKind, OpenCalls, Origin, TaskLimits } from './open-calls.ts';
import { isWork } from './price.ts';
import { memberAt, type RpcError } from './rpc.ts';
import { asksForTask, type NewTask, newTaskIn, statusesInResult } from './tasks.ts';

/** How long a call stays open once its work cannot be seen. A client can hide its work, so this is not zero. */
const UNSEEN_MS = 60_000;

const MIN_POLL_MS = 1000;
const MAX_POLL_MS = 30_000;
/** Added to the polling interval, so that a client that polls on time spares the server a second poll. */
const POLL_SLACK_MS = 250;

/** Asks the server about a task, on behalf of the task's caller. Rejects if the server gives no result. */
export type AskServer = (method: 'tasks/get' | 'tasks/cancel', taskId: string) => Promise<unknown>;

export interface CallOptions extends Origin {
  readonly limits: TaskLimits;
  /** Called if the agent is paused, or the caller denied, while the call is open. */
  onPause(reason: CutReason): void;
  /** Called once, when the work is over. What it returns is awaited. */
  onEnd(): unknown;
}

/**
 * One MCP request, until its work is over. Usually that is when the server answers. If the answer is a task, the call
 * stays open until the server says that the task has ended, or accepts its cancellation even if the tool works on.
 * Nothing that the client says ends a task. Only the process that admitted the call holds its slot, and a restart frees
 * the slot.
 */
export class OpenCall {
  readonly kind: CallKind;
  readonly #calls: OpenCalls;
  readonly #options: CallOptions;
  // Only these parts of the request are kept, since its arguments may be megabytes.
  readonly #method: string | undefined;
  readonly #namedTaskId: string | undefined;
  readonly #asksForTask: boolean;
  readonly #shortestTtlMs: number;
  readonly #cleanups: (() => void)[] = [];
  #isOver = false;
  #isPaused = false;
  /** When the call ends at the latest, by `performance.now`. It is set once the call counts against its caller. */
  #deadline: number | undefined;
  #deadlineTimer: NodeJS.Timeout | undefined;
  #unseenTimer: NodeJS.Timeout | undefined;
  #pollTimer: NodeJS.Timeout | undefined;
  #cancelTask: (() => void) | undefined;

  /** Open the call before charging it, so that a pause that lands meanwhile is not missed. */
  constructor(calls: OpenCalls, request: Message, options: CallOptions) {
    this.#calls = calls;
    this.#options = options;
    this.kind = isWork(request) ? 'work' : 'free';
    this.#method = request.method;
    const taskId = memberAt(request.params, 'taskId');
    this.#namedTaskId = isId(taskId) ? taskId : undefined;
    this.#asksForTask = asksForTask(request);
    // Servers tend to grant the ttl that a client asks for, and to work on after it.
    const askedTtl = memberAt(request.params, 'task', 'ttl') ?? Infinity;
    this.#shortestTtlMs = typeof askedTtl === 'number' && askedTtl >= UNSEEN_MS ? 0 : UNSEEN_MS;
    const { caller } = options;
    if (caller.user !== undefined) {
      this.#cleanups.push(calls.quotas.onPause(caller, (reason) => this.#pause(reason)));
    }
  }

  get isOver(): boolean {
    return this.#isOver;
  }

  /** Takes room for work that may outlive its response. If the caller has no room left, gives the refusal instead. */
  takeRoom(): RpcError | undefined {
    if (this.#deadline !== undefined) return undefined;
    const refusal = this.#calls.refusal(this.#options.caller, this.kind, this.#options.limits);
    if (!refusal) this.outliveResponse();
    return refusal;
  }

  /** From now on the call counts against its caller's room, and has a deadline. */
  outliveResponse(): void {
    if (this.#isOver || this.#deadline !== undefined) return;
    this.#cleanups.push(this.#calls.count(this.#options.caller, this.kind));
    this.#endWithin(this.#options.limits.timeoutMs);
  }

  /**
   * Takes the server's result, or undefined for an error. Without `ask`, a task is followed only by what the server
   * tells the client.
   */
  async answer(result: unknown, ask: AskServer | undefined): Promise<void> {
    const task = this.kind === 'work' ? newTaskIn(result) : undefined;
    if (task && !task.isOver && !this.#isOver) return this.#follow(task, ask);
    const statuses = statusesInResult(this.#method, this.#namedTaskId, result);
    await Promise.all([this.#calls.report(this.#options, statuses), this.end()]);
  }

  /** The server has dropped the request, and will not answer. A task that it had made by then runs on unseen. */
  drop(): void {
    if (this.#asksForTask) this.loseSight();
    else void this.end();
  }

  /** The work may be going on, but there is no telling. The call ends after `UNSEEN_MS`, unless it is seen again. */
  loseSight(): void {
    if (this.#isOver) return;
    this.outliveResponse();
    this.#unseenTimer ??= setTimeout(() => this.end(), UNSEEN_MS).unref();
  }

  regainSight(): void {
    clearTimeout(this.#unseenTimer);
    this.#unseenTimer = undefined;
  }

  end(): unknown {
    if (this.#isOver) return undefined;
    this.#isOver = true;
    for (const timer of [this.#deadlineTimer, this.#unseenTimer, this.#pollTimer]) clearTimeout(timer);
    for (const cleanup of this.#cleanups) cleanup();
    return this.#options.onEnd();
  }

  #follow({ taskId, ttlMs, pollIntervalMs = 0 }: NewTask, ask: AskServer | undefined): void {
    this.outliveResponse();
    this.regainSight();
    if (ttlMs !== undefined) this.#endWithin(Math.max(ttlMs, this.#shortestTtlMs));
    this.#cleanups.push(this.#calls.onStatus(this.#options, taskId, (isOver) => this.#takeStatus(isOver)));
    if (!ask) return;

    const check = async (method: Parameters<AskServer>[0]): Promise<void> => {
      const [status] = await ask(method, taskId).then(
        (result) => statusesInResult(method, taskId, result),
        () => [],
      );
      if (status) return void this.#takeStatus(status.isOver);
      this.loseSight();
      this.#pollLater();
    };
    // The client may never poll, or its polls may reach another process.
    const intervalMs = Math.min(Math.max(pollIntervalMs, MIN_POLL_MS), MAX_POLL_MS) + POLL_SLACK_MS;
    this.#pollTimer = setTimeout(() => check('tasks/get'), intervalMs).unref();
    this.#cancelTask = () => void check('tasks/cancel');
    if (this.#isPaused) this.#cancelTask();
  }

  #takeStatus(isOver: boolean): unknown {
    if (isOver) return this.end();
    this.regainSight();
    return this.#pollLater();
  }

  #pollLater(): void {
    if (!this.#isOver) this.#pollTimer?.refresh();
  }

  #endWithin(durationMs: number): void {
    const deadline = performance.now() + durationMs;
    if (deadline >= (this.#deadline ?? Infinity)) return;
    this.#deadline = deadline;
    clearTimeout(this.#deadlineTimer);
    this.#deadlineTimer = setTimeout(() => this.end(), durationMs).unref();
  }

  #pause(reason: CutReason): void {
    this.#isPaused = true;
    this.#options.onPause(reason);
    this.#cancelTask?.();
  }
}
