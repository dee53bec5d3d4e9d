import type { Hold } from '../engine/hold.ts';
import { CUT_DETAILS, cutResponse } from '../http/fetch.ts';
import { isEventStream, type OpenResponse } from '../http/message.ts';
import type { Amounts } from '../policy/cost.ts';
import type { CutReason } from '../quotas/streams.ts';
import { costWithoutResponse, DESCRIBES_BYTES, METERED_RESPONSE_MS, STREAM_LINGER_MS } from './admission.ts';
import type { MeteredCall } from './call.ts';
import type { FetchRequest } from './fetch-request.ts';
import type { UsageReader } from './usage-reader.ts';

/** With no reading ahead, `pull` is called only when the client has taken every chunk and wants more. */
const ON_DEMAND = { highWaterMark: 0 };

/**
 * One call through `meteredFetch`, from its wait for a slot until it is settled.
 *
 * The provider's response is read as fast as it comes, whatever the client does, so a body that nobody reads is still
 * settled. A model's output is small enough to wait in memory. A client that leaves is let go at once, and the response
 * is read on for its usage: a stream for a second, and any other response until it is whole.
 */
export class FetchExchange implements OpenResponse {
  readonly #request: FetchRequest;
  readonly #listeners: (() => void)[] = [];
  #isOver = false;
  #cutFor: CutReason | undefined;
  /** Cancels the request to the provider. It is set once that has been sent. */
  #upstream: AbortController | undefined;
  #upstreamBody: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #isEventStream = false;
  #lingerTimer: NodeJS.Timeout | undefined;
  /** Fails what the client is waiting for: the response, or its body. */
  #failClient: ((reason: unknown) => void) | undefined;
  #hasClient = true;
  /** Tells the hold what the response has cost so far. */
  #reportSoFar: (() => void) | undefined;
  /** Ends the client's body. It is set if the client still had chunks to take when the call was settled. */
  #endBody: (() => void) | undefined;

  constructor(request: FetchRequest) {
    this.#request = request;
    request.signal?.addEventListener('abort', this.#onAbort);
  }

  cut(reason: CutReason): void {
    this.#cutFor = reason;
    this.#hangUp(new Error(CUT_DETAILS[reason]));
  }

  /** The hold is always finished before the client's body ends, so there is nothing to add. */
  beforeEnd(): void {}

  onOver(listener: () => void): void {
    if (this.#isOver) listener();
    else this.#listeners.push(listener);
  }

  /** For a call that has no body left to relay. */
  end(): void {
    this.#dropClient();
    this.#markOver();
  }

  /** Sends a request that the guard has let through. One with no `call` to meter is over once its headers have come. */
  async send(fetch: typeof globalThis.fetch, hold: Hold | undefined, call: MeteredCall | undefined): Promise<Response> {
    const request = this.#request;
    if (request.signal?.aborted || this.#cutFor) {
      hold?.refundUnserved();
      this.end();
      request.signal?.throwIfAborted();
      return cutResponse(request, this.#cutFor as CutReason);
    }
    if (hold && call) {
      return new Promise((resolve, reject) => {
        this.#failClient = reject;
        this.#meter(fetch, hold, call).then(resolve, reject);
      });
    }
    this.#dropClient();
    try {
      return await request.send(fetch);
    } finally {
      await hold?.finish();
      this.end();
    }
  }

  async #meter(fetch: typeof globalThis.fetch, hold: Hold, call: MeteredCall): Promise<Response> {
    this.#upstream = new AbortController();
    const { signal } = this.#upstream;
    let response: Response;
    try {
      response = await this.#request.sendMetered(fetch, call.body, signal);
      this.#upstreamBody = response.body?.getReader();
    } catch (error) {
      await this.#settle(hold, costWithoutResponse(call.cost, signal.aborted || isTimeout(error)));
      this.#dropClient();
      if (this.#cutFor) return cutResponse(this.#request, this.#cutFor);
      throw error;
    }
    const { status, statusText, headers, url } = response;
    const contentType = headers.get('content-type') ?? '';
    const reader = call.response(status, contentType);
    if (!this.#upstreamBody) {
      await this.#settle(hold, reader.cost());
      this.#dropClient();
      return response;
    }
    this.#isEventStream = isEventStream(contentType);
    if (!this.#hasClient) this.#linger();
    const body = new ReadableStream<Uint8Array>(
      {
        start: (client) => void this.#relay(reader, client, hold),
        pull: () => this.#endBody?.(),
        cancel: () => this.#linger(),
      },
      ON_DEMAND,
    );
    const shown = reader.alters ? [...headers].filter(([name]) => !DESCRIBES_BYTES.test(name)) : headers;
    return Object.defineProperty(new Response(body, { status, statusText, headers: shown }), 'url', { value: url });
  }

  async #relay(reader: UsageReader, client: ReadableStreamDefaultController<Uint8Array>, hold: Hold): Promise<void> {
    const source = this.#upstreamBody as ReadableStreamDefaultReader<Uint8Array>;
    const pass = (bytes: Buffer): void => {
      if (bytes.length > 0 && this.#hasClient) client.enqueue(bytes);
    };
    this.#failClient = (reason) => client.error(reason);
    this.#reportSoFar = () => hold.report(reader.cost());
    let ending = (): void => client.close();
    try {
      for (let next = await source.read(); !next.done; next = await source.read()) {
        pass(reader.write(Buffer.from(next.value.buffer, next.value.byteOffset, next.value.byteLength)));
      }
      this.#upstream?.signal.throwIfAborted();
    } catch (error) {
      ending = () => client.error(error);
    }
    pass(reader.end());
    await this.#settle(hold, reader.cost());
    this.#endBody = () => {
      if (this.#hasClient) ending();
      this.#dropClient();
    };
    if (client.desiredSize === 0 || this.#cutFor) this.#endBody();
  }

  /** The client waits for this, so that its next call finds the cost counted and the slot free, in any process. */
  async #settle(hold: Hold, cost: Amounts): Promise<void> {
    hold.report(cost);
    await hold.finish();
    this.#markOver();
  }

  readonly #onAbort = (): void => {
    this.#failClient?.(this.#request.signal?.reason);
    if (this.#upstream) this.#linger();
    else this.end();
  };

  /** For when the client has left. */
  #linger(): void {
    this.#dropClient();
    if (this.#isOver) return;
    // The application may close its quotas next, and that counts only what has been reported.
    this.#reportSoFar?.();
    clearTimeout(this.#lingerTimer);
    const waitMs = this.#isEventStream ? STREAM_LINGER_MS : METERED_RESPONSE_MS;
    this.#lingerTimer = setTimeout(() => this.#hangUp(), waitMs).unref();
  }

  #hangUp(reason?: Error): void {
    this.#upstream?.abort(reason);
    // A `fetch` that wraps another may not pass the signal on.
    this.#upstreamBody?.cancel(reason).catch(() => {});
  }

  #dropClient(): void {
    this.#hasClient = false;
    this.#request.signal?.removeEventListener('abort', this.#onAbort);
  }

  #markOver(): void {
    this.#isOver = true;
    clearTimeout(this.#lingerTimer);
    for (const listener of this.#listeners.splice(0)) listener();
  }
}

/** Whether Node's `fetch` gave up waiting for a provider that has the request. */
function isTimeout(error: unknown): boolean {
  return Object(Object(error).cause).code === 'UND_ERR_HEADERS_TIMEOUT';
}
