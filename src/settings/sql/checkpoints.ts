import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Checkpoint, Checkpoints } from '../checkpoints.ts';
import type { Database } from './database.ts';
import { escaped, keyOf, PAGE, pages, type Tables, unescaped } from './tables.ts';

export function checkpointsIn(database: Database): Checkpoints {
  const all = database.read.selectFrom('checkpoints').selectAll();
  return {
    claim: () => database.claim(),
    async *load(now) {
      // Expired rows are dropped here and not by the query, so that each page is one short walk along the key.
      for (let after: string | undefined = ''; after !== undefined; ) {
        const rows: Tables['checkpoints'][] = await all
          .where('owner_key', '>', after)
          .orderBy('owner_key')
          .limit(PAGE)
          .execute();
        const live = rows.filter((row) => row.expires_at > now);
        if (live.length > 0) yield live.map(checkpointOf);
        after = rows[PAGE - 1]?.owner_key;
      }
    },
    async get(owners, now) {
      const found: Checkpoint[] = [];
      for (const keys of pages([...new Set(owners)].map((owner) => keyOf(owner)))) {
        const rows = await all.where('owner_key', 'in', keys).where('expires_at', '>', now).execute();
        found.push(...rows.map(checkpointOf));
      }
      return found;
    },
    async save(checkpoints) {
      // PostgreSQL refuses a statement that sets one row twice.
      const latest = [...new Map(checkpoints.map((checkpoint) => [checkpoint.owner, checkpoint])).values()];
      for (const page of pages(latest)) {
        await (database.writeLightly ?? database.write)(['checkpoints'], async (queries) => {
          await database.checkClaim(queries);
          await queries
            .insertInto('checkpoints')
            .values(page.map(rowOf))
            .onConflict((conflict) =>
              conflict
                .column('owner_key')
                .doUpdateSet(({ ref }) => ({ data: ref('excluded.data'), expires_at: ref('excluded.expires_at') })),
            )
            .execute();
        });
        await nextTurn();
      }
    },
  };
}

function rowOf({ owner, data, expiresAt }: Checkpoint): Tables['checkpoints'] {
  return { owner_key: keyOf(owner), owner: escaped(owner), data, expires_at: expiresAt };
}

function checkpointOf({ owner, data, expires_at }: Tables['checkpoints']): Checkpoint {
  return { owner: unescaped(owner), data, expiresAt: expires_at };
}
