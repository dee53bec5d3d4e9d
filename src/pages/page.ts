export type Awaitable<T> = T | Promise<T>;

export const PAGE_METHODS: readonly string[] = ['GET', 'HEAD', 'POST'];

/** A page and everything under it, as a fetch handler. */
export type Page = (request: Request) => Promise<Response>;

/** A request's path, without a slash at its end. */
export function pathOf(request: Request): string {
  return new URL(request.url).pathname.replace(/\/$/, '');
}
