import { QuotaError } from '../common/errors.ts';
import { nextTurn } from '../common/time.ts';

/** How long a caller waits for a read or a write. After that the caller gets an error, though the query runs on. */
export const READ_MS = 2000;
export const WRITE_MS = 10_000;

export function unavailable(verb: string, cause?: unknown): QuotaError {
  const why = (cause instanceof Error && cause.message) || 'the database does not answer';
  return new QuotaError('settings-unavailable', `settings could not be ${verb}: ${why}`, { cause });
}

export function within<T>(deadlineMs: number, verb: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    // If the clock has leapt past the deadline, an answer that is at hand still counts.
    const timer = setTimeout(() => nextTurn().then(() => reject(unavailable(verb))), deadlineMs);
    const clear = (): void => clearTimeout(timer);
    work.then(clear, clear);
    work.then(resolve, (cause) => reject(unavailable(verb, cause)));
  });
}
