import type { SignOutStore } from '../settings/sign-outs/store.ts';
import type { Database } from './database.ts';

/** A part of the migration to format 3. */
export function createSignOutTable(p: string): string[] {
  return [
    `create table ${p}sign_outs (session_id text primary key, expires_at double precision not null)`,
    `create index ${p}sign_outs_expiry on ${p}sign_outs (expires_at)`,
  ];
}

export function signOutsIn(database: Database): SignOutStore {
  return {
    async add({ id, expiresAt }) {
      await database.write([], (queries, defer) =>
        defer(
          queries
            .insertInto('sign_outs')
            .values({ session_id: id, expires_at: expiresAt })
            .onConflict((conflict) => conflict.doNothing()),
        ),
      );
    },
    async has({ id }) {
      const found = database.read.selectFrom('sign_outs').select('session_id').where('session_id', '=', id);
      return (await found.executeTakeFirst()) !== undefined;
    },
  };
}
