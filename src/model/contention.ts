// What a pool that spans users knows about them, without keeping a list: whether there are several, and its level,
// which is about what one looping user holds. The pool learns both from sightings: short reports of who has called, and
// of how much a refused user wanted. All this is part of the pool's state, so every process works out the same headroom.

import type { AppliedLimit } from './applied-limit.ts';
import { ABSENT, AGENTS, type Contention, type OwnerState } from './owner-state.ts';
import { DAY_MS } from './period.ts';

/** What one call shows about a pool's users. It is a stored format, which every later release must read. */
export type Sighting = readonly [
  key: string,
  /** The limit's `perMs`, which is 0 for a budget. */
  perMs: number,
  /** The user's fingerprint. */
  user: number,
  /** If a rolling pool refused the call: what the user would have held with it. Otherwise 0. */
  wanted: number,
];

const NOBODY = -1;
const NO_CONTENTION: Contention = { lastUser: NOBODY, sharedUntil: 0, level: 0, levelUser: NOBODY, levelAt: 0 };

/** A budget stays shared into the next month, since a runaway may be the first to call in it. */
const BUDGET_SHARED_MS = 40 * DAY_MS;

export function contentionOf(state: OwnerState, key: string): Contention {
  return state.contention?.get(key) ?? NO_CONTENTION;
}

/** Whether a call by another user would make the pool shared, or keep it so. */
export function isInUse(state: OwnerState, key: string, now: number): boolean {
  // A sighting must open no pool, since the record that does is the one that has a lost budget restored.
  const pool = state.findPool(key);
  return contentionOf(state, key).sharedUntil > now || (pool !== ABSENT && state.heldAt(pool, AGENTS, now) > 0);
}

/** Whether the pool has refused a user that held some of it, within the last two windows. */
export function isUnderPressure({ level, levelAt }: Contention, perMs: number, at: number): boolean {
  return level > 0 && at < levelAt + 2 * perMs;
}

/** Nothing if the call would tell the pool little that it does not know. So few calls write to the pool's log. */
export function sightingOf(
  known: Contention,
  { key, perMs }: AppliedLimit,
  userKey: string,
  wanted: number,
  now: number,
): Sighting | undefined {
  const isLapsing = known.sharedUntil - now < sharedForMs(perMs) - renewedAfterMs(perMs);
  if (!isLapsing && wanted === 0) return undefined;
  const user = fingerprintOf(userKey);
  const isMuchTheSame = Math.abs(wanted - known.level) < known.level / 10 && ageOf(known, now) < perMs / 4;
  const isNews =
    (isLapsing && user !== known.lastUser) || (setsLevel(known, perMs, user, wanted, now) && !isMuchTheSame);
  return isNews ? [key, perMs, user, wanted] : undefined;
}

export function applySighting(state: OwnerState, [key, perMs, user, wanted]: Sighting, now: number): void {
  const known = contentionOf(state, key);
  const isShared = isInUse(state, key, now) && known.lastUser !== NOBODY && known.lastUser !== user;
  const sharedUntil = isShared ? now + sharedForMs(perMs) : known.sharedUntil;
  // If a very heavy user could raise the level at a stroke, the other loopers would pass for quiet and spend the headroom.
  const most = isUnderPressure(known, perMs, now) ? 2 * known.level : Infinity;
  const level = setsLevel(known, perMs, user, wanted, now) && {
    level: Math.min(wanted, most),
    levelUser: user,
    levelAt: now,
  };
  state.contention ??= new Map();
  state.contention.set(key, { ...known, lastUser: user, sharedUntil, ...level });
  state.keepUntil(sharedUntil);
}

/** For a clock that has been set back: treats what was seen in the future as seen at `now`. */
export function rewindContention(state: OwnerState, { key, perMs }: AppliedLimit, now: number): void {
  const known = contentionOf(state, key);
  if (known === NO_CONTENTION) return;
  const sharedUntil = Math.min(known.sharedUntil, now + sharedForMs(perMs));
  state.contention?.set(key, { ...known, sharedUntil, levelAt: Math.min(known.levelAt, now) });
}

/** How long a pool counts as shared, once a second user has been seen. */
function sharedForMs(perMs: number): number {
  return isBudget(perMs) ? BUDGET_SHARED_MS : 2 * perMs;
}

/** After so long, another user's call extends that time. Until then it need not be reported. */
function renewedAfterMs(perMs: number): number {
  return isBudget(perMs) ? DAY_MS : perMs / 2;
}

/** A budget has no window. */
function isBudget(perMs: number): boolean {
  return perMs === 0;
}

/**
 * The level follows the lightest user that is being refused. It falls at once. It rises with that user, at most sixty
 * times a window, so that the others keep up. A heavier user takes it over after half a window with no such refusal.
 */
function setsLevel(known: Contention, perMs: number, user: number, wanted: number, now: number): boolean {
  const keptForMs = user === known.levelUser ? perMs / 60 : perMs / 2;
  return wanted > 0 && (wanted < known.level || ageOf(known, now) >= keptForMs);
}

/** The clock may have been set back. */
function ageOf({ levelAt }: Contention, now: number): number {
  return Math.abs(now - levelAt);
}

/** Sixteen bits tell one user from the next, and are too few to say who it was. */
export function fingerprintOf(userKey: string): number {
  let hash = 0;
  for (let i = 0; i < userKey.length; i++) hash = (hash * 257 + userKey.charCodeAt(i)) % 65_521;
  return hash;
}
