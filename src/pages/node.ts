import type { IncomingMessage, ServerResponse } from 'node:http';
import { type ParsedUrlQueryInput, stringify } from 'node:querystring';
import { getRequestListener } from '@hono/node-server';
import { QuotaError } from '../common/errors.ts';
import { PAGE_METHODS, type Page } from './page.ts';

type Incoming = IncomingMessage & { readonly originalUrl?: string; readonly body?: unknown };
type Listener = (incoming: IncomingMessage, outgoing: ServerResponse, next?: (error: unknown) => void) => Promise<void>;

const sources = new WeakMap<Request, IncomingMessage>();

/** The page as a listener for node:http, or as Express middleware. An error goes to `next`, or else is logged. */
export function nodeHandler(page: Page): Listener {
  return async (incoming, outgoing, next) => {
    // A Request cannot have these methods.
    if (/^TRAC[EK]$/.test(incoming.method ?? ''))
      return void outgoing.writeHead(405, { allow: PAGE_METHODS.join(', ') }).end();
    return getRequestListener((request) => page(requestOf(request, incoming)), {
      overrideGlobalObjects: false,
      errorHandler(error) {
        if (next) return next(error);
        console.error(error);
        return new Response(null, { status: 500 });
      },
    })(incoming, outgoing);
  };
}

/** The request that `nodeHandler` was given, with the session or user that earlier middleware put on it. */
export function nodeRequest<T extends IncomingMessage = IncomingMessage>(request: Request): T {
  const source = sources.get(request);
  if (!source) throw new QuotaError('invalid-options', 'nodeRequest works only in a page mounted with nodeHandler');
  return source as T;
}

function requestOf(light: Request, incoming: Incoming): Request {
  const { method, headers } = light;
  // Express cuts the mount path off `url`.
  const url = incoming.originalUrl?.startsWith('/') ? new URL(light.url).origin + incoming.originalUrl : light.url;
  const body = method !== 'POST' ? null : incoming.readableEnded ? rewrite(incoming) : light.body;
  const request = new Request(url, { method, headers, body, duplex: 'half' });
  sources.set(request, incoming);
  return request;
}

/** Serializes again a body that earlier middleware has already parsed. */
function rewrite({ body, headers }: Incoming): string {
  if (typeof body === 'string' || Buffer.isBuffer(body)) return body.toString();
  return /json/i.test(headers['content-type'] ?? '') ? JSON.stringify(body) : stringify(body as ParsedUrlQueryInput);
}
