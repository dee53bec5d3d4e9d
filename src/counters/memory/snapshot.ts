import { AGENTS, ALL_AGENTS, type Counter, PERSON, type Pool } from '../../model/pool.ts';
import type { Table } from '../counters.ts';
import type { Entry, Expiring } from './journal.ts';
import type { KeptPool, Pools } from './pools.ts';

// This is a stored format, which every later release must read. Times are in milliseconds after `at`.
type Snapshot = [key: `${Table} ${string}`, at: number, ...pools: SavedPool[]];
type SavedPool = [key: string, ...counters: SavedCounter[]];
type SavedCounter = [holder: string | null, hungryUntil: number, ...entries: number[]];

export function snapshotKey(table: Table, owner: string): Snapshot[0] {
  return `${table} ${owner}`;
}

/** All of one owner's pools, as they stand. */
export function snapshotOf(table: Table, first: KeptPool, at: number): Expiring {
  const entry: Snapshot = [snapshotKey(table, first.owner), at];
  let expiresAt = 0;
  for (let pool: KeptPool | undefined = first; pool; pool = pool.next) {
    const saved: SavedPool = [pool.key];
    saveCounter(saved, null, pool, PERSON, at);
    saveCounter(saved, ALL_AGENTS, pool, AGENTS, at);
    for (const [agent, counter] of pool.grants()) saveCounter(saved, agent, pool, counter, at);
    entry.push(saved);
    expiresAt = Math.max(expiresAt, pool.lastExpiry(PERSON), pool.lastExpiry(AGENTS), pool.hungryUntil(AGENTS));
  }
  return { entry, expiresAt };
}

function saveCounter(saved: SavedPool, holder: string | null, pool: Pool, counter: Counter, at: number): void {
  if (pool.isIdle(counter, at)) return;
  const entries = pool.entries(counter);
  for (let i = 0; i < entries.length; i += 2) (entries[i] as number) -= at;
  saved.push([holder, Math.max(0, pool.hungryUntil(counter) - at), ...entries]);
}

/** Puts a snapshot into tables that hold nothing of that owner yet. */
export function restore(tables: Readonly<Record<Table, Pools>>, entry: Entry): void {
  const [key, at, ...pools] = entry as Snapshot;
  const space = key.indexOf(' ');
  for (const [limit, ...counters] of pools) {
    const pool = tables[key.slice(0, space) as Table].open(key.slice(space + 1), limit);
    for (const [holder, hungryUntil, ...entries] of counters) {
      const counter = pool.open(holder ?? undefined);
      if (hungryUntil > 0) pool.setHungry(counter, at + hungryUntil);
      for (let i = 0; i < entries.length; i += 2)
        pool.add(counter, entries[i + 1] as number, at + (entries[i] as number), 1, 0);
    }
  }
}
