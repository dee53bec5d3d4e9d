import type { Grant } from '../policy/caller.ts';
import type { Decision } from '../quota/decision.ts';
import type { Quotas } from '../quotas.ts';
import type { OpenResponse } from './message.ts';

/**
 * Charges a call and, if it passes, cuts its response as soon as its grant is paused. The watch begins before the
 * charge, since a pause that lands while the counter store is deciding would otherwise leave a stream open for good.
 */
export async function chargeAndWatch(
  quotas: Pick<Quotas, 'onPause'>,
  grant: Grant,
  response: OpenResponse,
  charge: () => Promise<Decision>,
): Promise<Decision> {
  let passed = false;
  let paused = false;
  const stop = quotas.onPause(grant, () => {
    paused = true;
    if (passed) response.cut();
  });
  try {
    const decision = await charge();
    passed = decision.allowed;
    if (passed && paused) response.cut();
    return decision;
  } finally {
    if (passed) response.onOver(stop);
    else stop();
  }
}
