import { type Checkpoints, EMBEDDED } from '../common/checkpoints.ts';
import type { Database } from '../sql/database.ts';
import { BudgetCopies } from './budget-copies.ts';
import { convertJournals, findInJournal } from './journal.ts';

/** Lets checkpoints include the use that earlier releases saved in their own ways. */
export function withEarlierCheckpoints(checkpoints: Checkpoints, database: Database, now: () => number): Checkpoints {
  const copies = new BudgetCopies(database);
  return {
    ...checkpoints,
    async claim() {
      await checkpoints.claim();
      await convertJournals(database, checkpoints, now()).catch(async (error) => {
        await checkpoints.release();
        throw error;
      });
    },
    async get(store, names) {
      // In this order, since a journal may be converted meanwhile.
      const earlier = await (store === EMBEDDED ? findInJournal(database, names, now()) : copies.find(store, names));
      return (await checkpoints.get(store, names)).map((found, i) =>
        (earlier[i]?.version ?? 0) > (found?.version ?? 0) ? earlier[i] : found,
      );
    },
    async erase(user, before) {
      await copies.erase(user);
      await checkpoints.erase(user, before);
    },
  };
}
