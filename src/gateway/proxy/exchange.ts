import type { ServerResponse } from 'node:http';
import type { Duplex, Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import { fieldsForStatus } from '../../http/merge.ts';
import { type Fields, isEventStream } from '../../http/message.ts';
import type { NodeResponse } from '../../http/node.ts';
import { atEndOfTurn } from '../server/event-loop.ts';
import type { MessageMeter } from '../websocket/message-meter.ts';
import { openTunnel } from '../websocket/tunnel.ts';
import { responseHeaders, type UpstreamHeaders } from './response-headers.ts';
import { COST_FIELD } from './true-cost.ts';

type Controller = Dispatcher.DispatchController;

const CLIENT_LEFT = new Error('the client closed its connection');

/** The longest wait where hanging up is how a client cancels: in MCP, and in a stream that has announced no cost. */
const SHORT_REPORT_WAIT_MS = 1000;

/** A first chunk of up to this size waits with the head, and goes out in one string with it. */
const SMALL_CHUNK_BYTES = 8192;

/** Sees a response as it is relayed, and can neither delay nor change it. */
export interface Watcher {
  onHead(status: number, headers: UpstreamHeaders): void;
  onData(chunk: Buffer): void;
  /** The upstream's response has ended or failed. It may be called twice. */
  onEnd(): void;
  /** Asked when the client leaves: whether to keep reading the response, until its end or `Exchange.abort`. */
  readsOn?(): boolean;
}

/** What an exchange tells whoever charged the call. */
interface ExchangeOptions {
  /** The guard's headers for the response. */
  readonly fields: Fields;
  /** Matches the names of the upstream's headers that the client must not get. */
  readonly hiddenFields: RegExp | undefined;
  /** How long to wait for the cost once the client has left. It is 0 for a call that pays nothing. */
  readonly reportWaitMs: number;
  /**
   * Set if the cost is in the response's body. Once the client has left, a response that is not an event stream is read
   * on for this long, since no part of it tells what the whole will cost.
   */
  readonly wholeResponseWaitMs: number | undefined;
  /** Whether to wait for a trailer that was not announced, if the head had no cost. */
  readonly expectsReport: boolean;
  onCost(field: string): void;
  /** The call is over, and no byte of it went to the upstream. It comes before `onFailure`. */
  onUnsent(): void;
  /** It must answer or destroy the response. It is not called for a client that has left. */
  onFailure(error: Error, wasSent: boolean): void;
}

/** Relays one upstream response to its client, no faster than the client reads. Destroying `response` ends it all. */
export class Exchange implements Dispatcher.DispatchHandler {
  watcher: Watcher | undefined;
  /** Counts the client's messages, if the response opens a WebSocket. */
  meter: MessageMeter | undefined;
  /** The request's body, if it is a stream. undici sends the head only with its first chunk. */
  streamedBody: Readable | undefined;
  /** Asked once, if the request fails before any response: sends it again if that is safe, and says whether it did. */
  retry: ((error: Error) => boolean) | undefined;
  readonly #client: NodeResponse;
  readonly #response: ServerResponse;
  readonly #options: ExchangeOptions;
  #controller: Controller | undefined;
  /** While the head waits for the end of the event loop's turn: the body so far, with a character for each byte. */
  #unsent: string | undefined;
  /** How much of the upstream's Content-Length is still to come. */
  #bytesLeft = Infinity;
  #over = false;
  #awaitsCost = true;
  /** Whether the headers have come, without announcing a cost in a trailer. */
  #isCostUnannounced = false;
  #isEventStream = false;
  #lingerTimer: NodeJS.Timeout | undefined;
  /** Set while the response is read on, with no client, only for its cost. It ends that wait. */
  #endLinger: (() => void) | undefined;

  constructor(client: NodeResponse, options: ExchangeOptions) {
    this.#client = client;
    this.#response = client.raw;
    this.#options = options;
    // First, since the guard's listener would free the slot of a call that is still at work.
    client.raw.prependListener('close', () => this.#onClose());
  }

  get #wasSent(): boolean {
    const body = this.streamedBody;
    return this.#controller !== undefined && (!body || body.readableDidRead || body.readableEnded);
  }

  /**
   * Breaks off a request whose response the client no longer wants. An open stream gets a clean end, so the client sees
   * no error.
   */
  abort(): void {
    if (!this.#over) {
      if (!this.#wasSent) this.#options.onUnsent();
      this.#flush();
      if (this.#response.headersSent && this.#bytesLeft === Infinity) this.#response.end();
      else this.#response.destroy();
    }
    this.#over = true;
    this.#controller?.abort(CLIENT_LEFT);
  }

  onRequestStart(controller: Controller): void {
    this.#controller = controller;
    if (this.#over) controller.abort(CLIENT_LEFT);
  }

  onResponseStart(_controller: Controller, status: number, headers: UpstreamHeaders): void {
    if (status < 200) return;
    this.retry = undefined;
    this.streamedBody = undefined;
    this.#readCost(headers);
    this.watcher?.onHead(status, headers);
    this.#isCostUnannounced = !String(headers.trailer).toLowerCase().includes(COST_FIELD);
    if (this.#options.wholeResponseWaitMs === undefined) this.#awaitsCost = this.#mayEndWithCost(headers);
    else {
      this.#isEventStream = isEventStream(headers['content-type']);
      if (this.#endLinger && this.#isEventStream) this.#startLingerTimer();
    }
    if (this.#endLinger && !this.#awaitsCost) {
      this.abort();
      return;
    }
    this.#bytesLeft = Number(headers['content-length'] ?? Infinity);
    const { fields, hiddenFields } = this.#options;
    this.#response.writeHead(status, responseHeaders(headers, fieldsForStatus(status, fields), hiddenFields));
    this.#unsent = '';
    atEndOfTurn(() => this.#flush());
    // These are whole already. undici would take the Content-Length that a 304 may carry for a body cut short.
    if (status === 204 || status === 304) this.onResponseEnd();
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    this.watcher?.onData(chunk);
    if (this.#over) return;
    this.#bytesLeft -= chunk.length;
    if (this.#unsent === '' && chunk.length <= SMALL_CHUNK_BYTES) {
      this.#unsent = chunk.toString('latin1');
      return;
    }
    this.#flush();
    // The last chunk and the end must be written in one go, so that they wait together for the hold to be settled.
    if (this.#response.write(chunk) || controller.paused || this.#bytesLeft === 0) return;
    controller.pause();
    // After its end, the connection that `resume` acts on may be serving another call.
    this.#response.once('drain', () => this.#over || controller.resume());
  }

  onResponseEnd(_controller?: Controller, trailers?: UpstreamHeaders): void {
    this.#readCost(trailers);
    this.watcher?.onEnd();
    this.#endLinger?.();
    if (this.#over) return;
    this.#over = true;
    if (this.#unsent === undefined) this.#response.end();
  }

  onRequestUpgrade(_controller: Controller, _status: number, headers: UpstreamHeaders, upstream: Duplex): void {
    this.retry = undefined;
    this.#readCost(headers);
    const client = this.#response.socket;
    if (client && !this.#over && String(headers.upgrade).toLowerCase() === 'websocket') {
      this.#over = true;
      const { fields, hiddenFields } = this.#options;
      openTunnel(client, upstream, responseHeaders(headers, fields, hiddenFields), this.meter);
    } else {
      upstream.destroy();
      this.#fail(new Error('the upstream switched to a protocol other than WebSocket'));
    }
  }

  onResponseError(_controller: Controller, error: Error): void {
    const { retry } = this;
    this.retry = undefined;
    if (this.#over || !retry?.(error)) this.#fail(error);
  }

  #onClose(): void {
    if (this.#over) return;
    this.#over = true;
    const wasSent = this.#wasSent;
    if (!wasSent) this.#options.onUnsent();
    if (wasSent && (this.watcher?.readsOn?.() || this.#lingerForCost())) this.#controller?.resume();
    else this.#controller?.abort(CLIENT_LEFT);
  }

  /** Delays cancelling the call while its cost may still come, so that hanging up does not avoid paying. */
  #lingerForCost(): boolean {
    // After a pause the work must stop now.
    if (this.#client.wasCut || !this.#awaitsCost || this.#options.reportWaitMs === 0) return false;
    this.#startLingerTimer();
    const close = this.#client.keepOpen(() => this.abort());
    this.#endLinger = () => {
      clearTimeout(this.#lingerTimer);
      close();
    };
    return true;
  }

  #startLingerTimer(): void {
    const { reportWaitMs, wholeResponseWaitMs } = this.#options;
    const isShort = this.watcher?.readsOn !== undefined || this.#isCostUnannounced;
    const usualMs = isShort ? Math.min(reportWaitMs, SHORT_REPORT_WAIT_MS) : reportWaitMs;
    const waitMs = this.#isEventStream ? usualMs : (wholeResponseWaitMs ?? usualMs);
    clearTimeout(this.#lingerTimer);
    this.#lingerTimer = setTimeout(() => this.abort(), waitMs).unref();
  }

  #mayEndWithCost(headers: UpstreamHeaders): boolean {
    if (!this.#isCostUnannounced) return true;
    // An MCP client may resume a stream, which it can do only once the server has let go of it.
    if (!this.#options.expectsReport || this.watcher?.readsOn) return false;
    return headers[COST_FIELD] === undefined && headers['transfer-encoding'] !== undefined;
  }

  #readCost(fields: UpstreamHeaders | undefined): void {
    const field = fields?.[COST_FIELD];
    if (field !== undefined) this.#options.onCost(String(field));
  }

  #fail(error: Error): void {
    const wasSent = this.#wasSent;
    if (!wasSent && !this.#over) this.#options.onUnsent();
    this.watcher?.onEnd();
    this.#endLinger?.();
    if (this.#over) return;
    this.#flush();
    this.#response.socket?.uncork();
    this.#over = true;
    this.#options.onFailure(error, wasSent);
  }

  /** Sends the head even if no body has come, since a stream may stay quiet for long. */
  #flush(): void {
    const unsent = this.#unsent;
    if (unsent === undefined) return;
    this.#unsent = undefined;
    if (this.#over) this.#response.end(unsent, 'latin1');
    else this.#response.write(unsent, 'latin1');
  }
}
