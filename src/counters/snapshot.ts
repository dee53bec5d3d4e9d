import { AGENTS, ALL_AGENTS, type Counter, PERSON } from '../quota/pool.ts';
import type { Checkpoint } from '../settings/checkpoints.ts';
import type { Table } from './counters.ts';
import type { MemoryCounters } from './memory.ts';

// This is a stored format, which every later release must read. A checkpoint's owner is `<table> <owner>`.
type Saved = [key: string, counters: SavedCounter[]][];
type SavedCounter = [holder: string | null, hungryUntil: number, entries: number[]];

const NONCE = 'nonce ';

/** All of one owner's pools, as they stand. */
export function snapshot(counters: MemoryCounters, table: Table, owner: string): Checkpoint {
  let expiresAt = 0;
  const saved: Saved = counters.pools[table].collect(owner).map((pool) => {
    const held: [string | null, Counter][] = [[null, PERSON], [ALL_AGENTS, AGENTS], ...pool.grants()];
    expiresAt = Math.max(expiresAt, pool.lastExpiry(PERSON), pool.lastExpiry(AGENTS), pool.hungryUntil(AGENTS));
    return [pool.key, held.map(([holder, counter]) => [holder, pool.hungryUntil(counter), pool.entries(counter)])];
  });
  return { owner: `${table} ${owner}`, data: JSON.stringify(saved), expiresAt };
}

/** A used nonce is all in its checkpoint's owner, `nonce <JSON of its signer and digest>`. */
export function nonceCheckpoint(signer: string, digest: string, expiresAt: number): Checkpoint {
  return { owner: NONCE + JSON.stringify([signer, digest]), data: 'null', expiresAt };
}

export function nonceOf({ owner }: Checkpoint): [signer: string, digest: string] | undefined {
  return owner.startsWith(NONCE) ? JSON.parse(owner.slice(NONCE.length)) : undefined;
}

/** Puts a snapshot into counters that hold nothing of that owner yet. */
export function restore(counters: MemoryCounters, checkpoint: Checkpoint): void {
  const space = checkpoint.owner.indexOf(' ');
  const pools = counters.pools[checkpoint.owner.slice(0, space) as Table];
  for (const [key, saved] of JSON.parse(checkpoint.data) as Saved) {
    const pool = pools.open(checkpoint.owner.slice(space + 1), key);
    for (const [holder, hungryUntil, entries] of saved) {
      const counter = pool.open(holder ?? undefined);
      pool.setHungry(counter, hungryUntil);
      for (let i = 0; i < entries.length; i += 2)
        pool.add(counter, entries[i + 1] as number, entries[i] as number, 1, 0);
    }
  }
}
