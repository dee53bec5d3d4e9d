import { LRUCache } from 'lru-cache';
import { type User, userKey } from '../policy/caller.ts';
import { isVisible } from '../quotas/controls.ts';
import type { GrantUsage } from '../quotas/usage.ts';
import type { AccountPageOptions } from './options.ts';

export interface Naming {
  /** The first that exists of the sources below, or else empty. Show it as text, in place of the unfiltered `name`. */
  readonly displayName: string;
  /** Where `displayName` came from. With `agent` and `id`, the agent may have chosen the text itself. */
  readonly nameSource: 'nickname' | 'application' | 'agent' | 'id';
}

const MAX_NAME_LENGTH = 60;
const DESCRIPTION_TTL_MS = 60_000;

/**
 * Cleans text that an agent chose, so that it cannot imitate a badge or disturb other text. Letters, digits and
 * punctuation stay. Symbols (which include all check marks), invisible and bidi characters, and stacked accents go.
 */
function plainName(words: string): string {
  const letters = [
    ...words
      .replace(/(?!\u200c)\p{Default_Ignorable_Code_Point}/gu, '')
      .replace(/[^\p{L}\p{Mn}\p{Mc}\p{Nd}\p{P}+\u200c]/gu, ' ')
      .replace(/(\p{M}{3})\p{M}+/gu, '$1')
      .replace(/ +/g, ' ')
      .trim(),
  ];
  if (!letters.some((letter) => /[\p{L}\p{Nd}]/u.test(letter))) return '';
  return letters.length > MAX_NAME_LENGTH ? `${letters.slice(0, MAX_NAME_LENGTH - 1).join('')}…` : letters.join('');
}

export function createNamer(
  options: AccountPageOptions,
): (user: User, grant: Omit<GrantUsage, 'refusal'>) => Promise<Naming> {
  const listed = new Map(Object.entries(options.agents ?? {}));
  // Cached, since an open page refreshes every few seconds.
  const described = new LRUCache<string, Promise<string | null | undefined>>({ max: 10_000, ttl: DESCRIPTION_TTL_MS });

  function describe(user: User, agent: string): Promise<string | null | undefined> | undefined {
    if (!options.describeAgent) return undefined;
    const key = JSON.stringify([userKey(user), agent]);
    // A name that cannot be looked up must not keep the user from pausing its agent.
    const name = described.get(key) ?? (async () => options.describeAgent?.({ ...user, agent }))().catch(() => null);
    if (!described.has(key)) described.set(key, name);
    return name;
  }

  return async (user, { agent, nickname, name }) => {
    if (nickname && isVisible(nickname)) return { displayName: nickname, nameSource: 'nickname' };
    const known = listed.get(agent) ?? (await describe(user, agent));
    if (known) return { displayName: known, nameSource: 'application' };
    const own = plainName(name ?? '');
    return own ? { displayName: own, nameSource: 'agent' } : { displayName: plainName(agent), nameSource: 'id' };
  };
}
