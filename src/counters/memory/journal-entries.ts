// What the embedded journal holds for an owner. These are stored formats, which every later release must read.

import type { OwnerState } from '../../model/owner-state.ts';
import { loadSnapshot, type Snapshot, takeSnapshot } from '../../model/snapshot.ts';
import type { Table } from '../counters.ts';
import type { Entry, Expiring } from './journal.ts';
import type { Tables } from './memory-counters.ts';
import type { KeptState } from './owner-table.ts';

type Key = `${Table} ${string}`;
type Format2 = [key: Key, snapshot: Snapshot];

/** Times are milliseconds after `at`. The person is `null`. */
type Format1 = [key: Key, at: number, ...pools: Format1Pool[]];
type Format1Pool = [key: string, ...counters: [holder: string | null, starvedUntil: number, ...entries: number[]][]];

export function entryKey(table: Table, owner: string): Key {
  return `${table} ${owner}`;
}

export function entryOf(table: Table, state: KeptState): Expiring {
  const entry: Format2 = [entryKey(table, state.owner), takeSnapshot(state)];
  return { entry, expiresAt: state.expiresAt };
}

/** Puts an entry into tables that hold nothing of that owner yet. */
export function restore(tables: Tables, entry: Entry): void {
  const [key, content] = entry as Format1 | Format2;
  const space = key.indexOf(' ');
  const state = tables[key.slice(0, space) as Table].open(key.slice(space + 1));
  if (typeof content === 'number') loadFormat1(state, entry as Format1);
  else loadSnapshot(state, content);
}

function loadFormat1(state: OwnerState, [, at, ...pools]: Format1): void {
  for (const [key, ...counters] of pools) {
    const pool = state.openPool(key);
    for (const [holder, starvedUntil, ...entries] of counters) {
      const row = state.openRow(holder ?? undefined, 0);
      if (starvedUntil > 0) state.setStarvedUntil(pool, row, at + starvedUntil);
      state.setEntries(
        pool,
        row,
        entries.map((value, i) => (i % 2 === 0 ? at + value : value)),
      );
    }
  }
}
