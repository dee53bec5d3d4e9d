import * as z from 'zod';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { Awaitable } from './page.ts';

/** The options that the account page and the console have in common. */
export interface PageOptions {
  readonly quotas: Quotas;
  /** The page's path, as the handler sees it. Without one, the handler answers at every path. */
  readonly basePath?: string | undefined;
  /** The origin in visitors' address bars, where a proxy hides it. */
  readonly origin?: string | undefined;
  /** The answer, or the address to go to, for a visitor who must sign in. Default: 401, or 403 for the console. */
  readonly signIn?: ((request: Request) => Awaitable<Response | URL | string>) | undefined;
  /** Where a sign-out button posts. That address may redirect only within its own origin or the page's. */
  readonly signOutUrl?: string | undefined;
  /** The clock that `quotas` was given, if it was given one. */
  readonly now?: (() => number) | undefined;
}

const PATH_RULE = 'must be a path that starts with a slash, such as /settings/agents';
const ORIGIN_RULE = 'must be an http or https address, such as https://app.example.com';

export const textSchema = z.string({ error: 'must be text' }).trim().min(1, 'must not be empty');

/** Checks `PageOptions`. `basePath` and `origin` come out spelled as requests spell them. */
export const pageOptionsShape = {
  quotas: quotasSchema<Quotas>(),
  basePath: z
    .string({ error: PATH_RULE })
    .regex(/^\/(?!\/)[^?#]*$/, PATH_RULE)
    .transform((path) => new URL(path, 'http://page').pathname.replace(/\/$/, ''))
    .optional(),
  origin: z
    .url({ protocol: /^https?$/, error: ORIGIN_RULE })
    .transform((url) => new URL(url).origin)
    .optional(),
  signIn: functionSchema().optional(),
  signOutUrl: textSchema.optional(),
  now: functionSchema().optional(),
};
