import { hash, randomUUID } from 'node:crypto';
import type { Session, SignOutStore } from '../../settings/sign-outs/store.ts';
import { type SealedCookieOptions, sealedCookie } from './sealed.ts';

/**
 * `start` and `clear` give `Set-Cookie` values. While the store is down, a request that has a session is rejected with
 * `settings-unavailable`.
 */
interface SessionCookie<Content> {
  /** Also ends the request's old session: its cookie is about to be replaced, so nobody could sign out of it later. */
  start(request: Request, content: Content): Promise<string>;
  /** Undefined if the request has no session, or one that has expired or been ended. */
  open(request: Request): Promise<Content | undefined>;
  /** Ends the request's session, for every copy of its cookie. */
  end(request: Request): Promise<void>;
  clear(): string;
}

/** A sealed cookie that signing out withdraws. Only a request with a genuine, unexpired cookie reaches the store. */
export function sessionCookie<Content extends Record<string, unknown>>(
  options: SealedCookieOptions,
  signOuts: SignOutStore,
): SessionCookie<Content> {
  const cookie = sealedCookie<Content & { jti: string; startedAt: number }>(options);

  async function unseal(request: Request): Promise<{ content: Content; session: Session } | undefined> {
    const content = await cookie.open(request);
    if (!content?.jti) return undefined;
    // Sign-outs are stored under a hash of the content, which `jti` makes unique. One cookie has several encodings.
    const id = hash('sha256', JSON.stringify(content), 'base64url');
    return { content, session: { id, startedAt: content.startedAt, expiresAt: content.exp * 1000 } };
  }

  async function end(request: Request): Promise<void> {
    const found = await unseal(request);
    if (found) await signOuts.add(found.session);
  }

  return {
    async start(request, content) {
      await end(request);
      return cookie.seal({ ...content, jti: randomUUID(), startedAt: Date.now() });
    },
    async open(request) {
      const found = await unseal(request);
      return found && !(await signOuts.has(found.session)) ? found.content : undefined;
    },
    end,
    clear: cookie.clear,
  };
}
