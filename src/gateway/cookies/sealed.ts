import { hkdfSync } from 'node:crypto';
import { parseCookie, stringifySetCookie } from 'cookie';
import { EncryptJWT, type JWTPayload, jwtDecrypt } from 'jose';

export interface SealedCookieOptions {
  /** Part of the cookie's name and of its key, so that one kind of cookie never opens as another. */
  readonly purpose: string;
  readonly secret: string;
  /** The one site at which it opens. Without it, it opens wherever the secret is the same. */
  readonly origin?: string;
  /** Whether the browser is on https. Default: whether `origin` is. */
  readonly secure?: boolean;
  /** Where the browser sends it, unless it is secure. */
  readonly path: string;
  readonly lifeMs: number;
}

/** `seal` and `clear` give `Set-Cookie` values. */
interface SealedCookie<Content> {
  seal(content: Content): Promise<string>;
  /**
   * Undefined if the cookie is missing, expired, altered, or sealed for another site or under another secret. `exp` is
   * when it expires, in Unix seconds.
   */
  open(request: Request): Promise<(Content & { exp: number }) | undefined>;
  clear(): string;
}

/** State that the browser keeps but can neither read nor change, so that any process with the secret can use it. */
export function sealedCookie<Content extends JWTPayload>(options: SealedCookieOptions): SealedCookie<Content> {
  const { purpose, secret, origin = '', secure = origin.startsWith('https:'), path, lifeMs } = options;
  const key = new Uint8Array(hkdfSync('sha256', secret, origin, `grantquota ${purpose}`, 32));
  // The prefix keeps other subdomains from planting the cookie. Browsers take it only with Secure and the path `/`.
  const name = `${secure ? '__Host-' : ''}grantquota-${purpose}`;
  const attributes = { path: secure ? '/' : path, secure, httpOnly: true, sameSite: 'lax' } as const;
  const maxAge = Math.ceil(lifeMs / 1000);
  return {
    async seal(content) {
      const value = await new EncryptJWT(content)
        .setProtectedHeader({ alg: 'dir', enc: 'A256GCM' })
        .setExpirationTime(`${maxAge}s`)
        .encrypt(key);
      return stringifySetCookie({ name, value, maxAge, ...attributes });
    },
    async open(request) {
      const value = parseCookie(request.headers.get('cookie') ?? '')[name];
      if (!value) return undefined;
      const checks = { keyManagementAlgorithms: ['dir'], contentEncryptionAlgorithms: ['A256GCM'] };
      return (await jwtDecrypt<Content & { exp: number }>(value, key, checks).catch(() => undefined))?.payload;
    },
    clear: () => stringifySetCookie({ name, value: '', maxAge: 0, ...attributes }),
  };
}
