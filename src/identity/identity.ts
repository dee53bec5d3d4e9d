import type { Caller } from '../policy/caller.ts';

/** What a request's credentials turned out to be. */
export type Identity = { readonly kind: 'caller'; readonly caller: Caller } | { readonly kind: 'none' } | Unverified;

export type Unverified =
  /** `detail` goes to the client in a quoted header value: fixed ASCII text, with nothing from the token. */
  | { readonly kind: 'invalid'; readonly detail: string }
  /** The credentials may be good, but the issuer's keys could not be had. */
  | { readonly kind: 'unreachable' };
