import { isObject } from '../common/is-object.ts';
import type { Answer, Fields } from '../http/message.ts';

export type Id = string | number;

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const INVALID_PARAMS = -32602;
export const HEADER_MISMATCH = -32020;

export interface RpcError {
  readonly code: number;
  readonly message: string;
  readonly data?: unknown;
}

/** A request that is refused with 400 for its form, before it has a price. */
export class BadMessage extends Error implements RpcError {
  readonly code: number;
  readonly id: Id | undefined;

  constructor(code: number, message: string, id?: Id) {
    super(message);
    this.code = code;
    this.id = id;
  }
}

export function errorResponse(id: Id | undefined, { code, message, data }: RpcError): object {
  return { jsonrpc: '2.0', id: id ?? null, error: { code, message, data } };
}

export function jsonAnswer(status: number, body: unknown, headers: Fields = {}): Answer {
  return {
    status,
    headers: { 'cache-control': 'no-store', ...headers, 'content-type': 'application/json' },
    body: JSON.stringify(body),
  };
}

/** The member of a JSON object at a path of keys, if there is one. */
export function memberAt(value: unknown, ...path: string[]): unknown {
  return path.reduce(
    (parent, key) => (isObject(parent) && Object.hasOwn(parent, key) ? parent[key] : undefined),
    value,
  );
}
