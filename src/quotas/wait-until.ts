import { QuotaError } from '../common/errors.ts';

/** A host's way to keep a function running after its response, until the promise has settled. */
export type WaitUntil = (promise: Promise<void>) => void;

/**
 * For a process that is frozen between requests, where timers do not run. Gives a function that keeps the process awake
 * until `work` has settled and `flush` has run. Call that as the work begins, since a host knows the request by its async
 * context. A store reports its own failures, and keeps what it could not write for the next try.
 */
export function keepAwakeWith(waitUntil: WaitUntil, flush: () => Promise<void>): (work: unknown) => void {
  if (typeof waitUntil !== 'function') {
    throw new QuotaError('invalid-options', "createQuotas: waitUntil must be a function, such as Next.js's `after`");
  }
  let hasWarned = false;
  return (work) => {
    const flushed = Promise.allSettled([work]).then(flush);
    try {
      waitUntil(flushed.catch(() => {}));
    } catch (error) {
      // Some hosts throw outside a request. The call has been charged, so it must still get its answer.
      if (!hasWarned) process.emitWarning(`grantquota: waitUntil threw, so a freeze may lose use: ${error}`);
      hasWarned = true;
    }
  };
}
