import { accountPage } from '../account/handler.ts';
import type { AccountPageOptions } from '../account/options.ts';

/** The account page's options, with a `user` that gets the framework's own request, where the session is. */
export interface MountOptions<Source> extends Omit<AccountPageOptions, 'user'> {
  readonly user: (request: Source) => ReturnType<AccountPageOptions['user']>;
}

export function mountedPage<Source>(
  options: MountOptions<Source>,
): (request: Request, source: Source) => Promise<Response> {
  const sources = new WeakMap<Request, Source>();
  const { user } = options;
  // Anything but a function goes in as it is, to be reported with the page's other options.
  const page = accountPage({
    ...options,
    user: typeof user === 'function' ? (request) => user(sources.get(request) as Source) : user,
  });
  return (request, source) => {
    sources.set(request, source);
    return page(request);
  };
}
