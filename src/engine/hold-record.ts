// What a hold has been charged, as plain data. A hold in this process and a saved one are the same record.

import {
  type Call,
  type SharedLimit,
  type StoreVerdict,
  type Table,
  type UserHandle,
  wasCharged,
} from '../counters/counters.ts';
import { type AppliedLimit, expiryOf, loadLimit, type StoredLimit, storeLimit } from '../model/applied-limit.ts';
import { type Limit, OVERHEAD_UNIT, reservedKeyOf } from '../model/limit.ts';
import type { Holder } from '../model/owner-state.ts';
import { isReservation } from '../model/reservations.ts';
import { type Caller, clientOfMachine } from '../policy/caller.ts';
import { type Amounts, amountsOf } from '../policy/cost.ts';
import { userOfKey } from '../policy/erasure.ts';
import type { UserRecord } from '../users/record.ts';

/** Units that a hold has in one counter. */
export interface Counted {
  readonly limit: AppliedLimit;
  /** `expiresAt, units, expiresAt, units, …`, oldest first. It has more than one entry only if a call outlasts a window. */
  readonly entries: number[];
}

/** What a hold has been charged under one limit. */
export interface Charge extends Counted {
  readonly table: Table;
  readonly owner: string;
  readonly holder: Holder;
  readonly unit: string;
  /** What it may yet spend under this limit, if it has `upTo`. */
  reserved: Counted | undefined;
}

export interface HoldRecord {
  /** As `callerKey` spells it. */
  readonly user: string;
  /** Those under the user's own limits come first. */
  charges: readonly Charge[];
  /** Nothing more is stored under the name of an erased user. Reports, and limits that span users, are still corrected. */
  isErased: boolean;
  /** What it has added to reports. A true cost replaces that, in the hour in which the call began. */
  readonly cost: Record<string, number>;
  readonly hour: number;
  /** An unknown caller has none. */
  readonly ids: { readonly agent: string | undefined; readonly operator: string | undefined } | undefined;
  /** The user's record and counters, if they are at hand. */
  readonly record?: UserRecord;
  readonly handle?: UserHandle | undefined;
}

/** A limit in a unit that the estimate lacked gets a charge of 0, so that a true cost in that unit is recorded too. */
export function chargesOf(call: Call, { at, violations, leases, applied, reserved }: StoreVerdict): Charge[] {
  const charges: Charge[] = [];
  const { user, holder, shared } = call;
  for (let i = 0; i < applied.length; i++) {
    const [written, limit] = [call.limits.limits[i] as Limit, applied[i] as AppliedLimit];
    if (!wasCharged(written, violations)) continue;
    const entries = [expiryOf(limit, at), Math.max(0, call.units[i] as number)];
    addCharge(charges, { limit, entries, table: 'user', owner: user, holder, unit: written.unit, reserved: undefined });
  }
  for (let i = 0; i < shared.length; i++) {
    const { table, owner, holder, limit: written, limits } = shared[i] as SharedLimit;
    if (!wasCharged(written, violations)) continue;
    const time = leases?.[i]?.at ?? at;
    const limit = limits.at(time)[0] as AppliedLimit;
    const entries = [expiryOf(limit, time), Math.max(0, call.sharedUnits[i] as number)];
    charges.push({ limit, entries, table, owner, holder, unit: written.unit, reserved: reserved?.[i] });
  }
  return charges;
}

/** A call lists what it reserves as a limit of its own, after the limit under which it is reserved. */
function addCharge(charges: Charge[], charge: Charge): void {
  const { limit, entries } = charge;
  const under = isReservation(limit)
    ? charges.findLast((other) => other.table === charge.table && reservedKeyOf(other.limit.key) === limit.key)
    : undefined;
  if (under === undefined) charges.push(charge);
  else under.reserved = { limit, entries };
}

/** A saved hold. It is a stored format, which every later release must read. The user's own key is left out. */
type Stored = [
  use: [hour: number, cost: Amounts, ids?: HoldRecord['ids']],
  ...charges: [
    table: Table,
    owner: string,
    holder: string | null,
    unit: string,
    limit: StoredLimit,
    entries: number[],
  ][],
];

export function serialize({ charges, hour, cost, ids }: HoldRecord): string {
  const stored = charges.flatMap((charge) => {
    const { table, owner, holder = null, unit, reserved } = charge;
    const counted = reserved ? [charge, reserved] : [charge];
    return counted.map(({ limit, entries }): Stored[1] => [
      table,
      table === 'user' ? '' : owner,
      holder,
      unit,
      storeLimit(limit),
      entries,
    ]);
  });
  return JSON.stringify([ids ? [hour, cost, ids] : [hour, cost], ...stored] satisfies Stored);
}

export function parse(user: string, data: string): HoldRecord {
  const [[hour, cost, ids], ...stored] = JSON.parse(data) as Stored;
  const charges: Charge[] = [];
  for (const [table, name, holder, unit, limit, entries] of stored) {
    const owner = table === 'user' ? user : name;
    addCharge(charges, {
      limit: loadLimit(limit),
      entries,
      table,
      owner,
      holder: holder ?? undefined,
      unit,
      reserved: undefined,
    });
  }
  return { user, charges, isErased: false, cost, hour, ids };
}

/** Who made a saved hold, as far as that was stored. */
export function callerOf({ user: key, ids }: HoldRecord): Caller {
  const account = userOfKey(key);
  if (account === undefined) return { address: JSON.parse(key)[1] };
  const operator = ids?.operator === undefined ? undefined : { operator: ids.operator };
  if (ids?.agent !== undefined) return { ...account, agent: ids.agent, ...operator };
  const user = clientOfMachine(account);
  return user === account.user ? { ...account, person: true } : { ...account, user, machine: true, ...operator };
}

/** Moves to a new record what the hold has been charged, except slots, overhead and the units in `kept`. */
export function splitOff(hold: HoldRecord, kept: readonly string[]): HoldRecord {
  const cost: Record<string, number> = { requests: 0 };
  for (const [unit, amount] of Object.entries(amountsOf(hold.cost))) {
    if (!kept.includes(unit)) [cost[unit], hold.cost[unit]] = [amount, 0];
  }
  const charges = hold.charges
    .filter(({ limit, unit }) => limit.kind !== 'concurrent' && unit !== OVERHEAD_UNIT && !kept.includes(unit))
    .map((charge) => ({ ...charge, entries: charge.entries.splice(0), reserved: undefined }));
  return { ...hold, cost, charges };
}

/** `hold`, with the cost of `earlier`, and with its charge under each limit that both have. */
export function takingOver(hold: HoldRecord, earlier: HoldRecord): HoldRecord {
  const isAlike = (a: Charge, b: Charge): boolean =>
    a.table === b.table && a.owner === b.owner && a.holder === b.holder && a.limit.key === b.limit.key;
  return { ...earlier, charges: hold.charges.map((own) => earlier.charges.find((old) => isAlike(old, own)) ?? own) };
}
