import { QuotaError } from '../common/errors.ts';

/** Whether a store is not answering. The error's message may name hosts and tables, so a page never shows it. */
export function isStoreFault(error: unknown): boolean {
  return error instanceof QuotaError && ['settings-unavailable', 'counters-unavailable'].includes(error.code);
}

/** For `catch`: a failing store gives undefined, and any other error is thrown on. */
export function unlessStoreFault(error: unknown): undefined {
  if (!isStoreFault(error)) throw error;
}
