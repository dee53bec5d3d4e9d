import { type ErrorCode, QuotaError } from '../common/errors.ts';
import { responseOf } from '../http/fetch.ts';
import { type Fields, problem } from '../http/message.ts';

/** The status of each error code: the decision API's own, and then the library's. */
export const STATUSES = {
  'invalid-request': 400,
  'wrong-secret': 401,
  'charge-only': 403,
  'unknown-path': 404,
  'wrong-method': 405,
  'in-progress': 409,
  'too-large': 413,
  'idempotency-conflict': 422,
  'too-many-replies': 429,
  internal: 500,

  'invalid-caller': 400,
  'invalid-cost': 400,
  'invalid-hold': 400,
  'invalid-share': 400,
  'invalid-nickname': 400,
  'invalid-target': 400,
  'invalid-override': 400,
  'invalid-top-up': 400,
  'top-up-conflict': 409,
  'unknown-top-up': 404,
  'unknown-plan': 400,
  'too-many-keys': 409,
  'invalid-policy': 500,
  'invalid-options': 400,
  'settings-required': 500,
  'store-misconfigured': 500,
  'unsupported-runtime': 500,
  'settings-unavailable': 503,
  'counters-unavailable': 503,
  closed: 503,
} satisfies Record<ErrorCode, number> & Record<string, number>;

/** A request that the decision API cannot act on. A refused call is a decision, and never an error. */
export class ApiError extends Error {
  readonly status: number;
  readonly code: keyof typeof STATUSES;
  readonly headers: Fields;

  constructor(code: keyof typeof STATUSES, detail: string, headers: Fields = {}) {
    super(detail);
    this.status = STATUSES[code];
    this.code = code;
    this.headers = headers;
  }
}

/** `onError` is told of an error that gets 500. */
export function problemResponse(error: Error, onError: (error: Error) => void): Response {
  const { status, code, message, headers } = toApiError(error);
  if (status === 500) onError(error);
  return responseOf(problem(status, message, headers, { code }));
}

function toApiError(error: Error): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof QuotaError) return new ApiError(error.code, error.message);
  return new ApiError('internal', 'the request failed inside grantquota');
}
