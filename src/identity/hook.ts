import { once } from 'node:events';
import { checkCallerKeys, type User } from '../policy/caller.ts';
import { ID_RULE } from '../policy/values.ts';
import { asDay, asId, BadClaims } from './claims.ts';
import type { Awaitable, Claims } from './identity.ts';

const DEADLINE_MS = 5000;

/** `user`, `tenant`, `plan` and `renewsOn` are what the claims give without the hook, with the issuer's prefix. */
export interface HookContext extends Partial<User> {
  readonly issuer: string;
}

type Id = string | number;
type HookResult =
  | Id
  | {
      readonly user: Id;
      readonly tenant?: Id | undefined;
      readonly plan?: string | undefined;
      readonly renewsOn?: number | string | undefined;
    };

/**
 * Maps verified claims to the application's own user. If the hook returns only an id, the rest of what the claims give
 * is kept. Returning nothing means that there is no such user (401). Throwing, or taking over five seconds, means that
 * the look-up failed (503).
 *
 * The hook runs for users' tokens, cookie JWTs and sign-ins, but not for machines. Its answer is cached with the token.
 * Its ids get no issuer's prefix, so it can merge the users of two issuers.
 */
export type UserHook = (claims: Claims, context: HookContext) => Awaitable<HookResult | null | undefined>;

export async function askHook(hook: UserHook, claims: Claims, context: HookContext): Promise<User> {
  const late = once(AbortSignal.timeout(DEADLINE_MS), 'abort').then(() =>
    Promise.reject(new Error('it took too long')),
  );
  const result = await Promise.race([(async () => hook(claims, context))(), late]).catch((cause: unknown) => {
    throw new Error(`the user hook failed: ${cause instanceof Error ? cause.message : cause}`, { cause });
  });
  if (result === undefined || result === null) throw new BadClaims('user', 'names nobody known here');
  if (typeof result === 'object') checkCallerKeys(result);
  const named = typeof result === 'object' ? result : { ...context, user: result };
  const [user, tenant, plan] = [named.user, named.tenant, named.plan].map(asId);
  if (user === undefined) throw new Error(`the user hook's user ${ID_RULE}`);
  if (tenant === undefined && (named.tenant ?? '') !== '') throw new Error(`the user hook's tenant ${ID_RULE}`);
  return { user, tenant, plan, renewsOn: asDay(named.renewsOn) };
}
