import { BadBody, type Body, type HeaderOf, readJsonBytes, readUpTo } from '../http/body.ts';
import type { Answer } from '../http/message.ts';
import type { McpConfig } from './config.ts';
import { type Message, messageFrom } from './message.ts';
import { checkMirrors, isModern } from './mirrors.ts';
import { parseBody } from './parse-body.ts';
import { type Price, priceOf } from './price.ts';
import { BadMessage, errorResponse, INVALID_REQUEST, jsonAnswer, PARSE_ERROR } from './rpc.ts';

/** An HTTP request to the MCP endpoint, read and priced. */
export interface McpCall {
  readonly kind: 'call';
  /** The bytes to forward, with their own length and no Content-Encoding. Absent for GET and the like. */
  readonly body: Buffer | undefined;
  readonly price: Price;
  readonly messages: readonly Message[];
  readonly batch: boolean;
  /** Whether it is in revision 2026-07-28 or a later one. */
  readonly modern: boolean;
}

const BODILESS = new Set(['GET', 'HEAD', 'DELETE', 'OPTIONS']);

/**
 * Reads and prices a request. After an answer, part of the body may be unread.
 * Rejects only if `body` does, with something other than a `BadBody`.
 */
export async function readMcpRequest(
  request: { readonly method: string; readonly header: HeaderOf },
  body: Body,
  config: Pick<McpConfig, 'tools' | 'cost' | 'maxBody'>,
): Promise<McpCall | ({ readonly kind: 'answer' } & Answer)> {
  const header: HeaderOf = (name) => request.header(name);
  const modern = isModern(header);
  try {
    if (BODILESS.has(request.method)) {
      if (!(await readUpTo(body, 0))) throw new BadMessage(INVALID_REQUEST, 'Only a POST may have a body.');
      const price = { cost: 0, overhead: 1, slots: 0 };
      return { kind: 'call', body: undefined, price, messages: [], batch: false, modern };
    }
    const bytes = await readJsonBytes(body, header, config.maxBody);
    const { value, text } = body.parse ? body.parse(() => parseBody(bytes)) : parseBody(bytes);
    const batch = Array.isArray(value);
    const messages = (batch ? value : [value]).map(messageFrom);
    if (messages.length === 0) throw new BadMessage(INVALID_REQUEST, 'A batch must have at least one message.');
    for (const message of messages) checkMirrors(message, header);
    return { kind: 'call', body: Buffer.from(text), price: priceOf(messages, config), messages, batch, modern };
  } catch (error) {
    return { kind: 'answer', ...answerTo(error) };
  }
}

/** Throws again any error that is no fault of the request. */
function answerTo(error: unknown): Answer {
  if (error instanceof BadMessage) return jsonAnswer(400, errorResponse(error.id, error));
  if (!(error instanceof BadBody)) throw error;
  const { status, message, headers } = error;
  const code = status === 400 ? PARSE_ERROR : INVALID_REQUEST;
  return jsonAnswer(status, errorResponse(undefined, { code, message }), headers);
}
