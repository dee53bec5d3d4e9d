import {
  type Call,
  type Counters,
  type SharedLimit,
  type StoreVerdict,
  type Table,
  wasCharged,
} from '../counters/counters.ts';
import type { DemandCounter } from '../history/demand/counter.ts';
import { HeldUse, type StoredUse } from '../history/reports/held-use.ts';
import { type AppliedLimit, expiryOf, loadLimit, type StoredLimit, storeLimit } from '../model/applied-limit.ts';
import { type HeldUnits, moveSlots, setTotal } from '../model/held-units.ts';
import { type Limit, OVERHEAD_UNIT, reservedKeyOf } from '../model/limit.ts';
import type { Holder, SavedHold } from '../model/owner-state.ts';
import { HOUR_MS } from '../model/period.ts';
import { isReservation } from '../model/reservations.ts';
import type { Change } from '../model/update.ts';
import type { Amounts } from '../policy/cost.ts';
import type { Settings } from '../users/settings.ts';
import type { TenantShares } from './tenant-shares.ts';

export interface LedgerContext {
  readonly counters: Counters;
  readonly settings: Settings;
  readonly tenantShares: TenantShares;
  readonly demand: DemandCounter;
}

/** What a hold has been charged under one limit, and where that is counted. */
interface Line extends HeldUnits {
  readonly table: Table;
  readonly owner: string;
  readonly holder: Holder;
  readonly unit: string;
}

/** A line of a saved hold. It is a stored format, which every later release must read. The user's own key is left out. */
type StoredLine = [
  table: Table,
  owner: string,
  holder: string | null,
  unit: string,
  limit: StoredLimit,
  entries: number[],
];

/** A hold's true cost by unit, or `unserved` for a call that never reached the application. */
export type Totals = Amounts | 'unserved';

/** Nothing if the store has the result already. */
export type Written = Promise<unknown> | undefined;

/** What one hold has been charged under each of its caller's limits. It turns a true cost into updates of the store. */
export class Ledger {
  readonly user: string;
  private readonly holder: Holder;
  lines: readonly Line[];
  private readonly use: HeldUse;
  isUserErased = false;

  constructor(user: string, lines: readonly Line[], use: HeldUse) {
    this.use = use;
    this.user = user;
    this.holder = lines[0]?.holder;
    this.lines = lines;
  }

  /** A limit in a unit that the estimate lacked gets a line of 0, so that a true cost in that unit is recorded too. */
  static of(call: Call, { at, violations, leases, applied }: StoreVerdict, use: HeldUse): Ledger {
    const lines: Line[] = [];
    for (let i = 0; i < applied.length; i++) {
      const limit = call.limits.limits[i] as Limit;
      if (!wasCharged(limit, violations)) continue;
      lines.push(
        lineOf('user', call.user, call.holder, limit, applied[i] as AppliedLimit, call.units[i] as number, at),
      );
    }
    for (let i = 0; i < call.shared.length; i++) {
      const { table, owner, holder, limit, limits } = call.shared[i] as SharedLimit;
      if (!wasCharged(limit, violations)) continue;
      const time = leases?.[i]?.at ?? at;
      lines.push(
        lineOf(table, owner, holder, limit, limits.at(time)[0] as AppliedLimit, call.sharedUnits[i] as number, time),
      );
    }
    return new Ledger(call.user, lines, use);
  }

  static parse(user: string, data: string): Ledger {
    const [use, ...stored] = JSON.parse(data) as [StoredUse, ...StoredLine[]];
    const lines = stored.map(([table, owner, holder, unit, limit, entries]): Line => {
      return {
        limit: loadLimit(limit),
        entries,
        table,
        owner: table === 'user' ? user : owner,
        holder: holder ?? undefined,
        unit,
      };
    });
    return new Ledger(user, lines, HeldUse.load(user, use));
  }

  /** For a user who has been erased: nothing more is stored under their key. Limits that span users are still corrected. */
  dropUser(): void {
    this.isUserErased = true;
    this.lines = this.lines.filter(({ table }) => table !== 'user');
  }

  get units(): string[] {
    return this.lines.map(({ unit }) => unit);
  }

  /** Whether one of the user's own limits bounds the retries of a call that is never served. */
  get hasShortRate(): boolean {
    return this.lines.some(
      (line) => line.table === 'user' && !line.limit.isTally && !line.limit.shadow && isShortRate(line),
    );
  }

  /** The end of the last budget that a true cost would still correct. */
  get lastBudgetEnd(): number {
    return Math.max(0, ...this.lines.map(({ limit }) => (limit.kind === 'calendar' ? limit.endsAt : 0)));
  }

  /** Makes `totals` the hold's cost in those units. With `freeSlots`, its slots go back in the same update. */
  correct(totals: Totals | undefined, freeSlots: boolean, context: LedgerContext): Written {
    const now = context.counters.now();
    this.correctUse(totals, context);
    const changes = this.userChanges(totals, freeSlots, now);
    const update = { holder: this.holder, changes };
    const user =
      changes.length > 0 &&
      context.counters.update('user', this.user, update, context.demand.observerOf(this.user, update));
    const shared = totals && this.correctShared(totals, now, context);
    if (!(user instanceof Promise)) return shared;
    return shared ? Promise.all([user, shared]) : user;
  }

  /** Like `correct`, for a saved hold. Only the first process to close it counts, and only that one gets true. */
  async close(id: string, totals: Amounts | undefined, context: LedgerContext): Promise<boolean> {
    const now = context.counters.now();
    const update = { holder: this.holder, changes: this.userChanges(totals, true, now), closes: id };
    let shared: Written;
    const counted = await context.counters.update('user', this.user, update, (state, at) => {
      context.demand.observerOf(this.user, update)?.(state, at);
      this.correctUse(totals, context);
      shared = totals && this.correctShared(totals, context.counters.now(), context);
    });
    await shared;
    return counted;
  }

  /** Keeps the hold's slots for their full life from now. */
  renewSlots({ counters }: LedgerContext): void {
    const now = counters.now();
    const changes = this.moveSlots((limit) => expiryOf(limit, now));
    if (!this.isUserErased) void counters.update('user', this.user, { holder: this.holder, changes });
  }

  /** Stores this ledger with the user's counters, and lets its slots lapse at `slotsLapseAt`. */
  async save(
    { id, keepUntil }: Omit<SavedHold, 'data'>,
    slotsLapseAt: number,
    { counters }: LedgerContext,
  ): Promise<void> {
    if (this.isUserErased) return;
    const changes = this.moveSlots(() => slotsLapseAt);
    const saves = { id, keepUntil, data: this.serialize() };
    await counters.update('user', this.user, { holder: this.holder, changes, saves });
  }

  serialize(): string {
    const stored = this.lines.map(({ table, owner, holder, unit, limit, entries }): StoredLine => {
      return [table, table === 'user' ? '' : owner, holder ?? null, unit, storeLimit(limit), entries];
    });
    return JSON.stringify([this.use.store(), ...stored]);
  }

  /** Moves to a new ledger what it has been charged, except slots, overhead and `units`. Those lines start again at 0. */
  splitOff(units: readonly string[]): Ledger {
    const isMoved = ({ limit, unit }: Line): boolean =>
      limit.kind !== 'concurrent' && unit !== OVERHEAD_UNIT && !units.includes(unit);
    const moved = this.lines.filter(isMoved).map((line) => ({ ...line, entries: line.entries.splice(0) }));
    return new Ledger(this.user, moved, this.use.splitOff(units));
  }

  /** This ledger, with the entries of `earlier` under each limit that both have. */
  replacing(earlier: Ledger): Ledger {
    const earlierLine = ({ table, owner, holder, limit }: Line): Line | undefined =>
      earlier.lines.find(
        (line) =>
          line.table === table && line.owner === owner && line.holder === holder && line.limit.key === limit.key,
      );
    return new Ledger(
      this.user,
      this.lines.map((line) => earlierLine(line) ?? line),
      earlier.use,
    );
  }

  private correctUse(totals: Totals | undefined, { settings }: LedgerContext): void {
    if (totals !== undefined && !this.isUserErased) this.use.correct(totals, settings.use);
  }

  private userChanges(totals: Totals | undefined, freeSlots: boolean, now: number): Change[] {
    const changes: Change[] = [];
    for (const line of this.lines) {
      if (line.table !== 'user') break;
      let total: number | undefined;
      if (line.limit.kind !== 'concurrent') total = totalOf(line, totals);
      else if (freeSlots) total = 0;
      else if (isReservation(line.limit)) total = stillReserved(line, changes);
      if (total !== undefined) setTotal(line, total, now, changes);
    }
    return changes;
  }

  private correctShared(totals: Totals, now: number, { counters, tenantShares }: LedgerContext): Written {
    let pending: Promise<unknown>[] | undefined;
    for (const line of this.lines) {
      const { table, owner, holder } = line;
      const total = table === 'user' ? undefined : totalOf(line, totals);
      if (total === undefined) continue;
      const changes: Change[] = [];
      setTotal(line, total, now, changes);
      if (table === 'part') for (const change of changes) tenantShares.add(owner, holder, change, now);
      const written = changes.length > 0 && counters.update(table, owner, { holder, changes });
      if (written instanceof Promise) pending = [...(pending ?? []), written];
    }
    return pending && Promise.all(pending);
  }

  private moveSlots(expiryFor: (limit: AppliedLimit) => number): Change[] {
    const changes: Change[] = [];
    for (const line of this.lines)
      if (line.limit.kind === 'concurrent') moveSlots(line, expiryFor(line.limit), changes);
    return changes;
  }
}

function lineOf(
  table: Table,
  owner: string,
  holder: Holder,
  { unit }: Limit,
  limit: AppliedLimit,
  units: number,
  at: number,
): Line {
  return { limit, entries: [expiryOf(limit, at), Math.max(0, units)], table, owner, holder, unit };
}

/** What `changes` add to a running call's cost comes out of its reservation, and what they take off goes back into it. */
function stillReserved({ limit, entries }: Line, changes: readonly Change[]): number {
  let units = entries[1] as number;
  if (units === 0) return 0;
  for (const change of changes) if (reservedKeyOf(change.limit.key) === limit.key) units -= change.units;
  return Math.max(0, units);
}

function isShortRate({ unit, limit }: Line): boolean {
  return unit === 'requests' && limit.kind !== 'calendar' && limit.kind !== 'concurrent' && limit.perMs <= HOUR_MS;
}

/** A short rate keeps one request, and the flood limit at least one, so that retries stay bounded. The rest keep nothing. */
function unservedTotalOf(line: Line): number {
  if (line.unit === OVERHEAD_UNIT) return Math.max(1, line.entries[1] ?? 0);
  return isShortRate(line) ? 1 : 0;
}

function totalOf(line: Line, totals: Totals | undefined): number | undefined {
  if (totals === 'unserved') return unservedTotalOf(line);
  const { unit } = line;
  return totals !== undefined && Object.hasOwn(totals, unit) ? totals[unit] : undefined;
}
