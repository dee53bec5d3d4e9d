import type { Caller, User } from '../policy/caller.ts';

/** What identification needs to know of a request, whatever server received it. */
export interface IdentityRequest {
  readonly method: string;
  /** The request target as it arrived: not decoded, not normalised, with its query. */
  readonly target: string;
  /** Takes a lower-case name. Repeated headers are joined with a comma and a space. */
  header(name: string): string | undefined;
  /** The address at the other end of the connection, which may be a proxy's. */
  readonly peer?: string | undefined;
}

/** What a request's credentials turned out to be. */
export type Identity = { readonly kind: 'caller'; readonly caller: Caller } | Nobody | Unverified;

/** A browser goes on sending a stale cookie, so that counts as no credentials; `detail` says what was wrong with it. */
export type Nobody = { readonly kind: 'none'; readonly detail?: string };

export type Unverified =
  /** `detail` goes to the client in a quoted header value: fixed ASCII text, with nothing from the token. */
  | {
      readonly kind: 'invalid';
      readonly detail: string;
      /** The error code of a DPoP challenge, which then takes the place of the Bearer challenge. */
      readonly dpopError?: 'invalid_token' | 'invalid_dpop_proof';
    }
  /** The credentials may be good, but whoever could say so has not answered. */
  | { readonly kind: 'unreachable' };

/** Whom good credentials stand for. It does not depend on the policy, so it can stay cached when the policy changes. */
export interface Subject {
  readonly kind: 'subject';
  readonly account: User;
  readonly role: 'person' | 'machine' | { readonly agent: string; readonly name?: string | undefined };
  /** The chain of delegation, the earliest first, unless it has nobody but the agent. */
  readonly actors?: readonly string[] | undefined;
  /** The OAuth client's id as its issuer gives it, and that issuer's prefix. */
  readonly client?: { readonly prefix: string; readonly id: string } | undefined;
  /** An operator for which the application vouches. */
  readonly operator?: string | undefined;
  /** The key to which the token is bound (`cnf.jkt`). Each request must prove that it has this key. */
  readonly keyThumbprint?: string | undefined;
}

export type CredentialResult = Subject | Nobody | Unverified;
export type Awaitable<T> = T | Promise<T>;
export type Claims = Readonly<Record<string, unknown>>;

/** What identification needs from outside, which tests replace. */
export interface Dependencies {
  readonly fetch: typeof fetch;
  readonly now: () => number;
  /** Called with the reason why something could not be checked. Clients are told only to try again. */
  readonly onError: (error: Error) => void;
}

export const NOBODY: Nobody = { kind: 'none' };
export const UNREACHABLE: Unverified = { kind: 'unreachable' };
export const UNKNOWN_KEY: Unverified = invalid('The API key is not known.');

export function invalid(detail: string): Unverified {
  return { kind: 'invalid', detail };
}

/** Like `await`, but makes no promise if `value` is not a promise. */
export function andThen<T, U>(value: Awaitable<T>, next: (value: T) => Awaitable<U>): Awaitable<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}
