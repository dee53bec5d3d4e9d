// Holds that have been detached from their process. Each is stored with its user's counters, so any process can settle it.

import { randomBytes } from 'node:crypto';
import { QuotaError } from '../common/errors.ts';
import type { Counters, OwnerView } from '../counters/counters.ts';
import type { Notifier } from '../history/events/notifier.ts';
import { DAY_MS } from '../model/period.ts';
import { findHold } from '../model/update.ts';
import { type Cost, checkCost, totalsOf } from '../policy/cost.ts';
import { Ledger, type LedgerContext } from './ledger.ts';

export const MAX_LIFETIME_MS = DAY_MS;

/** A true cost still counts for so long after the hold's lifetime, or until its budgets end if that is later. */
const GRACE_MS = DAY_MS;

/** A hold's id is its name in the store, a dot, and its user's key. Both parts are in base64url. */
export const HOLD_ID = /^([\w-]+)\.([\w-]+)$/;

export function checkLifetime(lifetimeMs: number, isOpen: boolean): void {
  if (!isOpen) throw new QuotaError('invalid-hold', 'this hold has been settled, released or detached already');
  if (Number.isInteger(lifetimeMs) && lifetimeMs > 0 && lifetimeMs <= MAX_LIFETIME_MS) return;
  throw new QuotaError(
    'invalid-options',
    `lifetimeMs must be a whole number from 1 to ${MAX_LIFETIME_MS}, which is a day`,
  );
}

/** Gives the hold's id. */
export async function saveHold(ledger: Ledger, lifetimeMs: number, context: LedgerContext): Promise<string> {
  const id = randomBytes(12).toString('base64url');
  const lapsesAt = context.counters.now() + lifetimeMs;
  await ledger.save({ id, keepUntil: Math.max(lapsesAt + GRACE_MS, ledger.lastBudgetEnd) }, lapsesAt, context);
  return `${id}.${Buffer.from(ledger.user).toString('base64url')}`;
}

/** Settles the hold or, with no cost, releases it. Resolves to whether it was still open. A bad cost leaves it open. */
export async function closeHold(
  holdId: string,
  cost: Cost | undefined,
  context: LedgerContext & { readonly units: ReadonlySet<string>; readonly notifier: Notifier },
): Promise<boolean> {
  const [, id, encodedUser] = (typeof holdId === 'string' && HOLD_ID.exec(holdId)) || [];
  if (id === undefined || encodedUser === undefined) {
    throw new QuotaError('invalid-hold', 'a hold must be named by the id that detaching it gave');
  }
  const user = Buffer.from(encodedUser, 'base64url').toString();
  const data = await findSavedHold(context.counters, user, id);
  if (data === undefined) return false;
  const ledger = Ledger.parse(user, data);
  // The policy may have dropped a unit since the hold was made.
  if (cost !== undefined) checkCost(cost, new Set([...context.units, ...ledger.units]));
  const counted = await ledger.close(id, cost === undefined ? undefined : totalsOf(cost), context);
  if (counted && context.notifier.thresholds.isOn) context.notifier.thresholds.afterSavedHold(ledger);
  return counted;
}

/** The hold's `data`, unless it has been settled. Rejects if the store is away and this process does not know the hold. */
async function findSavedHold(counters: Counters, user: string, id: string): Promise<string | undefined> {
  // A saved hold never changes, and the update that closes it finds out whether it is still open.
  const known = findHold(counters.peek('user', user).state, id, counters.now());
  if (known !== undefined) return known.data;
  const { views, outage } = await counters.read([{ table: 'user', owner: user }], { beforeWrite: true });
  if (outage) throw outage;
  return findHold((views[0] as OwnerView).state, id, counters.now())?.data;
}
