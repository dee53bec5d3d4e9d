import { z } from 'zod';

export type Awaitable<T> = T | Promise<T>;

/** A page and everything under it, as a fetch handler. */
export type Page = (request: Request) => Promise<Response>;

const PATH_RULE = 'must be a path that starts with a slash, such as /settings/agents';
const ORIGIN_RULE = 'must be an http or https address, such as https://app.example.com';

/** The options that say where a page is mounted. They come out spelled as requests spell them. */
export const addressOptions = {
  basePath: z
    .string({ error: PATH_RULE })
    .regex(/^\/(?!\/)[^?#]*$/, PATH_RULE)
    .transform((path) => new URL(path, 'http://page').pathname.replace(/\/$/, ''))
    .optional(),
  origin: z
    .url({ protocol: /^https?$/, error: ORIGIN_RULE })
    .transform((url) => new URL(url).origin)
    .optional(),
};

/** A request's path, without a slash at its end. */
export function pathOf(request: Request): string {
  return new URL(request.url).pathname.replace(/\/$/, '');
}
