import type { AddressOf } from './address.ts';
import { type Check, type Checked, uncached } from './credential-cache.ts';
import { type Dependencies, type IdentityRequest, UNREACHABLE } from './identity.ts';

const MAX_AT_ONCE = 16;
const MAX_QUEUED = 2000;
const MAX_QUEUED_MS = 5000;
/** How many look-ups may be waiting for the next second, and how many times each may do so. */
const MAX_POSTPONED = 500;
const MAX_POSTPONEMENTS = 4;

export interface LookupLimiterOptions extends Dependencies {
  readonly missesPerSecond: number;
  readonly addressOf: AddressOf;
}

/** A count of misses that a look-up adds to, and the most that the count may reach in a second. */
interface MissLimit {
  readonly key: string;
  readonly max: number;
}

/**
 * Protects the server that looks up credentials from a flood of made-up credentials. New credentials are looked up 16
 * at a time, and wait for the next second once this one has had too many misses. Credentials that were good at their
 * last check skip both limits.
 */
export function limitLookups(
  lookUp: (credential: string) => Promise<Checked>,
  options: LookupLimiterOptions,
): Check<IdentityRequest> {
  const { missesPerSecond, addressOf, now, onError } = options;
  const queue: (() => void)[] = [];
  let running = 0;
  let postponed = 0;
  let current = { second: 0, misses: new Map<string, number>() };

  /**
   * One address may use three quarters of the misses. That address may be a proxy that is not in `trustedProxies`, so
   * each client that it reports may use only half. A forged report only moves misses within the address.
   */
  function limitsOf(request: IdentityRequest): MissLimit[] {
    const address = addressOf(request);
    const reported = request.header('x-forwarded-for') ?? '';
    return [
      { key: '', max: missesPerSecond },
      { key: address, max: missesPerSecond * 0.75 },
      { key: `${address} ${reported.slice(reported.lastIndexOf(',') + 1)}`, max: missesPerSecond * 0.5 },
    ];
  }

  function misses(): Map<string, number> {
    const second = Math.floor(now() / 1000);
    if (second !== current.second) current = { second, misses: new Map() };
    return current.misses;
  }

  const missesOf = (key: string): number => misses().get(key) ?? 0;
  const isReached = ({ key, max }: MissLimit): boolean => missesOf(key) >= max;

  function countMiss(limits: readonly MissLimit[]): void {
    for (const { key } of limits) misses().set(key, missesOf(key) + 1);
  }

  /** Resolves to nothing if there is no room for the look-up in this second. */
  async function tryLookUp(credential: string, limits: readonly MissLimit[]): Promise<Checked | undefined> {
    if (limits.some(isReached) || queue.length >= MAX_QUEUED) return undefined;
    const queuedAtMs = now();
    if (running < MAX_AT_ONCE) running++;
    else await new Promise<void>((resolve) => queue.push(resolve));
    try {
      if (now() - queuedAtMs > MAX_QUEUED_MS) return giveUp();
      if (limits.some(isReached)) return undefined;
      const checked = await lookUp(credential);
      if (checked.result.kind !== 'subject') countMiss(limits);
      return checked;
    } catch (error) {
      countMiss(limits);
      throw error;
    } finally {
      const next = queue.shift();
      if (next) next();
      else running--;
    }
  }

  function giveUp(): Checked {
    onError(new Error('too many unknown credentials are arriving, so some get 503 without being looked up'));
    return uncached(UNREACHABLE);
  }

  return async (credential, request, wasGood) => {
    if (wasGood) return lookUp(credential);
    const limits = limitsOf(request);
    for (let postponements = 0; ; postponements++) {
      const checked = await tryLookUp(credential, limits);
      if (checked) return checked;
      if (postponements === MAX_POSTPONEMENTS || postponed >= MAX_POSTPONED) return giveUp();
      postponed++;
      // A timer may fire a millisecond early, which would still be in this second.
      await new Promise((resolve) => setTimeout(resolve, 1005 - (now() % 1000)));
      postponed--;
    }
  };
}
