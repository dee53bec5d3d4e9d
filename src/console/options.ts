import { z } from 'zod';
import type { Quotas } from '../engine/quotas.ts';
import { type Awaitable, addressOptions, type Page } from '../pages/page.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema, quotasSchema } from '../policy/options.ts';
import type { Staff } from './staff.ts';

export type AdminConsole = Page;

export interface AdminConsoleOptions {
  readonly quotas: Quotas;
  /** Who is visiting, if they are staff or a tenant's administrator. Anyone else is kept out. */
  readonly staff: (request: Request) => Awaitable<Staff | false | null | undefined>;
  /** The console's path, as the handler sees it. Without one, every path is the console. */
  readonly basePath?: string | undefined;
  /** The origin in visitors' address bars, where a proxy hides it. */
  readonly origin?: string | undefined;
  /** The answer, or the address to go to, for a visitor who is not staff. Default: 403. */
  readonly signIn?: ((request: Request) => Awaitable<Response | URL | string>) | undefined;
  /** Where the sign-out button posts to. Without it there is no button. */
  readonly signOutUrl?: string | undefined;
  /** The name in the header. Default: grantquota. */
  readonly title?: string | undefined;
  /** Says on every page, and in each export's file name, that the data is made up. */
  readonly madeUp?: boolean | undefined;
  /** The clock that `quotas` was given, if it was given one. */
  readonly now?: (() => number) | undefined;
}

const textSchema = z.string({ error: 'must be text' }).trim().min(1, 'must not be empty');

const optionsSchema = section({
  quotas: quotasSchema<Quotas>(),
  staff: functionSchema(),
  ...addressOptions,
  signIn: functionSchema().optional(),
  signOutUrl: textSchema.optional(),
  title: textSchema.optional(),
  madeUp: z.boolean({ error: 'must be true or false' }).optional(),
  now: functionSchema().optional(),
});

/** The same options, with `basePath` and `origin` spelled as requests spell them. */
export function checkOptions(options: AdminConsoleOptions): AdminConsoleOptions {
  const { basePath, origin } = parseOrThrow(optionsSchema, options, 'adminConsole', 'invalid-options');
  return { ...options, basePath, origin };
}
