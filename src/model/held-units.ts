import { type AppliedLimit, expiryOf } from './applied-limit.ts';
import type { Change } from './update.ts';

/** What one hold has been charged under one limit. */
export interface HeldUnits {
  readonly limit: AppliedLimit;
  /** `expiresAt, units, expiresAt, units, …`, oldest first. It has more than one entry only if a call outlasts a window. */
  readonly entries: number[];
}

/**
 * Makes `total` the hold's cost under the limit, and adds the changes that this takes to `changes`.
 *
 * More units belong to the calendar period of the call, even one that is over. Under a rolling limit they count from now
 * if the call's own units have expired, or a long call would be free. A refund comes off the oldest units first.
 */
export function setTotal({ limit, entries }: HeldUnits, total: number, now: number, changes: Change[]): void {
  let difference = total;
  for (let i = 1; i < entries.length; i += 2) difference -= entries[i] as number;

  for (let i = 0; i < entries.length && difference < 0; i += 2) {
    const refund = Math.min(-difference, entries[i + 1] as number);
    (entries[i + 1] as number) -= refund;
    difference += refund;
    if (refund > 0) changes.push({ limit, expiresAt: entries[i] as number, units: -refund });
  }
  if (difference <= 0) return;
  if (entries.length === 0 || (entries.at(-2) as number) <= now) entries.push(expiryOf(limit, now), 0);
  (entries[entries.length - 1] as number) += difference;
  changes.push({ limit, expiresAt: entries.at(-2) as number, units: difference });
}

/** Moves a hold's slots so that they lapse at `expiresAt`. Both changes go in one update, so no call sees them free. */
export function moveSlots({ limit, entries }: HeldUnits, expiresAt: number, changes: Change[]): void {
  const [before, units] = entries as [number, number];
  if (units === 0) return;
  changes.push({ limit, expiresAt: before, units: -units }, { limit, expiresAt, units });
  entries[0] = expiresAt;
}
