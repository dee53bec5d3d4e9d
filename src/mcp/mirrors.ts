import type { HeaderOf } from '../http/body.ts';
import { envelopeAt, type Message } from './message.ts';
import { BadMessage, HEADER_MISMATCH, memberAt } from './rpc.ts';

/** The member of `params` that `Mcp-Name` repeats. */
const NAMED_BY = new Map([
  ['tools/call', 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
]);

/** Whether the request is in revision 2026-07-28 or a later one. Revisions are dates, so they sort as text. */
export function isModern(header: HeaderOf): boolean {
  const version = header('mcp-protocol-version') ?? '';
  return /^\d{4}-\d\d-\d\d$/.test(version) && version >= '2026-07-28';
}

/**
 * Throws if a header that repeats part of the body says something else, since a router further on may believe it.
 * From revision 2026-07-28 on, a request must also have these headers.
 */
export function checkMirrors(message: Message, header: HeaderOf): void {
  const { id, method, params } = message;
  const check = (name: string, sent: string | undefined, inBody: unknown, required: boolean): void => {
    if (sent === undefined ? !required : sent === inBody) return;
    const fault = sent === undefined ? 'is missing, and must repeat what is in' : 'does not match';
    throw new BadMessage(HEADER_MISMATCH, `The ${name} header ${fault} the body.`, id);
  };
  const required = id !== undefined && isModern(header);
  const version = envelopeAt(message, 'protocolVersion');
  if (version !== undefined) check('MCP-Protocol-Version', header('mcp-protocol-version'), version, id !== undefined);
  check('Mcp-Method', header('mcp-method'), method, required && method !== 'initialize');
  const key = NAMED_BY.get(method ?? '');
  if (key) check('Mcp-Name', decoded(header('mcp-name')), memberAt(params, key), required);
}

function decoded(value: string | undefined): string | undefined {
  const base64 = /^=\?base64\?([A-Za-z\d+/]*={0,2})\?=$/.exec(value ?? '')?.[1];
  return base64 === undefined ? value : Buffer.from(base64, 'base64').toString();
}
