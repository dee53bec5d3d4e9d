import type { UnderlyingSource } from 'node:stream/web';
import { identityRequestOf } from '../identity/request.ts';
import type { CutReason } from '../quotas/streams.ts';
import { fieldsForStatus, mergeFields } from './merge.ts';
import {
  type Answer,
  type EndTask,
  type Fields,
  type GuardRequest,
  type OpenResponse,
  problem,
  readableBy,
} from './message.ts';

export const CUT_DETAILS: Record<CutReason, string> = {
  paused: 'The user paused this agent while the request was under way.',
  denied: 'This service stopped accepting this caller while the request was under way.',
};

/**
 * Reads ahead by one chunk and the end, so that a body that was whole from the start is over even if nobody reads it.
 */
const READ_AHEAD = { highWaterMark: 2 };

export function responseOf({ status, headers, body }: Answer): Response {
  return new Response(body, { status, headers });
}

export function cutResponse(request: Pick<GuardRequest, 'header'>, reason: CutReason): Response {
  return responseOf(readableBy(request, problem(403, CUT_DETAILS[reason], {}, { reason })));
}

/** A copy with the guard's headers added. The original's may be immutable, or shared with other requests. */
export function withFields(response: Response, fields: Fields): Response {
  // A WebSocket's 101 and a network error cannot be copied.
  if (response.status < 200) return response;
  const headers = new Headers(response.headers);
  const merged = mergeFields(fieldsForStatus(response.status, fields), (name) => headers.get(name) ?? undefined);
  for (const [name, value] of Object.entries(merged)) headers.set(name, value);
  return new Response(response.body, { status: response.status, statusText: response.statusText, headers });
}

/** The response to a fetch Request. It is over when its body ends, fails or is cancelled, or the request is aborted. */
export class FetchResponse implements OpenResponse {
  wasBrokenOff = false;
  readonly #request: Request;
  readonly #listeners: (() => void)[] = [];
  readonly #endTasks: EndTask[] = [];
  #isOver = false;
  #cutFor: CutReason | undefined;
  #breakBody: ((reason: unknown) => void) | undefined;

  constructor(request: Request) {
    this.#request = request;
    if (request.signal.aborted) this.#breakOff();
    else request.signal.addEventListener('abort', this.#breakOff);
  }

  /** Whether a pause or a block has cut it. `follow` then does not run the handler. */
  get wasCut(): boolean {
    return this.#cutFor !== undefined;
  }

  cut(reason: CutReason): void {
    this.#cutFor = reason;
    this.#breakBody?.(new Error(CUT_DETAILS[reason]));
    this.#breakOff();
  }

  beforeEnd(task: EndTask): void {
    this.#endTasks.push(task);
  }

  onOver(listener: () => void): void {
    if (this.#isOver) listener();
    else this.#listeners.push(listener);
  }

  end(): void {
    this.#isOver = true;
    this.#request.signal.removeEventListener('abort', this.#breakOff);
    for (const listener of this.#listeners.splice(0)) listener();
  }

  /** Runs the handler, and gives its response with a body whose end is noticed. */
  async follow(handler: () => Response | Promise<Response>): Promise<Response> {
    try {
      return this.#cutFor
        ? cutResponse(identityRequestOf(this.#request), this.#cutFor)
        : await this.#watched(await handler());
    } catch (error) {
      this.end();
      throw error;
    }
  }

  readonly #breakOff = (): void => {
    this.wasBrokenOff = true;
    this.end();
  };

  async #runEndTasks(): Promise<void> {
    await Promise.all(this.#endTasks.splice(0).map((task) => task()));
  }

  async #watched(response: Response): Promise<Response> {
    const { body } = response;
    // Servers drop the body of a response to HEAD without cancelling it.
    if (body && !this.#isOver && this.#request.method !== 'HEAD') {
      return new Response(this.#relay(body, Number(response.headers.get('content-length') ?? Infinity)), response);
    }
    await this.#runEndTasks();
    this.end();
    body?.cancel().catch(() => {});
    if (this.#cutFor) return cutResponse(identityRequestOf(this.#request), this.#cutFor);
    return body ? new Response(null, response) : response;
  }

  #relay(body: ReadableStream<Uint8Array>, length: number): ReadableStream<Uint8Array> {
    const reader = body.getReader();
    let bytesLeft = length;
    const source: UnderlyingSource<Uint8Array> = {
      start: (controller) => {
        this.#breakBody = (reason) => {
          controller.error(reason);
          reader.cancel(reason).catch(() => {});
        };
      },
      pull: async (controller) => {
        try {
          const { done, value } = await reader.read();
          bytesLeft -= value?.length ?? 0;
          if ((done || bytesLeft <= 0) && this.#endTasks.length > 0) await this.#runEndTasks();
          if (!done) return controller.enqueue(value);
          controller.close();
        } catch (error) {
          controller.error(error);
        }
        this.end();
      },
      cancel: (reason) => {
        this.#breakOff();
        return reader.cancel(reason);
      },
    };
    return new ReadableStream(source, READ_AHEAD);
  }
}
