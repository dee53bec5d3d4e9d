import { AccountCache } from './account-cache.ts';
import { CachedAccount } from './cached-account.ts';
import { placeNewcomer } from './newcomers.ts';
import type { Settings } from './settings.ts';
import type { Account } from './store.ts';

export interface MemorySettingsOptions {
  readonly now?: (() => number) | undefined;
}

/** Settings that hold in this process alone, and until it ends. */
export function memorySettings({ now = Date.now }: MemorySettingsOptions = {}): Settings {
  /** How long after its agents' last call an account that has chosen nothing is kept: the longest window. */
  let idleMs = 0;
  // Otherwise a short rest would earn an agent that mints ids ten more shares.
  const isFull = (book: CachedAccount): boolean => placeNewcomer(book.grants, now()) !== 'grant';
  const shelf = new AccountCache({
    now,
    isIdle: (book) => book.usedAt + idleMs <= now() && !book.chosen && !isFull(book),
  });

  function create(account: Account): CachedAccount {
    const book = new CachedAccount(account, now());
    const untenanted = account.tenant === undefined ? undefined : shelf.get({ user: account.user });
    if (untenanted?.chosen) book.adopt(untenanted, false);
    return shelf.add(book);
  }

  const open = (account: Account): CachedAccount => shelf.get(account) ?? create(account);

  async function read(account: Account): Promise<CachedAccount> {
    const book = open(account);
    shelf.stampOne(book);
    return book;
  }

  return {
    durable: false,
    keepFor(windowMs) {
      idleMs = Math.max(idleMs, windowMs);
    },
    visit: (account) => shelf.visit(open(account)),
    atHand: (user) => shelf.atHand(user),
    read,
    async change(account, change) {
      const book = open(account);
      book.apply(change, now());
      shelf.announce(book);
    },
    async history(account, since) {
      const { grants } = await read(account);
      return new Map(grants.map(({ agent, calls }) => [agent, calls.filter(({ hour }) => hour >= since)]));
    },
    forget: async (account) => shelf.delete(account),
    watch: (listener) => shelf.watch(listener),
    close: async () => shelf.clear(),
  };
}
