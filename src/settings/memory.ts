import { AccountCache } from './account-cache.ts';
import { CachedAccount } from './cached-account.ts';
import type { Settings } from './settings.ts';
import type { Account } from './store.ts';

export interface MemorySettingsOptions {
  readonly now?: (() => number) | undefined;
}

/** Settings that apply in this process alone, and are lost when it ends. */
export function memorySettings({ now = Date.now }: MemorySettingsOptions = {}): Settings {
  /** How long after its agents' last call an account that has chosen nothing is kept: the longest window. */
  let idleMs = 0;
  // An account with no new grants left today is kept. Otherwise an agent that makes up ids would get ten more shares
  // after each short rest.
  const isFull = (cached: CachedAccount): boolean => cached.classifyNext(now()) !== 'grant';
  const cache = new AccountCache({
    now,
    isIdle: (cached) => cached.usedAt + idleMs <= now() && !cached.chosen && !isFull(cached),
  });

  function create(account: Account): CachedAccount {
    const cached = new CachedAccount(account, now());
    const untenanted = account.tenant === undefined ? undefined : cache.get({ user: account.user });
    if (untenanted?.chosen) cached.adopt(untenanted, false);
    return cache.add(cached);
  }

  const open = (account: Account): CachedAccount => cache.get(account) ?? create(account);

  async function read(account: Account): Promise<CachedAccount> {
    const cached = open(account);
    cache.tally(cached);
    return cached;
  }

  return {
    durable: false,
    keepFor(windowMs) {
      idleMs = Math.max(idleMs, windowMs);
    },
    visit: (account) => cache.visit(open(account)),
    read,
    async change(account, change) {
      const cached = open(account);
      cached.apply(change, now());
      cache.notifyWatchers(cached);
    },
    async history(account, since) {
      const { grants } = await read(account);
      return new Map(grants.map(({ agent, calls }) => [agent, calls.filter(({ hour }) => hour >= since)]));
    },
    forget: async (account) => cache.delete(account),
    watch: (listener) => cache.watch(listener),
    close: async () => cache.clear(),
  };
}
