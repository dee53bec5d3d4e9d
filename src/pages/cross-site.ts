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
