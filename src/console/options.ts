import { type PageOptions, pageOptionsShape, textSchema } from '../pages/options.ts';
import type { Awaitable, Page } from '../pages/page.ts';
import { parseOrThrow, section } from '../policy/faults.ts';
import { functionSchema } from '../policy/options.ts';
import { flagSchema } from '../policy/values.ts';
import type { Staff } from './staff.ts';

export type AdminConsole = Page;

export interface AdminConsoleOptions extends PageOptions {
  /** Who is visiting, if they are staff or a tenant's administrator. Anyone else is kept out. */
  readonly staff: (request: Request) => Awaitable<Staff | false | null | undefined>;
  /** The name in the header. Default: grantquota. */
  readonly title?: string | undefined;
  /** Says on every page, and in each export's file name, that the data is made up. */
  readonly madeUp?: boolean | undefined;
}

const optionsSchema = section({
  ...pageOptionsShape,
  staff: functionSchema(),
  title: textSchema.optional(),
  madeUp: flagSchema.optional(),
});

/** The same options, with `basePath` and `origin` spelled as requests spell them. */
export function checkConsoleOptions(options: AdminConsoleOptions): AdminConsoleOptions {
  const { basePath, origin } = parseOrThrow(optionsSchema, options, 'adminConsole', 'invalid-options');
  return { ...options, basePath, origin };
}
