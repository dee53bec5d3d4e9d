import type { Transform } from 'node:stream';
import { constants, createBrotliDecompress, createUnzip } from 'node:zlib';
import { type Dispatcher, errors } from 'undici';
import { costWithoutResponse, DESCRIBES_BYTES, SHAPES_RESPONSE } from '../../llm/admission.ts';
import type { MeteredCall } from '../../llm/call.ts';
import type { UsageReader } from '../../llm/usage-reader.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { Exchange } from '../proxy/exchange.ts';
import { withoutFields } from '../proxy/request-headers.ts';
import { type UpstreamHeaders, withoutHeaders } from '../proxy/response-headers.ts';
import { COST_FIELD } from '../proxy/true-cost.ts';

type Controller = Dispatcher.DispatchController;

const CORRUPT = new Error('the response is not in the Content-Encoding that it names');

const unzip = (): Transform => createUnzip({ finishFlush: constants.Z_SYNC_FLUSH });

/** Each gives what it has of a body that was broken off, and does not fail for that. */
const DECODERS = new Map([
  ['gzip', unzip],
  ['deflate', unzip],
  ['br', () => createBrotliDecompress({ finishFlush: constants.BROTLI_OPERATION_FLUSH })],
]);

/**
 * Changes a request's flat list of fields to ask for the whole response, in a coding that client and meter can read.
 */
export function meteredFields(fields: readonly string[], needsPlainBody: boolean): string[] {
  const at = fields.findIndex((name, index) => index % 2 === 0 && name === 'accept-encoding');
  const offered = at < 0 || needsPlainBody ? [] : (fields[at + 1] as string).split(',');
  const readable = offered.filter((coding) => DECODERS.has(coding.replace(/;.*/, '').trim().toLowerCase()));
  const kept = withoutFields(fields, SHAPES_RESPONSE);
  kept.push('accept-encoding', readable.join(',').trim() || 'identity');
  return kept;
}

export interface MeterListener {
  /** Called once, before the client has the last byte. `field` is the upstream's own `Grantquota-Cost` header. */
  onCost(cost: Amounts, field: string | undefined): void;
  onUnreadable(reason: string): void;
  /** The upstream's response is over, but its cost will be known only when `decoded` resolves. */
  onDecodingRest(decoded: Promise<void>): void;
}

/**
 * Stands between the upstream and an exchange, and reads a call's usage from the response as it passes. The client gets
 * each chunk as it came. If the reader hides a part of the stream, the client gets the reader's output, decompressed.
 *
 * To the exchange it is also the controller, since the upstream must wait for the decoder as well as for the client.
 */
export class MeteredResponse implements Dispatcher.DispatchHandler, Controller {
  aborted = false;
  paused = false;
  reason: Error | null = null;
  readonly #exchange: Exchange;
  readonly #call: Pick<MeteredCall, 'cost' | 'response'>;
  readonly #listener: MeterListener;
  /** Present while the upstream's response may go on. */
  #upstream: Controller | undefined;
  #reader: UsageReader | undefined;
  #decoder: Transform | undefined;
  #isReadable = true;
  #alters = false;
  #costField: string | undefined;
  /** How much of the upstream's Content-Length is still to come. */
  #bytesLeft = Infinity;
  /** The chunk that completes the Content-Length. The client is done once it has this, so it waits for the cost. */
  #lastChunk: Buffer | undefined;

  constructor(exchange: Exchange, { cost, response }: MeteredCall, listener: MeterListener) {
    this.#exchange = exchange;
    // Not the whole call, whose body may be megabytes.
    this.#call = { cost, response };
    this.#listener = listener;
  }

  abort(reason: Error): void {
    this.aborted = true;
    this.reason = reason;
    this.#decoder?.resume();
    this.#upstream?.abort(reason);
  }

  pause(): void {
    this.paused = true;
    this.#decoder?.pause();
    this.#pace();
  }

  resume(): void {
    this.paused = false;
    this.#decoder?.resume();
    this.#pace();
  }

  onRequestStart(upstream: Controller): void {
    this.#upstream = upstream;
    this.#exchange.onRequestStart(this);
  }

  onResponseStart(_upstream: Controller, status: number, headers: UpstreamHeaders): void {
    if (status < 200) return;
    this.#reader = this.#call.response(status, headers['content-type']?.toString());
    this.#costField = headers[COST_FIELD]?.toString();
    this.#bytesLeft = Number(headers['content-length'] ?? Infinity);
    const coding = headers['content-encoding']?.toString().toLowerCase() || 'identity';
    if (coding !== 'identity') this.#startDecoder(coding);
    this.#alters = this.#reader.alters && this.#isReadable;
    this.#exchange.onResponseStart(this, status, this.#alters ? withoutHeaders(headers, DESCRIBES_BYTES) : headers);
  }

  onResponseData(_upstream: Controller, chunk: Buffer): void {
    this.#bytesLeft -= chunk.length;
    if (!this.#alters) {
      if (this.#bytesLeft === 0) this.#lastChunk = chunk;
      else this.#relay(chunk);
    }
    if (!this.#isReadable) return;
    if (!this.#decoder) this.#read(chunk);
    else if (!this.#decoder.write(chunk)) this.#pace();
  }

  onResponseEnd(_upstream: Controller, trailers: UpstreamHeaders): void {
    this.#afterDecoding(() => {
      this.#finishReading();
      if (this.#alters && !this.#isReadable) this.#exchange.onResponseError(this, CORRUPT);
      else this.#exchange.onResponseEnd(this, trailers);
    });
  }

  onResponseError(_upstream: Controller, error: Error): void {
    this.#afterDecoding(() => {
      if (this.#reader) this.#finishReading();
      else this.#listener.onCost(this.#costWithoutResponse(error), undefined);
      this.#exchange.onResponseError(this, error);
    });
  }

  #costWithoutResponse(error: Error): Amounts {
    const gaveUp = error instanceof errors.HeadersTimeoutError || error instanceof errors.ClientDestroyedError;
    return costWithoutResponse(this.#call.cost, this.aborted || gaveUp);
  }

  #startDecoder(coding: string): void {
    this.#decoder = DECODERS.get(coding)?.()
      .on('data', (chunk: Buffer) => this.#read(chunk))
      .on('drain', () => this.#pace())
      .on('error', (error) => this.#giveUpReading(error.message));
    if (!this.#decoder) this.#giveUpReading('its Content-Encoding is not gzip, deflate or br');
  }

  #giveUpReading(reason: string): void {
    this.#isReadable = false;
    this.#decoder = undefined;
    this.#listener.onUnreadable(reason);
    // The client was to get the decoder's output, so there is nothing more to send.
    if (this.#alters) this.#upstream?.abort(CORRUPT);
    else this.#pace();
  }

  #read(decoded: Buffer): void {
    const forClient = this.#reader?.write(decoded);
    if (this.#alters) this.#relay(forClient);
  }

  #relay(chunk: Buffer | undefined): void {
    if (chunk?.length) this.#exchange.onResponseData(this, chunk);
  }

  /** Stops or starts the upstream's bytes. Once they have all come, there is nothing to hold back. */
  #pace(): void {
    const mustWait = this.paused || this.#decoder?.writableNeedDrain;
    if (!mustWait) this.#upstream?.resume();
    else if (this.#bytesLeft > 0) this.#upstream?.pause();
  }

  #afterDecoding(next: () => void): void {
    // From now on its connection may be serving another call.
    this.#upstream = undefined;
    const decoder = this.#decoder;
    if (!decoder || decoder.closed) next();
    else {
      this.#listener.onDecodingRest(new Promise((resolve) => decoder.once('close', resolve)));
      decoder.once('close', next).end();
    }
  }

  #finishReading(): void {
    const reader = this.#reader as UsageReader;
    const rest = reader.end();
    this.#listener.onCost(reader.cost(), this.#costField);
    this.#relay(this.#alters ? rest : this.#lastChunk);
  }
}
