// Lasting use is use under a budget, or under a rolling limit of an hour or more, and the credit that paid for it.
// Only lasting use is restored after a loss.

import ms from 'ms';
import { BUCKETS, bucketStart, isLongLived } from '../../model/applied-limit.ts';
import { ABSENT, AGENTS, ALL_AGENTS, FIRST_GRANT, type OwnerState, PERSON } from '../../model/owner-state.ts';
import { HOUR_MS } from '../../model/period.ts';
import type { LogRecord } from '../../model/record.ts';
import type { StoredUpdate } from '../../model/update.ts';

/** The key of a limit that is enforced, or in shadow mode. Tallies and reservations have more after the period. */
const LIMIT_KEY = /^[^/]+\/(?:(daily|weekly|monthly)|(\d+[a-z]+))(?:\/shadow|\/agents)?$/;

const bucketsByKey = new Map<string, number>();
const MAX_KEYS = 1000;

/** The bucket of a limit whose use lasts, and 0 for any other. A state has only keys, so this goes by the key. */
function lastingBucketMs(key: string): number {
  let bucketMs = bucketsByKey.get(key);
  if (bucketMs === undefined) {
    const [, resets, per] = LIMIT_KEY.exec(key) ?? [];
    const perMs = per === undefined ? 0 : ms(per as ms.StringValue);
    bucketMs = resets ? 1 : perMs >= HOUR_MS ? Math.floor(perMs / BUCKETS) : 0;
    if (bucketsByKey.size >= MAX_KEYS) bucketsByKey.clear();
    bucketsByKey.set(key, bucketMs);
  }
  return bucketMs;
}

export function isLasting(key: string): boolean {
  return lastingBucketMs(key) > 0;
}

/** Whether a record is judged under, or changes, a limit whose use lasts. */
export function touchesLastingUse(record: LogRecord): boolean {
  if (record.kind !== 'update') return record.limits.some(isLongLived);
  const { changes, terms, restores } = record.update;
  return terms !== undefined || restores !== undefined || changes.some(({ limit }) => isLasting(limit.key));
}

/** Whether `saved` has more lasting use than `state` under any limit, for all holders together. */
export function hasMoreUse(saved: OwnerState, state: OwnerState, now: number): boolean {
  const usedIn = (some: OwnerState, key: string): number => {
    const pool = some.findPool(key);
    return pool === ABSENT ? 0 : some.heldAt(pool, PERSON, now) + some.heldAt(pool, AGENTS, now);
  };
  if (lacksCreditOf(saved, state)) return true;
  return saved.keys.some((key) => isLasting(key) && usedIn(saved, key) > usedIn(state, key));
}

export function lacksCreditOf(saved: OwnerState, state: OwnerState): boolean {
  return saved.credit !== undefined && saved.credit.since !== state.credit?.since;
}

/** The updates that give `state` the lasting use that `saved` has beyond it, for each holder, limit and bucket. */
export function useBeyond(saved: OwnerState, state: OwnerState, now: number): StoredUpdate[] {
  const updates: StoredUpdate[] = [];
  for (let row = PERSON; row < saved.rowCount; row++) {
    // A user's grants add up to this row. Other owners have no grants.
    if (row === AGENTS && saved.agents.length > 0) continue;
    const holder = row === PERSON ? undefined : (saved.agents[row - FIRST_GRANT] ?? ALL_AGENTS);
    const changes = saved.keys.filter(isLasting).flatMap((key) => {
      const limit = { key, bucketMs: lastingBucketMs(key) };
      const had = bucketsOf(state, holder, limit);
      return [...bucketsOf(saved, holder, limit)]
        .map(([start, { expiresAt, units }]) => ({ limit, expiresAt, units: units - (had.get(start)?.units ?? 0) }))
        .filter(({ expiresAt, units }) => units > 0 && expiresAt > now);
    });
    if (changes.length > 0) updates.push({ holder, changes });
  }
  // It comes last, since the ledger that is there now would pay for the restored use again.
  if (saved.credit) updates.push({ holder: undefined, changes: [], restores: saved.credit });
  return updates;
}

type Buckets = Map<number, { readonly expiresAt: number; readonly units: number }>;

/** One counter's entries, by the start of their bucket. */
function bucketsOf(state: OwnerState, holder: string | undefined, limit: { key: string; bucketMs: number }): Buckets {
  const [pool, row] = [state.findPool(limit.key), state.findRow(holder)];
  const entries = pool === ABSENT || row === ABSENT ? [] : state.entries(pool, row);
  const buckets: Buckets = new Map();
  for (let i = 0; i < entries.length; i += 2) {
    const [expiresAt, units] = [entries[i] as number, entries[i + 1] as number];
    const start = bucketStart(expiresAt, limit.bucketMs);
    buckets.set(start, { expiresAt, units: units + (buckets.get(start)?.units ?? 0) });
  }
  return buckets;
}
