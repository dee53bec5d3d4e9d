import { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { EndTask } from './message.ts';

/**
 * Runs `task` when the application writes the end of a response, and keeps those bytes from the client until the task
 * is done. The bytes wait in the socket's buffer, so to the application the response ends as usual.
 *
 * The end is found by the Content-Length that `getHeader` gives, which leaves out headers that were only passed to
 * `writeHead`. The adapters use on-headers, which sets those too, and the gateway writes its last chunk together with
 * the end.
 */
export function beforeLastBytes(response: ServerResponse, task: EndTask): void {
  // An HTTP/2 response shares its socket with others.
  if (!(response instanceof ServerResponse)) return;
  const { write, end, flushHeaders } = response;
  let written = 0;
  let length: number | undefined;
  let hasRun = false;

  function runTask(): void {
    if (hasRun) return;
    hasRun = true;
    const running = task();
    if (running && response.socket) corkUntil(response.socket, running);
  }

  // With a Content-Length, the client is done at that byte, however much later the application calls `end`.
  response.write = function (this: ServerResponse, ...args: [Uint8Array | string, BufferEncoding]): boolean {
    length ??= contentLengthOf(this);
    if (length !== Infinity) {
      written += Buffer.byteLength(args[0], args[1]);
      if (written >= length) runTask();
    }
    return write.apply(this, args);
  } as ServerResponse['write'];

  // A response with no body is whole with its head.
  response.flushHeaders = function (this: ServerResponse): void {
    if (this.req.method === 'HEAD' || [204, 304].includes(this.statusCode) || contentLengthOf(this) === 0) runTask();
    flushHeaders.call(this);
  };

  response.end = function (this: ServerResponse, ...args: [Uint8Array | string, BufferEncoding]): ServerResponse {
    runTask();
    return end.apply(this, args);
  } as ServerResponse['end'];
}

function contentLengthOf(response: ServerResponse): number {
  return Number(response.getHeader('content-length') ?? Infinity);
}

/** For each socket, how many tasks it waits for, and its own `uncork`. A response may have several holds. */
const waits = new WeakMap<Socket, { tasks: number; readonly uncork: Socket['uncork'] }>();

/** A response's `end` uncorks its socket however often it was corked, so `uncork` is put out of action meanwhile. */
function corkUntil(socket: Socket, done: Promise<unknown>): void {
  const waiting = waits.get(socket) ?? { tasks: 0, uncork: socket.uncork };
  waits.set(socket, waiting);
  waiting.tasks++;
  socket.cork();
  socket.uncork = () => {};
  void done.then(() => {
    if (--waiting.tasks > 0) return;
    socket.uncork = waiting.uncork;
    for (let corks = socket.writableCorked; corks > 0; corks--) socket.uncork();
  });
}
