// Turns what is learnt of a hold, such as its true cost, into updates of the counters and the reports.

import type { Counters } from '../counters/counters.ts';
import type { DemandCounter } from '../history/demand/counter.ts';
import { type AppliedLimit, expiryOf } from '../model/applied-limit.ts';
import { OVERHEAD_UNIT } from '../model/limit.ts';
import type { SavedHold } from '../model/owner-state.ts';
import { HOUR_MS } from '../model/period.ts';
import type { Change } from '../model/update.ts';
import type { User } from '../policy/caller.ts';
import { type Amounts, amountOf, amountsOf } from '../policy/cost.ts';
import { userOfKey } from '../policy/erasure.ts';
import { erasedIds } from '../settings/reports/use.ts';
import type { Counts } from '../users/counts.ts';
import type { Settings } from '../users/settings.ts';
import type { Charge, Counted, HoldRecord } from './hold-record.ts';
import type { TenantShares } from './tenant-shares.ts';
import type { Waiters } from './waiters.ts';

export interface Stores {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly tenantShares: TenantShares;
  readonly demand: DemandCounter;
  readonly waiters: Waiters;
}

/** A hold's true cost by unit, or `unserved` for a call that never reached the application. */
export type Totals = Amounts | 'unserved';

/** Nothing if the store has the result already. */
export type Written = Promise<unknown> | undefined;

/** Makes `totals` the hold's cost in those units. With `freesSlots`, its slots go back in the same update. */
export function correct(hold: HoldRecord, totals: Totals | undefined, freesSlots: boolean, stores: Stores): Written {
  const { counters, demand } = stores;
  const now = counters.now();
  const update = { holder: hold.charges[0]?.holder, changes: userChanges(hold, totals, freesSlots, now) };
  const user =
    update.changes.length > 0 &&
    counters.update('user', hold.user, update, demand.observerOf(hold.user, update), hold.handle);
  const others = correctOthers(hold, totals, freesSlots, now, stores);
  if (!(user instanceof Promise)) return others;
  return others ? Promise.all([user, others]) : user;
}

/** Like `correct`, for the saved hold `id`. Only the first process to close it counts, and only that one gets true. */
export async function closeSaved(
  hold: HoldRecord,
  id: string,
  totals: Amounts | undefined,
  stores: Stores,
): Promise<boolean> {
  const { counters, demand } = stores;
  const update = {
    holder: hold.charges[0]?.holder,
    changes: userChanges(hold, totals, true, counters.now()),
    closes: id,
  };
  let others: Written;
  const isFirst = await counters.update('user', hold.user, update, (state, at) => {
    demand.observerOf(hold.user, update)?.(state, at);
    others = correctOthers(hold, totals, true, counters.now(), stores);
  });
  await others;
  return isFirst;
}

/**
 * Has the hold's slots and reservations lapse at the time that `expiryFor` gives. It is one update for each owner, so no call
 * sees them free in between. `saves` is called afterwards, for a hold to store in that update.
 */
export async function moveSlots(
  hold: HoldRecord,
  expiryFor: (limit: AppliedLimit) => number,
  { counters }: Stores,
  saves?: () => SavedHold,
): Promise<void> {
  if (hold.isErased) return;
  const changes: Change[] = [];
  const written: unknown[] = [];
  for (const charge of hold.charges) {
    const { table, owner, holder } = charge;
    const { limit, entries } = charge.reserved ?? charge;
    const [before, units = 0] = entries as [number, number?];
    if (limit.kind !== 'concurrent' || units === 0) continue;
    entries[0] = expiryFor(limit);
    const moved = [
      { limit, expiresAt: before, units: -units },
      { limit, expiresAt: entries[0], units },
    ];
    if (table === 'user') changes.push(...moved);
    else written.push(counters.update(table, owner, { holder, changes: moved }));
  }
  written.push(counters.update('user', hold.user, { holder: hold.charges[0]?.holder, changes, saves: saves?.() }));
  await Promise.all(written);
}

/** Where the hold is counted for reports, which is then due to be written. */
export function countsOf({ record, user, ids, hour, isErased }: HoldRecord, { settings }: Stores): Counts {
  let [open, agent] = [record?.isDropped === false ? record : undefined, ids?.agent];
  if (ids !== undefined && isErased) {
    const erased = erasedIds({ ...userOfKey(user), ...ids });
    [open, agent] = [settings.records.open(erased as User), erased.agent];
  }
  open ??= ids ? settings.records.open(userOfKey(user) as User) : settings.nobody;
  settings.writer.add(open);
  return open.countsOf(agent, ids?.operator, hour);
}

/** Whether the charge bounds the retries of a call that is never served. */
export function isShortRate({ unit, limit }: Charge): boolean {
  return unit === 'requests' && limit.kind !== 'calendar' && limit.kind !== 'concurrent' && limit.perMs <= HOUR_MS;
}

function userChanges({ charges }: HoldRecord, totals: Totals | undefined, freesSlots: boolean, now: number): Change[] {
  const changes: Change[] = [];
  for (const charge of charges) {
    if (charge.table !== 'user') break;
    addChanges(charge, totals, freesSlots, now, changes);
  }
  return changes;
}

function addChanges(
  charge: Charge,
  totals: Totals | undefined,
  freesSlots: boolean,
  now: number,
  changes: Change[],
): void {
  const total = charge.limit.kind !== 'concurrent' ? totalOf(charge, totals) : freesSlots ? 0 : undefined;
  const added = total === undefined ? 0 : setTotal(charge, total, now, changes);
  // What is added to a running call's cost comes out of its reservation, and what is taken off goes back into it.
  const reserved = charge.reserved?.entries[1];
  if (reserved) setTotal(charge.reserved as Counted, freesSlots ? 0 : Math.max(0, reserved - added), now, changes);
}

/** Corrects the reports, and the limits that span users. */
function correctOthers(
  hold: HoldRecord,
  totals: Totals | undefined,
  freesSlots: boolean,
  now: number,
  stores: Stores,
): Written {
  if (totals !== undefined) correctReports(hold, totals, stores);
  let pending: Promise<unknown>[] | undefined;
  let changes: Change[] = [];
  for (let i = 0; i < hold.charges.length; i++) {
    const charge = hold.charges[i] as Charge;
    const { table, owner, holder } = charge;
    if (table === 'user') continue;
    addChanges(charge, totals, freesSlots, now, changes);
    // One owner's limits change in one update, so that its credit pays for them together.
    if (changes.length === 0 || hold.charges[i + 1]?.table === table) continue;
    if (table === 'part') for (const change of changes) stores.tenantShares.add(owner, holder, change, now);
    const written = stores.counters.update(table, owner, { holder, changes });
    if (written instanceof Promise) pending = [...(pending ?? []), written];
    changes = [];
  }
  return pending && Promise.all(pending);
}

function correctReports(hold: HoldRecord, totals: Totals, stores: Stores): void {
  const counts = countsOf(hold, stores);
  // A call that never reached the application used nothing.
  for (const unit of Object.keys(totals === 'unserved' ? amountsOf(hold.cost) : totals)) {
    if (unit === OVERHEAD_UNIT) continue;
    const total = totals === 'unserved' ? 0 : (totals[unit] as number);
    counts.add(unit, total - (amountOf(hold.cost, unit) ?? 0));
    hold.cost[unit] = total;
  }
}

function totalOf(charge: Charge, totals: Totals | undefined): number | undefined {
  const { unit, entries } = charge;
  if (totals !== 'unserved') return totals !== undefined && Object.hasOwn(totals, unit) ? totals[unit] : undefined;
  // A short rate keeps one request, and the overhead limit at least one, so that retries stay bounded.
  if (unit === OVERHEAD_UNIT) return Math.max(1, entries[1] ?? 0);
  return isShortRate(charge) ? 1 : 0;
}

/**
 * Makes `total` the hold's units in a counter, and adds the changes that this takes to `changes`. Gives the difference.
 *
 * More units belong to the calendar period of the call, even one that is over. Under a rolling limit they count from now
 * if the call's own units have expired, or a long call would be free. A refund comes off the oldest units first.
 */
function setTotal({ limit, entries }: Counted, total: number, now: number, changes: Change[]): number {
  let difference = total;
  for (let i = 1; i < entries.length; i += 2) difference -= entries[i] as number;

  for (let i = 0, owed = -difference; i < entries.length && owed > 0; i += 2) {
    const refund = Math.min(owed, entries[i + 1] as number);
    (entries[i + 1] as number) -= refund;
    owed -= refund;
    if (refund > 0) changes.push({ limit, expiresAt: entries[i] as number, units: -refund });
  }
  if (difference <= 0) return difference;

  if (entries.length === 0 || (entries.at(-2) as number) <= now) entries.push(expiryOf(limit, now), 0);
  (entries[entries.length - 1] as number) += difference;
  changes.push({ limit, expiresAt: entries.at(-2) as number, units: difference });
  return difference;
}
