import type { AddressOf } from './address.ts';
import { type IdentityRequest, type Surroundings, UNREACHABLE } from './identity.ts';
import { type Check, type Checked, unremembered } from './memory.ts';

const MAX_AT_ONCE = 16;
const MAX_WAITING = 2000;
const MAX_WAIT_MS = 5000;
/** One address may cause this part of the misses, so that its flood leaves room for everybody else. */
const ADDRESS_PART = 0.1;

export interface GateOptions extends Surroundings {
  readonly missesPerSecond: number;
  readonly addressOf: AddressOf;
}

/**
 * Shields a server that is asked about credentials from made-up ones. Credentials that are new are asked about a few
 * at a time, and not at all for the rest of a second that has had too many misses. Those that were good go straight in.
 */
export function gated(ask: (credential: string) => Promise<Checked>, options: GateOptions): Check<IdentityRequest> {
  const { missesPerSecond, addressOf, now, onError } = options;
  const waiting: (() => void)[] = [];
  let running = 0;
  let tally = { second: 0, all: 0, byAddress: new Map<string, number>() };

  function misses(): typeof tally {
    const second = Math.floor(now() / 1000);
    if (second !== tally.second) tally = { second, all: 0, byAddress: new Map() };
    return tally;
  }

  function isShut(address: string): boolean {
    const { all, byAddress } = misses();
    return all >= missesPerSecond || (byAddress.get(address) ?? 0) >= missesPerSecond * ADDRESS_PART;
  }

  function countMiss(address: string): void {
    const current = misses();
    current.all++;
    current.byAddress.set(address, (current.byAddress.get(address) ?? 0) + 1);
  }

  function turnAway(): Checked {
    onError(new Error('too many unknown credentials are arriving, so some get 503 without being looked up'));
    return unremembered(UNREACHABLE);
  }

  return async (credential, request, wasGood) => {
    if (wasGood) return ask(credential);
    const address = addressOf(request);
    const arrivedAtMs = now();
    if (isShut(address) || waiting.length >= MAX_WAITING) return turnAway();
    if (running < MAX_AT_ONCE) running++;
    else await new Promise<void>((resolve) => waiting.push(resolve));
    try {
      if (isShut(address) || now() - arrivedAtMs > MAX_WAIT_MS) return turnAway();
      const checked = await ask(credential);
      if (checked.finding.kind !== 'subject') countMiss(address);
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
