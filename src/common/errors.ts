export type ErrorCode =
  | 'invalid-policy'
  | 'invalid-options'
  | 'invalid-caller'
  | 'invalid-cost'
  | 'invalid-hold'
  | 'invalid-share'
  | 'invalid-nickname'
  | 'invalid-target'
  | 'invalid-override'
  | 'invalid-top-up'
  | 'top-up-conflict'
  | 'unknown-top-up'
  | 'unknown-plan'
  | 'too-many-keys'
  | 'settings-unavailable'
  | 'settings-required'
  | 'counters-unavailable'
  | 'store-misconfigured'
  | 'unsupported-runtime'
  | 'closed';

/** A mistake in how grantquota was set up or called, or a failing store. A refusal is not an error but a `Decision`. */
export class QuotaError extends Error {
  override readonly name = 'QuotaError';
  /** It stays the same from release to release, as the message may not. */
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }

  /** A bundler may load this package twice, and an error from either copy must be recognised by both. */
  static override [Symbol.hasInstance](value: unknown): value is QuotaError {
    // biome-ignore lint/complexity/noThisInStatic: a subclass inherits this method, and must keep the usual test
    if (!Object.hasOwn(this, Symbol.hasInstance)) return Function.prototype[Symbol.hasInstance].call(this, value);
    return value instanceof Error && value.name === 'QuotaError';
  }
}
