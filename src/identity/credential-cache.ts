import { LRUCache } from 'lru-cache';
import { BadClaims } from './claims.ts';
import { type Awaitable, type CredentialResult, type Dependencies, invalid, UNREACHABLE } from './identity.ts';

const MAX_GOOD_CHARACTERS = 32_000_000;
const MAX_BAD_CHARACTERS = 2_000_000;
/** Added to each key's length as the entry's size, so that short credentials cannot make millions of entries. */
const ENTRY_CHARACTERS = 300;
const MAX_CREDENTIAL_LENGTH = 64 * 1024;
const FAILURE_CACHE_MS = 1000;
const TOO_LONG = invalid('The credentials are too long: the limit is 64 KiB.');

/** A result, and until when it may be used without a new check. */
export interface Checked {
  readonly result: CredentialResult;
  readonly untilMs: number;
}

/** A clock that has gone back to before `fromMs` makes it stale too. */
type Cached = Checked & { readonly fromMs: number };

const isFresh = ({ fromMs, untilMs }: Cached, nowMs: number): boolean => fromMs <= nowMs && nowMs < untilMs;

/** A result that is not to be cached. */
export const uncached = (result: CredentialResult): Checked => ({ result, untilMs: 0 });

/** `wasGood` says that the credential stood for somebody when it was last checked. */
export type Check<Context> = (credential: string, context: Context, wasGood: boolean) => Promise<Checked>;

/** Returns no promise for a cached result, and never rejects. */
export type CachedCheck<Context> = (credential: string, context: Context) => Awaitable<CredentialResult>;

/**
 * Caches the results of `check`, and merges concurrent checks of one credential. Good and bad credentials have a cache
 * each, so that a flood of bad credentials never evicts the good.
 */
export function cachedCheck<Context>(check: Check<Context>, { now, onError }: Dependencies): CachedCheck<Context> {
  const sizeCalculation = (_: Checked, credential: string): number => credential.length + ENTRY_CHARACTERS;
  const good = new LRUCache<string, Cached>({ maxSize: MAX_GOOD_CHARACTERS, sizeCalculation });
  const bad = new LRUCache<string, Cached>({ maxSize: MAX_BAD_CHARACTERS, sizeCalculation });
  const inFlight = new Map<string, Promise<CredentialResult>>();

  function failed(error: Error): Checked {
    if (error instanceof BadClaims) return { result: invalid(error.message), untilMs: now() + FAILURE_CACHE_MS };
    onError(error);
    return { result: UNREACHABLE, untilMs: now() + FAILURE_CACHE_MS };
  }

  async function checkAndCache(credential: string, context: Context): Promise<CredentialResult> {
    const checked = await check(credential, context, good.has(credential)).catch(failed);
    const { kind } = checked.result;
    inFlight.delete(credential);
    if (kind === 'invalid' || kind === 'none') good.delete(credential);
    if (checked.untilMs > now()) (kind === 'subject' ? good : bad).set(credential, { ...checked, fromMs: now() });
    return checked.result;
  }

  return (credential, context) => {
    if (credential.length > MAX_CREDENTIAL_LENGTH) return TOO_LONG;
    const known = good.get(credential);
    if (known !== undefined && isFresh(known, now())) return known.result;
    const refused = bad.get(credential);
    if (refused !== undefined && isFresh(refused, now())) return refused.result;
    const result = inFlight.get(credential) ?? checkAndCache(credential, context);
    inFlight.set(credential, result);
    return result;
  };
}
