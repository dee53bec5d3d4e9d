import { type CheckpointName, type Checkpoints, EMBEDDED } from '../common/checkpoints.ts';
import { ofUser } from '../sql/checkpoints.ts';
import type { Database } from '../sql/database.ts';
import { BudgetCopies } from './budget-copies.ts';
import { FORMER_MACHINES, formerKeyOfMachine, machineOf } from './former-accounts.ts';
import { convertJournals, findInJournal, hasFormerMachines } from './journal.ts';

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
      const machines = store === EMBEDDED ? names.filter(({ owner }) => formerKeyOfMachine(owner)) : [];
      const [saved, former] = await Promise.all([
        checkpoints.get(store, names),
        checkpoints.get(FORMER_MACHINES, machines),
      ]);
      return saved.map((found, i) =>
        (earlier[i]?.version ?? 0) > (found?.version ?? 0)
          ? earlier[i]
          : (found ?? former[machines.indexOf(names[i] as CheckpointName)]),
      );
    },
    async *all(store) {
      if (store !== FORMER_MACHINES || (await hasFormerMachines(checkpoints))) yield* checkpoints.all(store);
    },
    async erase(user, before) {
      await copies.erase(user);
      const former = database.read
        .deleteFrom('snapshots')
        .where(ofUser(machineOf(user)))
        .where('store', '=', FORMER_MACHINES);
      await database.writeUnsynced(['checkpoints'], (_, defer) => defer(former));
      await checkpoints.erase(user, before);
    },
  };
}
