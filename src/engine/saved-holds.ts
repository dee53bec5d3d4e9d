// Holds that have left their process: those that were detached, and calls that wait for their next round, as an MCP call
// does when its server asks for input. Each is stored with its user's counters, so any process can take it up, and only once.

import { createHash, randomBytes } from 'node:crypto';
import { QuotaError } from '../common/errors.ts';
import type { Counters, OwnerView } from '../counters/counters.ts';
import type { Notifier } from '../history/events/notifier.ts';
import type { SavedHold } from '../model/owner-state.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { findHold, findHolds } from '../model/update.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import { type Cost, checkCost, readDollars, tokensIfUnpriced, totalsOf, type WrittenCost } from '../policy/cost.ts';
import { closeSaved, moveSlots, type Stores } from './corrections.ts';
import { callerOf, type HoldRecord, parse, serialize } from './hold-record.ts';
import type { Observers } from './observers.ts';

export const MAX_LIFETIME_MS = DAY_MS;
/** A true cost still counts for so long after the hold's lifetime, or until its budgets end if that is later. */
const GRACE_MS = DAY_MS;
/** A hold's id is its name in the store, a dot, and its user's key. Both parts are in base64url. */
export const HOLD_ID = /^([\w-]+)\.([\w-]+)$/;

/**
 * A server may repeat its work in each round, so one charge covers only this many further rounds. The official MCP
 * clients stop there too.
 */
const MAX_ROUNDS = 10;
/** How long the user has to give the input for the next round. */
const ROUND_MS = HOUR_MS;

export interface SavedHoldContext extends Stores {
  readonly notifier: Notifier;
  readonly observers: Observers;
  /** See expiring-holds.ts. */
  readonly expiring: { watch(user: string, endsAt: number): number };
  /** The units in which a true cost may be given. */
  readonly units: ReadonlySet<string>;
}

export const idOfHold = (name: string, user: string): string => `${name}.${Buffer.from(user).toString('base64url')}`;
export const nameOfHold = (id: string): string => id.slice(0, id.indexOf('.'));

export function checkLifetime(lifetimeMs: number, isOpen: boolean): void {
  if (!isOpen) throw new QuotaError('invalid-hold', 'this hold has been settled, released or detached already');
  if (Number.isInteger(lifetimeMs) && lifetimeMs > 0 && lifetimeMs <= MAX_LIFETIME_MS) return;
  throw new QuotaError(
    'invalid-options',
    `lifetimeMs must be a whole number from 1 to ${MAX_LIFETIME_MS}, which is a day`,
  );
}

/** Gives the hold's id. Its slots lapse after `lifetimeMs`. */
export async function saveHold(hold: HoldRecord, lifetimeMs: number, context: SavedHoldContext): Promise<string> {
  const id = randomBytes(12).toString('base64url');
  const lapsesAt = context.counters.now() + lifetimeMs;
  const budgetEnds = hold.charges.map(({ limit }) => (limit.kind === 'calendar' ? limit.endsAt : 0));
  const saved = (): SavedHold => ({
    id,
    keepUntil: context.expiring.watch(hold.user, Math.max(lapsesAt + GRACE_MS, ...budgetEnds)),
    data: serialize(hold),
  });
  await moveSlots(hold, () => lapsesAt, context, saved);
  return idOfHold(id, hold.user);
}

/**
 * Settles the hold or, with no cost, releases it. Resolves to whether it was still open. A bad cost leaves it open,
 * but that of a model with no price settles its tokens before it rejects.
 */
export async function closeHold(
  holdId: string,
  written: WrittenCost | undefined,
  context: SavedHoldContext,
): Promise<boolean> {
  const [, id, encodedUser] = (typeof holdId === 'string' && HOLD_ID.exec(holdId)) || [];
  if (id === undefined || encodedUser === undefined) {
    throw new QuotaError('invalid-hold', 'a hold must be named by the id that detaching it gave');
  }
  const cost = readDollars<Cost | undefined>(written);
  const user = Buffer.from(encodedUser, 'base64url').toString();
  const saved = await findSavedHold(context.counters, user, id);
  return saved !== undefined && closeSavedHold(user, saved, cost, context);
}

export async function closeSavedHold(
  user: string,
  { id, data }: SavedHold,
  cost: Cost | undefined,
  context: SavedHoldContext,
): Promise<boolean> {
  const hold = parse(user, data);
  // The policy may have dropped a unit since the hold was made.
  const units = new Set([...context.units, ...hold.charges.map(({ unit }) => unit)]);
  const tokens = cost === undefined ? undefined : tokensIfUnpriced(cost, units);
  if (cost !== undefined && !tokens) checkCost(cost, units);
  const isFirst = await closeSaved(hold, id, tokens ?? (cost === undefined ? undefined : totalsOf(cost)), context);
  context.waiters.wakeAfter(user);
  const { thresholds, usage } = context.notifier;
  if (isFirst && thresholds.isOn) thresholds.afterSavedHold(hold.charges);
  if (isFirst) context.observers.spend(callerOf(hold), hold.cost);
  if (isFirst && usage.isOn) usage.announce({ id: idOfHold(id, user), caller: callerOf(hold), cost: hold.cost });
  if (cost && tokens) checkCost(cost, units);
  return isFirst;
}

/** Nothing if it has been settled. Rejects if the store is away and this process does not know the hold. */
async function findSavedHold(counters: Counters, user: string, id: string): Promise<SavedHold | undefined> {
  // A saved hold never changes, and the update that closes it finds out whether it is still open.
  const known = findHold(counters.peek('user', user).state, id, counters.now());
  if (known !== undefined) return known;
  const { views, outage } = await counters.read([{ table: 'user', owner: user }], { beforeWrite: true });
  if (outage) throw outage;
  return findHold((views[0] as OwnerView).state, id, counters.now());
}

export interface Round {
  /** 1 for the round after the one that paid. */
  readonly round: number;
  /** What is left of the call's estimate. */
  readonly hold: HoldRecord;
}

export async function saveRound(
  caller: Caller,
  key: string,
  { round, hold }: Round,
  { counters, expiring }: SavedHoldContext,
): Promise<void> {
  if (round > MAX_ROUNDS) return;
  // A caller may have several calls that are exactly alike.
  const id = `${roundPrefix(caller, key)}${round}~${randomBytes(9).toString('base64url')}`;
  const saves = { id, keepUntil: expiring.watch(hold.user, counters.now() + ROUND_MS), data: serialize(hold) };
  await counters.update('user', hold.user, { holder: undefined, changes: [], saves });
}

/** The caller's saved rounds: all, or those under `key`. If the store is away, those that this process knows. */
export async function findRounds(counters: Counters, caller: Caller, key?: string): Promise<SavedHold[]> {
  const { views } = await counters.read([{ table: 'user', owner: callerKey(caller) }], { beforeWrite: true });
  return views.flatMap(({ state }) => findHolds(state, roundPrefix(caller, key), counters.now()));
}

/** Removes the first of these rounds that no other call has taken, and gives it. */
export async function takeRound(
  counters: Counters,
  caller: Caller,
  rounds: readonly SavedHold[],
): Promise<Round | undefined> {
  const user = callerKey(caller);
  for (const { id, data } of rounds) {
    const isTaken = await counters.update('user', user, { holder: undefined, changes: [], closes: id });
    if (isTaken) return { round: Number(id.split('~')[2]), hold: parse(user, data) };
  }
  return undefined;
}

/**
 * How the ids of a caller's rounds begin, or of those under one key. No id of a detached hold has a `~`, so
 * `quotas.settle` cannot name a round.
 */
function roundPrefix({ agent }: Caller, key?: string): string {
  const parts = key === undefined ? [[agent]] : [[agent], [key]];
  return parts.map((part) => `${createHash('sha256').update(JSON.stringify(part)).digest('base64url')}~`).join('');
}
