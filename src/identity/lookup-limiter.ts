import type { AddressOf } from './address.ts';
import { type Check, type Checked, uncached } from './credential-cache.ts';
import { type Dependencies, type IdentityRequest, UNREACHABLE } from './identity.ts';

const MAX_AT_ONCE = 16;
const MAX_WAITING = 2000;
const MAX_WAIT_MS = 5000;
/** One address may cause this fraction of `missesPerSecond`, so that its flood leaves room for everybody else. */
const MAX_FRACTION_PER_ADDRESS = 0.1;

export interface LookupLimiterOptions extends Dependencies {
  readonly missesPerSecond: number;
  readonly addressOf: AddressOf;
}

/**
 * Protects the server that looks up credentials from a flood of made-up credentials. New credentials are looked up 16
 * at a time, and not at all for the rest of a second that has had `missesPerSecond` misses. Credentials that were good
 * at their last check skip both limits.
 */
export function limitLookups(
  lookUp: (credential: string) => Promise<Checked>,
  options: LookupLimiterOptions,
): Check<IdentityRequest> {
  const { missesPerSecond, addressOf, now, onError } = options;
  const waiting: (() => void)[] = [];
  let running = 0;
  let tally = { second: 0, all: 0, byAddress: new Map<string, number>() };

  function misses(): typeof tally {
    const second = Math.floor(now() / 1000);
    if (second !== tally.second) tally = { second, all: 0, byAddress: new Map() };
    return tally;
  }

  function isOverLimit(address: string): boolean {
    const { all, byAddress } = misses();
    return all >= missesPerSecond || (byAddress.get(address) ?? 0) >= missesPerSecond * MAX_FRACTION_PER_ADDRESS;
  }

  function countMiss(address: string): void {
    const current = misses();
    current.all++;
    current.byAddress.set(address, (current.byAddress.get(address) ?? 0) + 1);
  }

  function reject(): Checked {
    onError(new Error('too many unknown credentials are arriving, so some get 503 without being looked up'));
    return uncached(UNREACHABLE);
  }

  return async (credential, request, wasGood) => {
    if (wasGood) return lookUp(credential);
    const address = addressOf(request);
    const arrivedAtMs = now();
    if (isOverLimit(address) || waiting.length >= MAX_WAITING) return reject();
    if (running < MAX_AT_ONCE) running++;
    else await new Promise<void>((resolve) => waiting.push(resolve));
    try {
      if (isOverLimit(address) || now() - arrivedAtMs > MAX_WAIT_MS) return reject();
      const checked = await lookUp(credential);
      if (checked.result.kind !== 'subject') countMiss(address);
      return checked;
    } catch (error) {
      countMiss(address);
      throw error;
    } finally {
      const next = waiting.shift();
      if (next) next();
      else running--;
    }
  };
}
