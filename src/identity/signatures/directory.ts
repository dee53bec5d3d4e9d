import { wallClock } from '../../common/time.ts';
import type { Policy } from '../../policy/policy.ts';
import { createRefresher } from '../refresher.ts';
import { DIRECTORY_PATH, download } from './download.ts';
import type { Key } from './key-set.ts';
import { type Failure, unverified } from './verdict.ts';

/** The least time between fetches of one URL, so that made-up key ids cannot flood its operator. */
const COOLDOWN_MS = 30_000;

export interface DirectoryOptions {
  readonly fetch?: typeof fetch | undefined;
  readonly now?: (() => number) | undefined;
  /** Called for each failed attempt to fetch keys. Clients are not told the cause. */
  readonly onError?: ((error: Error) => void) | undefined;
}

export type Directory = (keyId: string) => Promise<Key | Failure>;

/**
 * The operator that lists a Signature-Agent, and where its keys are. An origin and its well-known directory are two
 * spellings of one agent. The query is dropped, so that no part of the URL to fetch is the request's choice.
 */
export function listingOf(policy: Policy, { origin, pathname }: URL): { operator: string; url: string } | undefined {
  const paths = pathname === '/' || pathname === DIRECTORY_PATH ? [pathname, '/', DIRECTORY_PATH] : [pathname];
  const operator = paths.map((path) => policy.signatureAgents.get(origin + path)?.name).find(Boolean);
  return operator === undefined ? undefined : { operator, url: origin + paths.at(-1) };
}

/**
 * The keys at one URL, fetched on first use. A successful fetch replaces all the keys, and a failed fetch changes none.
 * So to stop trusting an unreachable operator's keys at once, take its URL out of the policy.
 */
export function createDirectory(url: string, options: DirectoryOptions): Directory {
  const { now = wallClock, fetch = globalThis.fetch, onError } = options;
  let keys: ReadonlyMap<string, Key> = new Map();
  let staleAtMs = Number.NEGATIVE_INFINITY;

  async function load(): Promise<void> {
    const fetched = await download(url, fetch, now());
    keys = fetched.keys;
    staleAtMs = now() + fetched.freshForMs;
  }

  const { refresh, isFailing } = createRefresher(load, {
    cooldownMs: COOLDOWN_MS,
    now,
    onFailure: (cause) => onError?.(new Error(`cannot get the keys at ${url}: ${cause.message}`, { cause })),
  });

  return async (keyId) => {
    if (!keys.has(keyId) || now() >= staleAtMs) {
      const refreshed = refresh();
      // Waiting keeps a withdrawn key from passing once more, but a host that is down must not slow known keys.
      if (!isFailing() || !keys.has(keyId)) await refreshed;
    }
    const key = keys.get(keyId);
    if (key) return key;
    return unverified(
      isFailing() ? "The operator's keys could not be fetched." : 'The operator publishes no such key.',
    );
  };
}
