import type { AppliedLimit } from './applied-limit.ts';
import { applySighting, type Sighting } from './contention.ts';
import { type Credit, type CreditTerms, payFromCredit, setTerms } from './credit.ts';
import { isPortion, isSurplusCaller } from './holders.ts';
import { ABSENT, type Holder, type OwnerState, type SavedHold } from './owner-state.ts';
import { count } from './rules.ts';
import { countPortion } from './surplus.ts';

/** The most saved holds of one user. One more drops the oldest, whose estimate then stands. */
export const MAX_SAVED_HOLDS = 10_000;

/** More units until `expiresAt`, or fewer. A log stores only the limit's key and bucket. */
export interface Change<Limit = AppliedLimit> {
  readonly limit: Limit;
  readonly expiresAt: number;
  readonly units: number;
}

/**
 * A fact about one holder's use, which no rule can refuse: a true cost, a slot that is freed or renewed, what is left of
 * a lease, or what a process admitted while the store was away.
 */
export interface Update<Limit = AppliedLimit> {
  readonly holder: Holder;
  readonly changes: readonly Change<Limit>[];
  readonly saves?: SavedHold | undefined;
  /** The id of a saved hold that this update settles. If that hold is gone, the update does nothing. */
  readonly closes?: string | undefined;
  /** Tells a pool that spans users who is calling. See contention.ts. */
  readonly sighting?: Sighting | undefined;
  /** New terms for the owner's credit. See credit.ts. */
  readonly terms?: readonly CreditTerms[] | undefined;
  /** Takes the place of the owner's credit, which the store has lost. */
  readonly restores?: Credit | undefined;
}

export type StoredUpdate = Update<Pick<AppliedLimit, 'key' | 'bucketMs'>>;

/** Returns whether the update counted. */
export function applyUpdate(state: OwnerState, update: StoredUpdate, now: number): boolean {
  const { holder, changes, saves, closes, sighting, terms, restores } = update;
  if (closes !== undefined && !(findHold(state, closes, now) && state.holds?.delete(closes))) return false;
  for (const { limit, expiresAt, units } of changes) {
    // A refund of units that are gone, as after `forget`, leaves nothing behind.
    const isAdded = units > 0 && expiresAt > now;
    const pool = isAdded ? state.openPool(limit.key) : state.findPool(limit.key);
    const own = isAdded ? state.openRow(holder, now) : state.findRow(holder);
    if (pool === ABSENT || own === ABSENT) continue;
    // Only a restored backup names a portion (see surplus.ts). It restores the row of all surplus agents too, which has
    // the same units, so they are not added to the sums twice.
    if (!isPortion(holder)) count(state, pool, own, units, expiresAt, limit.bucketMs, now);
    if (isPortion(holder) || isSurplusCaller(holder))
      countPortion(state, pool, holder, units, expiresAt, limit.bucketMs, now);
  }
  if (saves !== undefined) saveHold(state, saves, now);
  if (sighting !== undefined) applySighting(state, sighting, now);
  if (restores !== undefined) state.credit = structuredClone(restores);
  if (terms !== undefined) setTerms(state, terms, now);
  if (state.credit) payFromCredit(state, now, changes);
  return true;
}

export function findHold(state: OwnerState, id: string, now: number): SavedHold | undefined {
  const hold = state.holds?.get(id);
  return hold && hold.keepUntil > now ? hold : undefined;
}

export function findHolds(state: OwnerState, prefix: string, now: number): SavedHold[] {
  return [...(state.holds?.values() ?? [])].filter(({ id, keepUntil }) => id.startsWith(prefix) && keepUntil > now);
}

function saveHold(state: OwnerState, hold: SavedHold, now: number): void {
  state.holds ??= new Map();
  for (const { id, keepUntil } of state.holds.values()) {
    if (keepUntil > now && state.holds.size < MAX_SAVED_HOLDS) break;
    state.holds.delete(id);
  }
  state.holds.set(hold.id, hold);
  state.keepUntil(hold.keepUntil);
}
