import type { ServerResponse } from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import { buildConnector, type Dispatcher, Pool } from 'undici';
import { SMALL_BODY_BYTES } from '../../http/body.ts';
import { MAX_HEADER_BYTES } from '../../http/message.ts';
import type { GatewayRequest } from '../server/listen.ts';
import { dropContinues } from './drop-continues.ts';
import type { Exchange } from './exchange.ts';

export interface Upstream {
  /**
   * If the request meets the close of a kept connection, and is safe to repeat, it is sent once more on a new one.
   * A `handler` gets the response in place of the exchange, and must pass it on.
   */
  send(
    request: GatewayRequest,
    headers: string[],
    body: Body,
    exchange: Exchange,
    handler?: Dispatcher.DispatchHandler,
  ): void;
  /** For a request of the gateway's own. */
  request(options: Dispatcher.RequestOptions): Promise<Dispatcher.ResponseData>;
  /** Gives requests under way `graceMs` to end, such as those whose client has left and whose cost is still to come. */
  close(graceMs: number): Promise<unknown>;
}

type Body = Buffer | Readable | null;

type Timeouts = { readonly connectMs: number; readonly responseMs: number; readonly upstreamIdleMs: number };

/** RFC 9110, 9.2.2. Any other request might have had its effect before the connection closed. */
const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE']);

const CLOSED_BY_PEER = new Set(['UND_ERR_SOCKET', 'ECONNRESET', 'EPIPE']);

export interface Upstreams {
  to(origin: string, timeouts: Timeouts): Upstream;
  close(graceMs: number): Promise<unknown>;
}

/** Pools that outlive reloads. One that is no longer named finishes its calls, and its idle connections time out. */
export function createUpstreams(): Upstreams {
  const pools = new Map<string, Upstream>();
  return {
    to(origin, timeouts) {
      const key = `${origin} ${timeouts.connectMs} ${timeouts.responseMs} ${timeouts.upstreamIdleMs}`;
      const upstream = pools.get(key) ?? connectUpstream(origin, timeouts);
      pools.set(key, upstream);
      return upstream;
    },
    close: (graceMs) => Promise.all([...pools.values()].map((upstream) => upstream.close(graceMs))),
  };
}

/** A pool of kept-alive connections to one origin. Once a response has begun, it may stay quiet for any time. */
function connectUpstream(origin: string, timeouts: Timeouts): Upstream {
  const connect = buildConnector({ timeout: timeouts.connectMs });
  /** The errors with which the upstream closed a connection that it had responded on before. */
  const closesOfKept = new WeakSet<Error>();
  const poolOptions: Pool.Options = {
    connect(options, callback) {
      // With no name given, the connector takes the origin's, and sends none for an IP address.
      connect({ ...options, servername: undefined }, (error, socket) => {
        if (error) return callback(error, null);
        dropContinues(socket);
        socket.on('error', (cause: NodeJS.ErrnoException) => {
          if (socket.bytesRead > 0 && CLOSED_BY_PEER.has(cause.code ?? '')) closesOfKept.add(cause);
        });
        callback(null, socket);
      });
    },
    headersTimeout: timeouts.responseMs,
    bodyTimeout: 0,
    maxHeaderSize: MAX_HEADER_BYTES,
    keepAliveTimeout: timeouts.upstreamIdleMs,
    keepAliveMaxTimeout: timeouts.upstreamIdleMs,
  };
  const pool = new Pool(origin, poolOptions);
  // A retry always gets a new connection, since all of the kept ones may be closing at once.
  const retryPool = new Pool(origin, { ...poolOptions, pipelining: 0 });
  const servername = new URL(origin).hostname;
  return {
    send({ method = 'GET', url: path = '/', upgrade }, headers, body, exchange, handler = exchange) {
      // Without a fixed `servername`, undici would take it from the client's Host, and reconnect when that changes.
      const options = { method, path, headers, body, servername, upgrade: upgrade ? 'websocket' : null };
      if (body instanceof Readable) exchange.streamedBody = body;
      else if (IDEMPOTENT.has(method)) {
        exchange.retry = (error) => {
          if (!closesOfKept.has(error)) return false;
          retryPool.dispatch(options, handler);
          return true;
        };
      }
      pool.dispatch(options, handler);
    },
    // undici's types lack `servername`, which a spread gets past them.
    request: (options) => pool.request({ ...options, ...{ servername } }),
    close: (graceMs) => Promise.all([closePool(pool, graceMs), closePool(retryPool, graceMs)]),
  };
}

async function closePool(pool: Pool, graceMs: number): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise((resolve) => {
    timer = setTimeout(resolve, graceMs);
  });
  await Promise.race([pool.close(), deadline]);
  clearTimeout(timer);
  await pool.destroy();
}

/** The request's body, in the cheapest form that keeps backpressure. */
export function bodyOf(request: GatewayRequest, response: ServerResponse): Body {
  if (!request.hasBody) return null;
  if (request.complete) return request.read() as Buffer | null;
  if (request.awaitsContinue) response.writeContinue();
  // undici destroys a body that the upstream stops reading, but the client must still be able to get its response.
  const body = new PassThrough();
  // The exchange gets the same error, and handles it.
  body.on('error', () => {});
  body.on('close', () => request.unpipe(body).resume());
  // undici never touches the body of a request that got no connection.
  response.on('close', () => body.destroy());
  return request.pipe(body);
}

/** undici keeps a Buffer until the response is over, which may take hours. A stream lets go of what has been sent. */
export function releasedOnceSent(bytes: Buffer): Body {
  if (bytes.length <= SMALL_BODY_BYTES) return bytes;
  // The exchange gets the same error, and handles it.
  return new PassThrough().on('error', () => {}).end(bytes);
}
