import { isObject } from '../common/is-object.ts';
import { BadMessage, type Id, INVALID_PARAMS, INVALID_REQUEST, memberAt } from './rpc.ts';

/** A JSON-RPC message from a client. A notification has no id, and a response has no method. */
export interface Message {
  readonly id?: Id | undefined;
  readonly method?: string | undefined;
  readonly params?: unknown;
}

const MEMBERS = ['jsonrpc', 'id', 'method', 'params', 'result', 'error'];
const MAX_NAME_LENGTH = 1024;

/**
 * A name without all that some server might overlook: case (Go's decoder even takes ſ for s), accents, punctuation,
 * spaces, and whatever follows a NUL.
 */
export function looseName(name: string): string {
  const [head = ''] = name.slice(0, MAX_NAME_LENGTH).split('\0', 1);
  return head
    .normalize('NFKD')
    .toUpperCase()
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, '');
}

export function mayCallTool({ method }: Message): boolean {
  return method !== undefined && looseName(method) === 'toolscall';
}

/** Throws unless every server would read the same method and tool in `value`. */
export function messageFrom(value: unknown): Message {
  if (!isObject(value)) throw new BadMessage(INVALID_REQUEST, 'A JSON-RPC message must be an object.');
  const { method, params } = value;
  const id = typeof value.id === 'string' || typeof value.id === 'number' ? value.id : undefined;
  const bad = (code: number, text: string): BadMessage => new BadMessage(code, text, id);

  if (Object.keys(value).some((key) => !MEMBERS.includes(key))) {
    throw bad(INVALID_REQUEST, `A message may have only these keys, in lower case: ${MEMBERS.join(', ')}.`);
  }
  if (method === undefined && ('result' in value || 'error' in value)) return {};
  if (!isName(method)) throw bad(INVALID_REQUEST, `method must be text of at most ${MAX_NAME_LENGTH} characters.`);
  if ('id' in value && id === undefined) throw bad(INVALID_REQUEST, 'id must be a string or a number, or absent.');

  const message = { id, method, params };
  if (!mayCallTool(message)) return message;
  if (!isObject(params) || !isName(params.name)) {
    throw bad(INVALID_PARAMS, `params.name must be a tool's name, as text of at most ${MAX_NAME_LENGTH} characters.`);
  }
  if (Object.keys(params).some((key) => key !== 'name' && looseName(key) === 'name')) {
    throw bad(INVALID_PARAMS, 'params has a second key that could be read as name. Send name alone.');
  }
  return message;
}

/** A member of the `_meta` that each request has from revision 2026-07-28 on. */
export function envelopeAt({ params }: Message, key: 'protocolVersion' | 'clientInfo' | 'clientCapabilities'): unknown {
  return memberAt(params, '_meta', `io.modelcontextprotocol/${key}`);
}

/** What the client calls itself in this message. */
export function agentNameIn(message: Message): string | undefined {
  const client =
    message.method === 'initialize' ? memberAt(message.params, 'clientInfo') : envelopeAt(message, 'clientInfo');
  return [memberAt(client, 'title'), memberAt(client, 'name')].find(isName);
}

function isName(value: unknown): value is string {
  return typeof value === 'string' && value.length <= MAX_NAME_LENGTH;
}
