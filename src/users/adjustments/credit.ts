// Top-ups are in the settings, and what has been spent of them is in the counters. This puts the two together.

import type { AppliedLimit } from '../../model/applied-limit.ts';
import {
  type Budget,
  type Credit,
  type CreditTerms,
  creditLeft,
  creditUnder,
  ledgerOf,
  payFromCredit,
  setTerms,
} from '../../model/credit.ts';
import { ceilingOf, type Limit, MAX_UNITS, RESETS } from '../../model/limit.ts';
import { LimitSet } from '../../model/limit-set.ts';
import { ABSENT, type OwnerState } from '../../model/owner-state.ts';
import { copyOfUse } from '../../model/snapshot.ts';
import type { Amounts } from '../../policy/cost.ts';
import type { Subject } from '../../policy/target.ts';
import { endOf, type StoredTopUp } from '../../settings/adjustments/store.ts';
import type { LimitOwner } from './limits.ts';

interface Sums {
  /** By unit, and then by end. */
  readonly amounts: Map<string, Map<number, number>>;
  readonly usedBefore: Record<string, number>;
  readonly spentBefore: Record<string, number>;
}

/** A target's top-ups, summed up once for all of its calls. */
export class TopUps {
  static #made = 0;
  /** Tells it from every other in this process. */
  readonly id = TopUps.#made++;
  readonly unsorted: readonly StoredTopUp[];
  #sorted: readonly StoredTopUp[] | undefined;
  #sums: Sums | undefined;

  constructor(unsorted: readonly StoredTopUp[]) {
    this.unsorted = unsorted;
  }

  /** Oldest first, which is the order in which those that end together are spent. */
  get all(): readonly StoredTopUp[] {
    this.#sorted ??= this.unsorted.toSorted(
      (a, b) => (a.serial ?? 0) - (b.serial ?? 0) || a.at - b.at || (a.id < b.id ? -1 : 1),
    );
    return this.#sorted;
  }

  /**
   * The spelling under which a tenant with top-ups is counted. Otherwise `acme` and `Acme` would each have a pool, and each
   * spend the same credit. Top-ups from version 0.2 set no spelling, so that the tenant's stored use stays where it is.
   */
  get tenant(): string | undefined {
    return (this.all.find(({ serial }) => serial !== undefined)?.target as Subject | undefined)?.tenant;
  }

  without(gone: StoredTopUp): TopUps | undefined {
    const rest = this.unsorted.filter((topUp) => topUp !== gone);
    return rest.length > 0 ? new TopUps(rest) : undefined;
  }

  /** `applied` has the present period of each of `limits`. */
  termsFor(limits: readonly Limit[], applied: readonly AppliedLimit[], now: number): CreditTerms[] {
    this.#sums ??= sumsOf(this.all);
    const { amounts, usedBefore, spentBefore } = this.#sums;
    return [...amounts].map(([unit, byEnd]) => {
      const budgets = limits.flatMap((limit, i): Budget | [] => {
        if (limit.unit !== unit || !takesCredit(limit)) return [];
        const [{ key, size }, { endsAt }] = [limit, applied[i] as AppliedLimit];
        return { key, endsAt, size, usedBefore: usedBefore[nameOf(key, endsAt)] ?? 0 };
      });
      const lots = [...byEnd].flatMap(([until, amount]) =>
        now < until ? { until, amount, spent: spentBefore[nameOf(unit, until)] ?? 0 } : [],
      );
      return { unit, budgets, lots };
    });
  }

  /** What is left of each top-up that has anything left. */
  leftOfEach(credit: Credit | undefined, now: number): Map<StoredTopUp, Amounts> {
    // A lot that the ledger lacks has what the terms say.
    const copy = { credit: structuredClone(credit), usedUntil: () => 0, keepUntil() {} };
    setTerms(copy, this.termsFor([], [], now), now);
    const left = new Map<StoredTopUp, Amounts>();
    for (const topUp of this.all.filter((one) => now < endOf(one))) {
      const amounts = Object.entries(worthOf(topUp)).map(([unit, amount]) => {
        const lot = ledgerOf(copy.credit, unit)?.lots.find(({ until }) => until === endOf(topUp)) ?? { spent: 0 };
        const spent = Math.min(amount, lot.spent);
        lot.spent -= spent;
        return [unit, amount - spent] as const;
      });
      if (amounts.some(([, amount]) => amount > 0)) left.set(topUp, Object.fromEntries(amounts));
    }
    return left;
  }
}

/** An owner's limits with its credit, as its next call finds them. */
export interface Credited {
  readonly limits: readonly Limit[];
  /** For each limit that credit raises: how much is left in its unit. */
  readonly left: readonly (number | undefined)[];
  /** The owner's state, or a copy that has been given `newTerms`. */
  readonly state: OwnerState;
  /** Set if the ledger has other terms. A call must store these first. */
  readonly newTerms: readonly CreditTerms[] | undefined;
}

/** `periods` has the present period of each of the owner's limits, in order. */
export function withCredit(
  { limits, reserve = 0 }: LimitOwner,
  topUps: TopUps | undefined,
  stored: OwnerState,
  periods: readonly AppliedLimit[],
  now: number,
): Credited {
  if (topUps === undefined) return { limits, left: [], state: stored, newTerms: undefined };
  const terms = topUps.termsFor(limits, periods, now);
  const newTerms = JSON.stringify(terms) === stored.credit?.terms ? undefined : terms;
  const state = newTerms ? copyOfUse(stored) : stored;
  if (newTerms) {
    setTerms(state, newTerms, now);
    payFromCredit(state, now);
  }
  const ledgers = limits.map((limit) => (takesCredit(limit) ? ledgerOf(state.credit, limit.unit) : undefined));
  const raised = limits.map((limit, i) => {
    const size = Math.min(MAX_UNITS, limit.size + (ledgers[i] ? creditUnder(ledgers[i], limit.key, now) : 0));
    return size === limit.size ? limit : { ...limit, size, ceiling: ceilingOf(size, reserve) };
  });
  return { limits: raised, left: ledgers.map((ledger) => ledger && creditLeft(ledger, now)), state, newTerms };
}

/** Only a budget whose owner has had a top-up in its unit has these. */
export interface CreditFigures {
  /** The credit that is left in its unit. */
  readonly credit?: number;
  /** How much of `limit` comes from credit, if any does: what is left, and what has been spent in this period. */
  readonly toppedUp?: number;
}

/** For the one at `index` among the limits that were given to `withCredit`. */
export function creditFigures(given: readonly Limit[], { limits, left }: Credited, index: number): CreditFigures {
  const [credit, toppedUp] = [left[index], (limits[index] as Limit).size - (given[index] as Limit).size];
  return { ...(credit !== undefined && { credit }), ...(toppedUp > 0 && { toppedUp }) };
}

/** The present period of each of a user's limits. */
export function periodsOfUser(
  limits: readonly Limit[],
  state: OwnerState,
  renewsOn: number | undefined,
  now: number,
): readonly AppliedLimit[] {
  return new LimitSet(limits, ({ size }) => size).forUser(state, renewsOn, now);
}

export function periodsOfPool(limits: readonly Limit[], now: number): readonly AppliedLimit[] {
  return new LimitSet(limits, ({ size }) => size).at(now);
}

/** Rolling limits are guards, and a shadow limit holds nobody to anything. */
export function takesCredit({ period, shadow }: Limit): boolean {
  return period.kind === 'calendar' && !shadow;
}

/** What a new top-up records of its target's state. `newUnits` are those in which the target has had no credit. */
export function startOfTopUp(
  state: OwnerState,
  newUnits: readonly string[],
  now: number,
): Pick<StoredTopUp, 'usedBefore' | 'spentBefore'> {
  const used = newUnits.flatMap((unit) =>
    RESETS.map((resets) => {
      const key = `${unit}/${resets}`;
      const pool = state.findPool(key);
      const endsAt = pool === ABSENT ? 0 : state.lastExpiry(pool);
      return [nameOf(key, endsAt), now < endsAt ? state.usedUntil(key, endsAt) : 0] as const;
    }),
  );
  const spent = (state.credit?.ledgers ?? []).flatMap(({ unit, accounts, lots }) => {
    // A new ledger pays for the use that it finds, so what this one has paid for present use is left out.
    const paid = Math.max(0, ...accounts.map((account) => (now < account.endsAt ? account.paid : 0)));
    return lots.map((lot) => [nameOf(unit, lot.until), lot.spent - paid] as const);
  });
  const [usedBefore, spentBefore] = [used, spent].map((all) =>
    Object.fromEntries(all.filter(([, units]) => units > 0)),
  );
  return { usedBefore, spentBefore };
}

/** Names a period of the budget with this key, or a lot in this unit. */
function nameOf(keyOrUnit: string, end: number): string {
  return `${keyOrUnit} ${end}`;
}

function sumsOf(topUps: readonly StoredTopUp[]): Sums {
  const sums: Sums = { amounts: new Map(), usedBefore: {}, spentBefore: {} };
  for (const topUp of topUps) {
    Object.assign(sums.usedBefore, topUp.usedBefore);
    Object.assign(sums.spentBefore, topUp.spentBefore);
    for (const [unit, amount] of Object.entries(worthOf(topUp))) {
      const byEnd = sums.amounts.get(unit) ?? new Map<number, number>();
      sums.amounts.set(unit, byEnd.set(endOf(topUp), amount + (byEnd.get(endOf(topUp)) ?? 0)));
    }
  }
  return sums;
}

/** What a top-up gives, less what its cancellation took back. */
function worthOf({ amounts, takenBack }: StoredTopUp): Amounts {
  return Object.fromEntries(Object.entries(amounts).map(([unit, amount]) => [unit, amount - (takenBack?.[unit] ?? 0)]));
}
