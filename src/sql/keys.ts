// The table `keys`: agents' keys, with a hash in place of each secret.

import { sql } from 'kysely';
import { nextTurn } from '../common/time.ts';
import type { KeyRow, KeyStore } from '../settings/keys/store.ts';
import { audit } from './adjustments/audit.ts';
import { append } from './change-log.ts';
import type { Database } from './database.ts';
import { indexedPart } from './reports/schema.ts';
import { accountColumns, accountOf, escaped, type Queries, type Tables, unescaped } from './tables.ts';
import { isOfUser, lockOf } from './users.ts';

const KEYS = sql.table('keys');

export async function addKeyTable(queries: Queries, p: string): Promise<void> {
  await sql`create table ${KEYS} (key_id text primary key, hash text not null,
    account_key text not null, user_id text not null, tenant_id text, agent_id text not null,
    made_at double precision not null, expires_at double precision)`.execute(queries);
  await sql`create index ${sql.id(`${p}keys_user`)} on ${KEYS} (${indexedPart(sql`user_id`)})`.execute(queries);
  await sql`create index ${sql.id(`${p}keys_expiry`)} on ${KEYS} (expires_at)`.execute(queries);
}

export function keysIn(database: Database): KeyStore {
  return {
    async find(ids) {
      // On SQLite a read blocks the event loop, so calls get a turn between reads.
      if (database.dialect === 'sqlite') await nextTurn();
      const rows = await database.read.selectFrom('keys').selectAll().where('key_id', 'in', ids).execute();
      const byId = new Map(rows.map((row) => [row.key_id, keyInRow(row)]));
      return ids.map((id) => byId.get(id));
    },
    of: (user) => keysOf(database.read, user),
    add: (key, entry, hasRoom) =>
      database.write([lockOf(key)], async (queries, defer) => {
        if (!hasRoom(await keysOf(queries, key.user))) return false;
        const { id, hash, agent, at, until = null } = key;
        const row = { ...accountColumns(key), key_id: id, hash, agent_id: escaped(agent), made_at: at };
        defer(queries.insertInto('keys').values({ ...row, expires_at: until }));
        append(defer, key, at, { agent });
        audit(queries, defer, entry);
        return true;
      }),
    remove: (key, entry) =>
      database.write([lockOf(key)], async (queries, defer) => {
        if (!(await keysOf(queries, key.user)).some(({ id }) => id === key.id)) return false;
        defer(queries.deleteFrom('keys').where('key_id', '=', key.id));
        append(defer, key, entry.at, { agent: key.agent, deletedKey: key.id });
        audit(queries, defer, entry);
        return true;
      }),
  };
}

async function keysOf(queries: Queries, user: string): Promise<KeyRow[]> {
  const isTheirs = isOfUser(sql`${escaped(user)}`);
  return (await queries.selectFrom('keys').selectAll().where(isTheirs).execute()).map(keyInRow);
}

function keyInRow(row: Tables['keys']): KeyRow {
  const { key_id: id, hash, agent_id, made_at: at, expires_at } = row;
  return { ...accountOf(row), id, hash, agent: unescaped(agent_id), at, until: expires_at ?? undefined };
}
