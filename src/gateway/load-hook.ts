import { pathToFileURL } from 'node:url';
import { QuotaError } from '../common/errors.ts';
import type { UserHook } from '../identity/hook.ts';

/** The default export of the module that `auth.hook` names. */
export async function loadHook(path: string | undefined): Promise<UserHook | undefined> {
  if (path === undefined) return undefined;
  const module: { default?: unknown } = await import(pathToFileURL(path).href).catch((cause: Error) => {
    throw new QuotaError('invalid-options', `auth.hook: cannot load ${path}: ${cause.message}`, { cause });
  });
  if (typeof module.default === 'function') return module.default as UserHook;
  const example = 'export default (claims) => claims.sub';
  throw new QuotaError('invalid-options', `auth.hook: ${path} must export a function, as in \`${example}\``);
}
