/** `detail` goes to the log: fixed text, with nothing from the request. */
export interface Failure {
  /** `invalid` is known to be wrong. `unverified` may be honest, but there is no key here by which to tell. */
  readonly kind: 'unverified' | 'invalid';
  readonly detail: string;
}

/** `operator` is its name in the policy. It may be one that the policy denies. */
export type SignatureVerdict =
  { readonly kind: 'none' } | { readonly kind: 'verified'; readonly operator: string } | Failure;

export function invalid(detail: string): Failure {
  return { kind: 'invalid', detail };
}

export function unverified(detail: string): Failure {
  return { kind: 'unverified', detail };
}
