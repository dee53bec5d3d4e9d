export type ErrorCode =
  | 'invalid-policy'
  | 'invalid-options'
  | 'invalid-caller'
  | 'invalid-cost'
  | 'invalid-hold'
  | 'invalid-share'
  | 'invalid-nickname'
  | 'unknown-plan'
  | 'settings-unavailable'
  | 'settings-required'
  | 'counters-unavailable'
  | 'store-misconfigured'
  | 'closed';

/** A mistake in how grantquota was set up or called, or a failing store. A refusal is not an error but a `Decision`. */
export class QuotaError extends Error {
  override readonly name = 'QuotaError';
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}
