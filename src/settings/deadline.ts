import { QuotaError } from '../common/errors.ts';

/** How long a caller waits for a read or a write. After that the caller gets an error, though the query runs on. */
export const READ_MS = 2000;
export const WRITE_MS = 10_000;

export function unavailable(verb: string, cause?: unknown): QuotaError {
  const why = (cause instanceof Error && cause.message) || 'the database does not answer';
  return new QuotaError('settings-unavailable', `settings could not be ${verb}: ${why}`, { cause });
}

export function within<T>(deadlineMs: number, verb: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(unavailable(verb)), deadlineMs);
    work.then(resolve, (cause) => reject(unavailable(verb, cause))).finally(() => clearTimeout(timer));
  });
}
