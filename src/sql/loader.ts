import { setImmediate } from 'node:timers/promises';
import type { Account, StoredAccount } from '../settings/store.ts';
import { readAccounts } from './accounts.ts';
import { PAGE, type Queries } from './tables.ts';

/** Loads accounts. Those requested in the same event-loop iteration are read together, up to `PAGE` at a time. */
export function createLoader(queries: Queries): (account: Account) => Promise<StoredAccount> {
  let batch: { accounts: Account[]; read: Promise<StoredAccount[]> } | undefined;
  let scheduled: Promise<void> = Promise.resolve();

  async function read(accounts: Account[]): Promise<StoredAccount[]> {
    // One page per event-loop iteration, since on SQLite reading a page blocks.
    scheduled = scheduled.then(() => setImmediate());
    await scheduled;
    if (batch?.accounts === accounts) batch = undefined;
    return readAccounts(queries, accounts);
  }

  return (account) => {
    if (batch === undefined || batch.accounts.length === PAGE) {
      const accounts: Account[] = [];
      batch = { accounts, read: read(accounts) };
    }
    const index = batch.accounts.push(account) - 1;
    return batch.read.then((stored) => stored[index] as StoredAccount);
  };
}
