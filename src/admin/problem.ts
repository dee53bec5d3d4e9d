import { type ErrorCode, QuotaError } from '../common/errors.ts';
import { responseOf } from '../http/fetch.ts';
import { type Fields, problem } from '../http/message.ts';

/** A request that the decision API cannot act on. A refused call is never one. */
export class ApiError extends Error {
  readonly status: number;
  readonly code: string;
  readonly headers: Fields;

  constructor(status: number, code: string, detail: string, headers: Fields = {}) {
    super(detail);
    this.status = status;
    this.code = code;
    this.headers = headers;
  }
}

const STATUSES: Record<ErrorCode, number> = {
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
};

export function problemResponse(error: Error, onError: ((error: Error) => void) | undefined): Response {
  const { status, code, message, headers } = explain(error);
  if (status === 500) onError?.(error);
  return responseOf(problem(status, message, headers, { code }));
}

function explain(error: Error): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof QuotaError) return new ApiError(STATUSES[error.code], error.code, error.message);
  return new ApiError(500, 'internal', 'the request failed inside grantquota');
}
