import { subscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { MAX_HEADER_BYTES } from '../../http/message.ts';

const STATUS_AT = 'HTTP/1.1 '.length;
const STATUS_END = STATUS_AT + 3;
const DIGIT_ONE = 0x31;

/** The connections on which a request has been sent, and whose final response has not begun. */
const awaitingHead = new WeakMap<Socket, { isAwaiting: boolean }>();

subscribe('undici:client:sendHeaders', (message) => {
  const state = awaitingHead.get((message as { socket: Socket }).socket);
  if (state) state.isAwaiting = true;
});

/**
 * Takes each `100 Continue` out of what undici reads from a connection. A client must accept one that it did not ask
 * for (RFC 9110, 15.2), but undici fails the request, and has no option for this. Bodies are never looked at.
 */
export function dropContinues(socket: Socket): void {
  const state = { isAwaiting: false };
  awaitingHead.set(socket, state);
  const push = socket.push.bind(socket);
  /** The start of a head that is not whole yet. */
  let partial: Buffer | undefined;

  socket.push = (chunk: Buffer | null): boolean => {
    if (!state.isAwaiting || chunk === null) return push(chunk);
    let rest = partial ? Buffer.concat([partial, chunk]) : chunk;
    partial = undefined;
    while (mayBeInterim(rest)) {
      const blankLine = rest.indexOf('\r\n\r\n');
      if (blankLine < 0 && rest.length > MAX_HEADER_BYTES) break;
      if (blankLine < 0) {
        partial = rest;
        return true;
      }
      const head = rest.subarray(0, blankLine + 4);
      if (head.toString('latin1', STATUS_AT, STATUS_END) !== '100') push(head);
      rest = rest.subarray(head.length);
    }
    state.isAwaiting = false;
    return push(rest);
  };
}

/** Whether the bytes may begin a 1xx response. A 101 does not count, since what follows it is no longer HTTP. */
function mayBeInterim(bytes: Buffer): boolean {
  if (bytes.length < STATUS_END) return true;
  return bytes[STATUS_AT] === DIGIT_ONE && bytes.toString('latin1', STATUS_AT, STATUS_END) !== '101';
}
