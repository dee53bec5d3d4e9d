import type { Quotas } from '../engine/quotas.ts';
import type { Grant } from '../policy/caller.ts';
import type { OpenResponse } from './message.ts';

/**
 * Cuts the response of a call that passes as soon as its grant is paused. Begin it before the charge, since a pause
 * that lands while the counter store is deciding would otherwise leave a stream open for good. Then tell the function
 * that it returns whether the call passed, even if the charge failed.
 */
export function watchForPause(
  quotas: Pick<Quotas, 'onPause'>,
  grant: Grant,
  response: OpenResponse,
): (passed: boolean) => void {
  let open = false;
  let paused = false;
  const stop = quotas.onPause(grant, () => {
    paused = true;
    if (open) response.cut();
  });
  return (passed) => {
    if (!passed) return stop();
    open = true;
    if (paused) response.cut();
    response.onOver(stop);
  };
}
