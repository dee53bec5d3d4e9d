// The logs in Redis and PostgreSQL, as an onlooker reads them.

import { hash } from 'node:crypto';
import { Redis } from 'ioredis';
import pg from 'pg';
import { replay } from '../src/counters/log/entries.ts';
import { ENTRY_START, ID_LENGTH } from '../src/counters/log/log-store.ts';
import { AGENTS, OwnerState } from '../src/model/owner-state.ts';
import type { RedisNode } from '../test/support/nodes.ts';

/** Reads logs straight from a server, past the code that is being tested. */
export interface LogReader {
  /** The entries of a log, oldest first. `name` is a table and an owner, as in `user:ann`. */
  read(name: string): Promise<string[]>;
  close(): Promise<void>;
}

export const redisKey = (name: string): string => `gq:2:{${name}}`;

export const idOf = (entry: string): string => entry.slice(0, ID_LENGTH);

export function redisLogs(primaries: readonly Pick<RedisNode, 'url'>[]): LogReader {
  const clients = primaries.map(({ url }) => new Redis(url, { retryStrategy: null }).on('error', () => {}));
  const readFrom = (client: Redis, name: string): Promise<string[]> =>
    client.lrange(redisKey(name), 0, -1).catch((error: Error) => {
      // In a Cluster, every shard but the log's own answers so.
      if (error.message.startsWith('MOVED')) return [];
      throw error;
    });
  return {
    read: async (name) => (await Promise.all(clients.map((client) => readFrom(client, name)))).flat(),
    async close() {
      for (const client of clients) client.disconnect();
    },
  };
}

export async function postgresLogs(url: string): Promise<LogReader> {
  const client = new pg.Client(url);
  await client.connect();
  return {
    async read(name) {
      const key = hash('sha256', name, 'base64url').slice(0, 32);
      const { rows } = await client.query('select snapshot || entries as log from grantquota_logs where key = $1', [
        key,
      ]);
      return ((rows[0]?.log ?? '') as string).split(ENTRY_START).filter(Boolean);
    },
    close: () => client.end(),
  };
}

/** What a log says that all its owner's agents have used of the daily budget of tokens. */
export function agentsTokensIn(log: readonly string[]): number {
  const state = new OwnerState();
  for (const entry of log) replay(state, entry);
  const pool = state.findPool('tokens/daily');
  return pool < 0 ? 0 : state.heldAt(pool, AGENTS, Date.now());
}
