import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { beforeLastBytes } from './last-bytes.ts';
import { fieldsForStatus, mergeFields } from './merge.ts';
import { type Answer, type EndTask, type Fields, type GuardRequest, type OpenResponse, readableBy } from './message.ts';

export interface NodeRequest<Raw extends IncomingMessage = IncomingMessage> extends GuardRequest {
  readonly raw: Raw;
  readonly rawResponse: ServerResponse;
}

export function guardRequestOf<Raw extends IncomingMessage>(
  raw: Raw,
  response: ServerResponse,
  target = raw.url ?? '/',
  peer = raw.socket?.remoteAddress,
): NodeRequest<Raw> & { readonly response: NodeResponse } {
  const { method = 'GET', headers } = raw;
  return {
    raw,
    rawResponse: response,
    method,
    target,
    header: (name) => headers[name]?.toString(),
    peer,
    response: new NodeResponse(raw.socket, response),
  };
}

/** A response of Node's HTTP server. It is over when it closes, or its connection does. */
export class NodeResponse implements OpenResponse {
  readonly raw: ServerResponse;
  /** Whether the guard has broken it off, as for a pause. */
  wasCut = false;
  /** A made-up request, as in a test, may have none. */
  readonly #socket: Socket | undefined;
  #listeners: (() => void)[] | undefined;
  #onCut: (() => void) | undefined;

  constructor(socket: Socket | undefined, raw: ServerResponse) {
    this.#socket = socket;
    this.raw = raw;
  }

  get wasBrokenOff(): boolean {
    return !this.raw.writableEnded;
  }

  cut(): void {
    this.wasCut = true;
    this.raw.destroy();
    this.#onCut?.();
  }

  beforeEnd(task: EndTask): void {
    beforeLastBytes(this.raw, task);
  }

  onOver(listener: () => void): void {
    if (this.raw.destroyed || this.#socket?.destroyed) listener();
    else if (this.#listeners) this.#listeners.push(listener);
    else {
      this.#listeners = [listener];
      this.#watch();
    }
  }

  /**
   * Keeps the request open, with its slot and its place under `maxOpen`, while its work goes on with no client. Call
   * this ahead of the response's other `close` listeners, and call the returned function when the work is over. A pause
   * calls `onCut`.
   */
  keepOpen(onCut: () => void): () => void {
    const listeners = this.#listeners?.splice(0) ?? [];
    this.#onCut = onCut;
    return () => {
      for (const listener of listeners.splice(0)) listener();
    };
  }

  #watch(): void {
    // A pipelined response that is still waiting for the socket gets no event when its client leaves.
    const awaited = this.raw.socket ? undefined : this.#socket;
    const over = (): void => {
      awaited?.off('close', over);
      const listeners = this.#listeners ?? [];
      this.#listeners = undefined;
      for (const listener of listeners) listener();
    };
    awaited?.on('close', over);
    this.raw.on('close', over);
  }
}

/** Adds the guard's headers to those that the response already has. */
export function addFields(response: ServerResponse, fields: Fields): void {
  const merged = mergeFields(fieldsForStatus(response.statusCode, fields), (name) =>
    response.getHeader(name)?.toString(),
  );
  for (const name in merged) response.setHeader(name, merged[name] as string);
}

export function sendAnswer(response: ServerResponse, answer: Answer): void {
  const { status, headers, body } = readableBy({ header: (name) => response.req.headers[name]?.toString() }, answer);
  response.statusCode = status;
  addFields(response, headers);
  response.end(body);
}
