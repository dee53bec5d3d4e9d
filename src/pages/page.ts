export type Awaitable<T> = T | Promise<T>;

export const PAGE_METHODS: readonly string[] = ['GET', 'HEAD', 'POST'];

/** A page and everything under it, as a fetch handler. */
export type Page = (request: Request) => Promise<Response>;

/** A request's path, without a slash at its end. */
export function pathOf(request: Request): string {
  return new URL(request.url).pathname.replace(/\/$/, '');
}

export const FORM_TYPE = 'application/x-www-form-urlencoded';

/** The most that a page reads of a request's body. */
export const MAX_BODY_BYTES = 8192;

/** A request's `Content-Type`, in lower case and without its parameters. */
export function mediaTypeOf(request: Request): string | undefined {
  return request.headers.get('content-type')?.split(';')[0]?.trim().toLowerCase();
}

/**
 * Whether a browser was made to send this by another origin. It goes by headers that pages cannot forge, so it needs
 * no token and no secret that processes would have to share.
 */
export function isCrossSite(request: Request, origin: string | undefined, body: 'form' | 'json'): boolean {
  const from = request.headers.get('origin');
  if (from === origin) return false;
  const site = request.headers.get('sec-fetch-site');
  if (site !== null) return site !== 'same-origin';
  // Programs send neither header. A browser cannot send JSON to another origin without sending Origin too.
  if (from === null) return body === 'form';
  if (origin !== undefined || !URL.canParse(from)) return true;
  // Behind a proxy that ends TLS, the scheme is not the browser's. Under Next.js, the URL's host is always localhost.
  return ![request.headers.get('host'), new URL(request.url).host].includes(new URL(from).host);
}
