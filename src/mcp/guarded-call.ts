import { AsyncLocalStorage } from 'node:async_hooks';
import type { Hold } from '../engine/hold.ts';
import { reportTo } from '../http/charge.ts';
import type { WrittenCost } from '../policy/cost.ts';
import type { CutReason } from '../quotas/streams.ts';
import { type CallOptions, OpenCall } from './open-call.ts';
import type { OpenCalls, Origin } from './open-calls.ts';
import { type CallRound, nextRoundKey } from './rounds.ts';
import type { RpcError } from './rpc.ts';
import {
  type Dispatcher,
  type Handler,
  type SdkContext,
  type SdkRequest,
  signalOf,
  taskAsker,
  withResultListener,
  withSignal,
} from './sdk.ts';

type HandlerEnd = { readonly result: unknown } | { readonly cutFor: CutReason };

/** One request under `guardMcp`. Its handler gets a signal that a pause aborts, and its hold ends with its work. */
export class GuardedCall {
  readonly #calls: OpenCalls;
  readonly #dispatcher: Dispatcher;
  readonly #request: SdkRequest;
  readonly #context: SdkContext;
  readonly #origin: Origin;
  readonly #call: OpenCall;
  readonly #round: CallRound | undefined;
  /** Not the SDK's own controller: once that is aborted, the SDK sends no answer. */
  readonly #abort = new AbortController();
  #hold: Hold | undefined;
  #hasRun = false;
  #cutFor: CutReason | undefined;

  constructor(
    calls: OpenCalls,
    dispatcher: Dispatcher,
    request: SdkRequest,
    context: SdkContext,
    { caller, limits }: Pick<CallOptions, 'caller' | 'limits'>,
    round: CallRound | undefined,
  ) {
    this.#round = round;
    this.#calls = calls;
    this.#dispatcher = dispatcher;
    this.#request = request;
    this.#context = context;
    this.#origin = { caller, session: context.sessionId };
    this.#call = new OpenCall(calls, request, {
      ...this.#origin,
      limits,
      onPause: (reason) => {
        this.#cutFor = reason;
        this.#abort.abort(new DOMException(`The caller was ${reason}.`, 'AbortError'));
      },
      onEnd: () => this.#hold?.finish(),
    });
  }

  takeRoom(): RpcError | undefined {
    return this.#call.takeRoom();
  }

  abandonIfNotRun(): void {
    if (!this.#hasRun) this.#call.end();
  }

  /** Gives the handler's result, or at once the reason for a pause. A handler that runs on keeps its slot. */
  async run(hold: Hold | undefined, handler: Handler): Promise<HandlerEnd> {
    this.#hasRun = true;
    this.#hold = hold;
    const { signal } = this.#abort;
    const aborted = new Promise((resolve) => signal.addEventListener('abort', resolve));
    const sdkSignal = signalOf(this.#context);
    if (sdkSignal?.aborted) this.#abort.abort(sdkSignal.reason);
    sdkSignal?.addEventListener('abort', () => this.#abort.abort(sdkSignal.reason));

    const work = this.#work(handler);
    await Promise.race([work.catch(() => {}), aborted]);
    if (signal.aborted) this.#call.outliveResponse();
    return this.#cutFor ? { cutFor: this.#cutFor } : { result: await work };
  }

  async #work(handler: Handler): Promise<unknown> {
    const { signal } = this.#abort;
    const onResult = (taskId: string): unknown => this.#calls.report(this.#origin, [{ taskId, isOver: true }]);
    const context = withResultListener(withSignal(this.#context, signal), onResult);
    try {
      if (signal.aborted) this.#hold?.refundUnserved();
      signal.throwIfAborted();
      const result = await currentHold.run(this.#hold, handler, this.#request, context);
      const key = this.#round && nextRoundKey(this.#round, result);
      if (key !== undefined) await this.#hold?.suspend(key);
      await this.#call.answer(result, taskAsker(this.#dispatcher, this.#context));
      return result;
    } catch (error) {
      this.#call.end();
      throw error;
    } finally {
      // Before the result goes out, since the client's next call may reach another process.
      await (this.#call.isOver ? this.#hold?.finish() : this.#hold?.countReports());
    }
  }
}

/** The hold of the request whose handler is at work. A free request has none. */
const currentHold = new AsyncLocalStorage<Hold | undefined>();

/**
 * Gives the true cost of the request being handled, which replaces its estimate when its handler or its task ends, even
 * after a cancellation. The last report in each unit counts. In a free tool, or outside a guarded request, this does
 * nothing, so a tool also runs unguarded.
 */
export function reportCost(cost: WrittenCost): void {
  const hold = currentHold.getStore();
  if (hold) reportTo([hold], cost);
}
