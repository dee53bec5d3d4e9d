import type { AccountPageOptions } from '../account/options.ts';
import type { AdminConsoleOptions } from '../console/options.ts';
import type { Page } from '../pages/page.ts';

/** The account page's options, with a `user` that gets the framework's own request, where the session is. */
export interface MountOptions<Source> extends Omit<AccountPageOptions, 'user'> {
  readonly user: (request: Source) => ReturnType<AccountPageOptions['user']>;
}

/** The console's options, with a `staff` that gets the framework's own request, where the session is. */
export interface ConsoleMountOptions<Source> extends Omit<AdminConsoleOptions, 'staff'> {
  readonly staff: (request: Source) => ReturnType<AdminConsoleOptions['staff']>;
}

export type MountedPage<Source> = (request: Request, source: Source) => Promise<Response>;

/** Makes a page whose `visitorOf` is given the framework's request, in place of the fetch request made from it. */
export function mountedPage<Source, Visitor>(
  visitorOf: (source: Source) => Visitor,
  create: (visitorOf: (request: Request) => Visitor) => Page,
): MountedPage<Source> {
  const sources = new WeakMap<Request, Source>();
  // Anything but a function goes in as it is, to be reported with the page's other options.
  const page = create(
    typeof visitorOf === 'function' ? (request) => visitorOf(sources.get(request) as Source) : visitorOf,
  );
  return (request, source) => {
    sources.set(request, source);
    return page(request);
  };
}
