import { once } from 'node:events';
import { createServer, IncomingMessage, ServerResponse } from 'node:http';
import { type AddressInfo, Server as NetServer, type Socket } from 'node:net';
import { MAX_HEADER_BYTES } from '../../http/message.ts';
import { atEndOfTurn } from './event-loop.ts';
import { answerClientError } from './problems.ts';

export type Handler = (request: GatewayRequest, response: ServerResponse) => void;

export interface Listener {
  readonly url: string;
  /** Takes no more connections, lets calls in flight finish, and cuts those that outlast the deadline. */
  drain(deadlineMs: number): Promise<void>;
}

/** Node parses all requests that a client sends ahead of their responses, and each then waits in memory. */
const MAX_PIPELINED = 1024;

const LISTEN_FAULTS: Record<string, string> = {
  EADDRINUSE: 'that port is in use; stop the program that has it, or choose another',
  EACCES: 'this user may not open that port; choose one from 1024 up',
  EADDRNOTAVAIL: 'this machine has no such address; use 127.0.0.1, or 0.0.0.0 for all of its addresses',
  ENOTFOUND: 'that host name is unknown; use 127.0.0.1, or 0.0.0.0 for all addresses',
};

type Address = { readonly host: string; readonly port: number };

type Timeouts = { readonly uploadMs: number; readonly clientIdleMs: number };

export class ListenError extends Error {
  override readonly name = 'ListenError';
  readonly code: string | undefined;

  constructor(key: string, { host, port }: Address, cause: NodeJS.ErrnoException) {
    super(`${key}: cannot listen on ${host}:${port}: ${LISTEN_FAULTS[cause.code ?? ''] ?? cause.message}`, { cause });
    this.code = cause.code;
  }
}

export class GatewayRequest extends IncomingMessage {
  /** The client sent `Expect: 100-continue`, and holds its body back until told to go on. */
  awaitsContinue = false;
  declare private offersUpgrade: boolean;

  /**
   * Node stops parsing a connection whose request has this set. Only a WebSocket handshake may do so: any other
   * offer, such as h2c, stays an ordinary request. (Node 20 has no `shouldUpgradeCallback`.) Node refuses CONNECT.
   */
  get upgrade(): boolean {
    return this.offersUpgrade && (this.method === 'CONNECT' || this.isHandshake());
  }

  set upgrade(offered: boolean | null) {
    this.offersUpgrade = offered === true;
  }

  get hasBody(): boolean {
    return this.headers['transfer-encoding'] !== undefined || Number(this.headers['content-length']) > 0;
  }

  private isHandshake(): boolean {
    return this.method === 'GET' && this.headers.upgrade?.toLowerCase() === 'websocket' && !this.hasBody;
  }
}

/**
 * An HTTP server that gives every request, WebSocket handshakes included, to one handler. `key` is the config's key for
 * the address, which an error names.
 */
export async function listen(at: Address, timeouts: Timeouts, handle: Handler, key = 'listen'): Promise<Listener> {
  const server = createServer({
    IncomingMessage: GatewayRequest,
    keepAliveTimeout: timeouts.clientIdleMs,
    requestTimeout: timeouts.uploadMs,
    maxHeaderSize: MAX_HEADER_BYTES,
    // Streams have no idle timeout, so only TCP's probes can find that a quiet one's client has vanished.
    keepAlive: true,
    keepAliveInitialDelay: 60_000,
  });
  /** Each open connection, with its latest response. */
  const latest = new Map<Socket, ServerResponse | undefined>();
  const pipelined = new WeakMap<Socket, { count: number }>();

  const accept: Handler = (request, response) => {
    // A pipelined request must wait: until its response has the socket, it gets no event when the client leaves.
    if (response.socket === null) return wait(request, response);
    if (request.socket.destroyed) return;
    latest.set(request.socket, response);
    atEndOfTurn(() => request.socket.destroyed || handle(request, response));
  };

  const wait: Handler = (request, response) => {
    const { socket } = request;
    const waiting = pipelined.get(socket) ?? { count: 0 };
    pipelined.set(socket, waiting);
    if (++waiting.count > MAX_PIPELINED) return void socket.destroy();
    response.once('socket', () => {
      waiting.count--;
      process.nextTick(accept, request, response);
    });
  };

  server.on('connection', (socket: Socket) => {
    latest.set(socket, undefined);
    socket.once('close', () => latest.delete(socket));
  });
  server.on('clientError', (error, socket) => answerClientError(error, socket, latest.get(socket as Socket)));
  server.on('request', accept);
  server.on('checkContinue', (request, response) => {
    request.awaitsContinue = true;
    accept(request, response);
  });
  server.on('upgrade', (request, _socket, head) => {
    const response = lastResponse(request, head);
    if (response) accept(request, response);
  });
  await once(server.listen(at), 'listening').catch((cause) => {
    throw new ListenError(key, at, cause);
  });

  async function drain(deadlineMs: number): Promise<void> {
    // http.Server's own close() would cut a response that has ended but is still on its way to a slow client.
    const closed = new Promise((resolve) => NetServer.prototype.close.call(server, resolve));
    for (const [socket, response] of latest) closeAfter(socket, response);
    const deadline = setTimeout(() => {
      for (const socket of latest.keys()) socket.destroy();
    }, deadlineMs);
    await closed;
    clearTimeout(deadline);
    server.close();
  }

  const { address, family, port } = server.address() as AddressInfo;
  return { url: `http://${family === 'IPv6' ? `[${address}]` : address}:${port}`, drain };
}

function closeAfter(socket: Socket, response: ServerResponse | undefined): void {
  if (response === undefined || (response.writableFinished && response.req.complete)) return void socket.destroy();
  // Closing on a client that is still sending resets its connection, which could lose the response.
  if (response.writableFinished) return void response.req.once('end', () => socket.destroy());
  response.shouldKeepAlive = false;
  response.once('finish', () => socket.destroySoon());
}

/** A response on a connection that Node has let go of. Unless it becomes a tunnel, the connection ends with it. */
function lastResponse(request: GatewayRequest, unread: Buffer): ServerResponse | undefined {
  const { socket } = request;
  const response = new ServerResponse(request);
  socket.on('error', () => socket.destroy());
  try {
    response.assignSocket(socket);
  } catch {
    // The handshake was sent while an earlier response still has the socket.
    return void socket.destroy();
  }
  socket.allowHalfOpen = false;
  socket.unshift(unread);
  socket.on('drain', () => response.emit('drain'));
  closeAfter(socket, response);
  return response;
}
