import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Account, StoredAccount } from '../store.ts';
import { readAccounts } from './accounts.ts';
import { PAGE, type Queries } from './tables.ts';

/** Loads accounts. Those asked for in one turn of the event loop are read together, a page at a time. */
export function createLoader(queries: Queries): (account: Account) => Promise<StoredAccount> {
  let filling: { accounts: Account[]; read: Promise<StoredAccount[]> } | undefined;
  let turn: Promise<void> = Promise.resolve();

  async function read(accounts: Account[]): Promise<StoredAccount[]> {
    // Each page gets a turn of its own, since on SQLite reading it blocks.
    turn = turn.then(() => nextTurn());
    await turn;
    if (filling?.accounts === accounts) filling = undefined;
    return readAccounts(queries, accounts);
  }

  return (account) => {
    if (filling === undefined || filling.accounts.length === PAGE) {
      const accounts: Account[] = [];
      filling = { accounts, read: read(accounts) };
    }
    const index = filling.accounts.push(account) - 1;
    return filling.read.then((stored) => stored[index] as StoredAccount);
  };
}
