// Next.js loads a module once for routes and once for server components, again after each edit, and during its build.
// So nothing may be opened by loading a module, and what is opened must be kept outside the module.

import type { Quotas } from '../quotas/quotas.ts';

type Open<T> = () => T | Promise<T>;

const INSTANCES = Symbol.for('grantquota.instances');

/**
 * Gives a function that returns the process's one instance, however many copies of the calling module there are. The
 * first call runs `open`. An application with several instances gives each its own `name`.
 */
export function lazyQuotas(open: Open<Quotas>, name = 'default'): () => Promise<Quotas> {
  const global = globalThis as { [INSTANCES]?: Map<string, () => Promise<Quotas>> };
  global[INSTANCES] ??= new Map();
  const instances = global[INSTANCES];
  // Registered on first use, so that the copy of the module that opens the instance is one that serves a request.
  return () => {
    const get = instances.get(name) ?? lazy(open);
    instances.set(name, get);
    return get().catch((error) => {
      // The next call may come from a copy in which the mistake has been corrected.
      if (instances.get(name) === get) instances.delete(name);
      throw error;
    });
  };
}

/** A route handler that is made by `make` when its first request comes. */
export function lazyHandler<Args extends unknown[]>(
  make: Open<(...args: Args) => Response | Promise<Response>>,
): (...args: Args) => Promise<Response> {
  const getHandler = lazy(make);
  return async (...args) => (await getHandler())(...args);
}

/** Keeps the result of the first call. A failure is not kept, so a database that was away at first is tried again. */
function lazy<T>(open: Open<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => {
    result ??= (async () => open())().catch((error) => {
      result = undefined;
      throw error;
    });
    return result;
  };
}
