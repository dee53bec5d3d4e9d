import { setImmediate } from 'node:timers/promises';
import { type InsertQueryBuilder, type InsertResult, sql } from 'kysely';
import type { Checkpoint, Checkpoints } from '../common/checkpoints.ts';
import type { Database } from './database.ts';
import { escaped, keyOf, pages, type Queries, type Tables, unescaped } from './tables.ts';

export function checkpointsIn(database: Database): Checkpoints {
  const keysOf = (owners: string[]): string[] => [...new Set(owners)].map((owner) => keyOf(owner));

  function write(work: (queries: Queries) => Promise<unknown>): Promise<void> {
    return database.writeUnsynced(['checkpoints'], async (queries) => {
      await database.checkCheckpointLock(queries);
      await work(queries);
    });
  }

  return {
    claim: () => database.lockCheckpoints(),
    release: () => database.unlockCheckpoints(),
    async ownersWith(text) {
      const rows = await database.read
        .selectFrom('checkpoints')
        .select('owner')
        .where(sql<boolean>`replace(owner, ${escaped(text)}, '') <> owner`)
        .execute();
      return rows.map(({ owner }) => unescaped(owner));
    },
    async get(owners, now) {
      const found: Checkpoint[] = [];
      for (const keys of pages(keysOf(owners))) {
        // On SQLite a read blocks the event loop, so calls get to run between pages.
        await setImmediate();
        const rows = await database.read
          .selectFrom('checkpoints')
          .selectAll()
          .where('owner_key', 'in', keys)
          .where('expires_at', '>', now)
          .execute();
        found.push(...rows.map(checkpointOf));
      }
      return found;
    },
    async save(checkpoints) {
      // PostgreSQL refuses a statement that sets one row twice.
      const latest = [...new Map(checkpoints.map((checkpoint) => [checkpoint.owner, checkpoint])).values()];
      for (const page of pages(latest)) await write((queries) => upsert(queries, page).execute());
    },
    ...(database.writeAtExit && {
      saveAtExit: (checkpoints) => database.writeAtExit?.(upsert(database.read, checkpoints).compile()),
    }),
    async remove(owners) {
      for (const keys of pages(keysOf(owners))) {
        await write((queries) => queries.deleteFrom('checkpoints').where('owner_key', 'in', keys).execute());
      }
    },
  };
}

function upsert(queries: Queries, checkpoints: Checkpoint[]): InsertQueryBuilder<Tables, 'checkpoints', InsertResult> {
  return queries
    .insertInto('checkpoints')
    .values(checkpoints.map(rowOf))
    .onConflict((conflict) =>
      conflict
        .column('owner_key')
        .doUpdateSet(({ ref }) => ({ data: ref('excluded.data'), expires_at: ref('excluded.expires_at') })),
    );
}

function rowOf({ owner, data, expiresAt }: Checkpoint): Tables['checkpoints'] {
  return { owner_key: keyOf(owner), owner: escaped(owner), data, expires_at: expiresAt };
}

function checkpointOf({ owner, data, expires_at }: Tables['checkpoints']): Checkpoint {
  return { owner: unescaped(owner), data, expiresAt: expires_at };
}
