import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { beforeLastBytes } from './last-bytes.ts';
import { fieldsForStatus, mergeFields } from './merge.ts';
import type { Answer, Fields, GuardRequest } from './message.ts';

export interface NodeRequest<Raw extends IncomingMessage = IncomingMessage> extends GuardRequest {
  readonly raw: Raw;
  readonly rawResponse: ServerResponse;
}

export function guardRequestOf<Raw extends IncomingMessage>(
  raw: Raw,
  response: ServerResponse,
  target = raw.url ?? '/',
  peer = raw.socket?.remoteAddress,
): NodeRequest<Raw> {
  return {
    raw,
    rawResponse: response,
    method: raw.method ?? 'GET',
    target,
    header: (name) => raw.headers[name]?.toString(),
    peer,
    response: {
      cut: () => cut(response),
      beforeEnd: (task) => beforeLastBytes(response, task),
      onOver: (listener) => onOver(raw, response, listener),
    },
  };
}

/**
 * All middleware shares one listener on a response, since Node warns of a leak at eleven. Their list is kept on the
 * response, because a WeakMap entry for every request is work for the collector.
 */
const WAITING = Symbol('grantquota.waiting');

const ON_CUT = Symbol('grantquota.onCut');
const WAS_CUT = Symbol('grantquota.wasCut');

type Watched = ServerResponse & { [WAITING]?: (() => void)[] | undefined; [ON_CUT]?: () => void; [WAS_CUT]?: true };

/**
 * Keeps a request open, with its slot and its place under `maxOpen`, while its work goes on with no client. Call it ahead
 * of the response's other `close` listeners, and call what it returns when the work is over. A pause calls `onCut`.
 */
export function keepOpen(response: Watched, onCut: () => void): () => void {
  const listeners = response[WAITING]?.splice(0) ?? [];
  response[ON_CUT] = onCut;
  return () => {
    for (const listener of listeners.splice(0)) listener();
  };
}

/** Whether the guard has broken a response off, as for a pause. */
export function wasCut(response: Watched): boolean {
  return response[WAS_CUT] === true;
}

function cut(response: Watched): void {
  response[WAS_CUT] = true;
  response.destroy();
  response[ON_CUT]?.();
}

function onOver({ socket }: IncomingMessage, response: Watched, listener: () => void): void {
  const others = response[WAITING];
  if (response.destroyed || socket?.destroyed) listener();
  else if (others) others.push(listener);
  else {
    const listeners = [listener];
    response[WAITING] = listeners;
    onClose(socket, response, () => {
      response[WAITING] = undefined;
      for (const each of listeners) each();
    });
  }
}

function onClose(socket: Socket | undefined, response: ServerResponse, listener: () => void): void {
  if (response.socket || !socket) response.once('close', listener);
  else {
    // A pipelined response that is still waiting for the socket gets no event when its client leaves.
    const over = (): void => {
      socket.off('close', over);
      response.off('close', over);
      listener();
    };
    socket.on('close', over);
    response.on('close', over);
  }
}

/** Adds the guard's headers to those that the response already has. */
export function addFields(response: ServerResponse, fields: Fields): void {
  const merged = mergeFields(fieldsForStatus(response.statusCode, fields), (name) =>
    response.getHeader(name)?.toString(),
  );
  for (const [name, value] of Object.entries(merged)) response.setHeader(name, value);
}

export function sendAnswer(response: ServerResponse, { status, headers, body }: Answer): void {
  response.statusCode = status;
  addFields(response, headers);
  response.end(body);
}
