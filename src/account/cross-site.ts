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
  // Behind a proxy that ends TLS, the scheme is not the browser's.
  return origin !== undefined || !URL.canParse(from) || new URL(from).host !== new URL(request.url).host;
}
