/** `detail` goes to the log: fixed text, with nothing from the request. */
export interface Failure {
  /**
   * An `invalid` signature is known to be wrong. An `unverified` signature may be honest, but no key here can check it.
   */
  readonly kind: 'unverified' | 'invalid';
  readonly detail: string;
}

/** `operator` is the signer's name in the policy. The policy may deny that operator. */
export type SignatureVerdict =
  { readonly kind: 'none' } | { readonly kind: 'verified'; readonly operator: string } | Failure;

export function invalid(detail: string): Failure {
  return { kind: 'invalid', detail };
}

export function unverified(detail: string): Failure {
  return { kind: 'unverified', detail };
}
