import { type AppliedLimit, appliedLimit, isCurrent } from './applied-limit.ts';
import { isReservedKey, type Limit } from './limit.ts';
import type { OwnerState } from './owner-state.ts';
import { dayOfMonth } from './period.ts';
import { dayHiddenBy, followsLastPeriod, lastPeriodEnd, periodAround, renews, storedHiddenDay } from './renewal.ts';

type Applied = readonly AppliedLimit[];

/** Users whose periods are the same share a list. Callers with no `renewsOn` need about two for each day of the month. */
const MAX_LISTS = 100;

/** The limits that one owner sets for one kind of caller. It is made once, and serves every call of that kind. */
export class LimitSet {
  readonly limits: readonly Limit[];
  readonly hasSlots: boolean;
  private readonly allowanceOf: (limit: Limit) => number;
  /** The indexes of the limits whose period is the user's own. */
  private readonly renewing: readonly number[];
  private applied: Applied = [];
  private startsAt = Infinity;
  private endsAt = -Infinity;
  /** For users whose month is not the calendar's, by `renewsOn`, newest first. */
  private appliedByDay: Map<number | undefined, readonly Applied[]> | undefined = undefined;

  constructor(limits: readonly Limit[], allowanceOf: (limit: Limit) => number) {
    this.limits = limits;
    this.hasSlots = limits.some(({ period }) => period.kind === 'concurrent');
    this.allowanceOf = allowanceOf;
    this.renewing = limits.flatMap((limit, i) => (renews(limit) ? [i] : []));
  }

  /** In the order of `limits`, with the calendar's own months. It is the same list until a period ends. */
  at(now: number): Applied {
    if (now < this.startsAt || now >= this.endsAt) this.applyAt(now);
    return this.applied;
  }

  /** Like `at`, with the months of the user whose state this is. See renewal.ts. */
  forUser(state: OwnerState, renewsOn: number | undefined, now: number): Applied {
    const applied = this.at(now);
    if (this.renewing.length === 0) return applied;
    if (renewsOn === undefined && this.suits(applied, state, renewsOn, now)) return applied;
    return this.renewed(state, renewsOn ?? this.hiddenDayIn(state, now), now);
  }

  /** This set, with further counters after its limits. */
  with(counters: readonly Limit[]): LimitSet {
    return new LimitSet([...this.limits, ...counters], this.allowanceOf);
  }

  private applyAt(now: number): void {
    this.applied = this.limits.map((limit) => this.apply(limit, 0, undefined, now));
    this.startsAt = Math.max(...this.applied.map(({ startsAt }) => startsAt));
    this.endsAt = Math.min(...this.applied.map(({ endsAt }) => endsAt));
  }

  private renewed(state: OwnerState, renewsOn: number | undefined, now: number): Applied {
    this.appliedByDay ??= new Map();
    const known = this.appliedByDay.get(renewsOn) ?? [];
    for (const applied of known)
      if (this.suits(applied, state, renewsOn, now) && areCurrent(applied, now)) return applied;
    const applied = this.limits.map((limit) =>
      renews(limit)
        ? this.apply(limit, lastPeriodEnd(state, limit.key, now), renewsOn, now)
        : this.apply(limit, 0, undefined, now),
    );
    this.appliedByDay.set(renewsOn, [applied, ...known.slice(0, MAX_LISTS - 1)]);
    return applied;
  }

  private hiddenDayIn(state: OwnerState, now: number): number | undefined {
    let day: number | undefined;
    for (const index of this.renewing) day ??= storedHiddenDay(state, (this.limits[index] as Limit).key, now);
    return day;
  }

  private suits(applied: Applied, state: OwnerState, renewsOn: number | undefined, now: number): boolean {
    const { renewing } = this;
    for (let i = 0; i < renewing.length; i++) {
      const limit = applied[renewing[i] as number] as AppliedLimit;
      if (!followsLastPeriod(state, limit, now)) return false;
      // A day that was taken from another user's 31 January is not for a user whose period merely ends on 28 February too.
      const isInferred = renewsOn === undefined && limit.hiddenDay !== undefined;
      if (isInferred && limit.follows !== lastPeriodEnd(state, limit.key, now)) return false;
    }
    return true;
  }

  private apply(limit: Limit, lastEnd: number, renewsOn: number | undefined, now: number): AppliedLimit {
    const { period } = limit;
    const figures = { ...limit, isTally: limit.tallyOf !== undefined || isReservedKey(limit.key) };
    if (period.kind !== 'calendar') {
      const kind = period.kind === 'rolling' && period.aligned ? 'aligned' : period.kind;
      return appliedLimit(figures, this.allowanceOf(limit), kind, [period.perMs]);
    }
    const { startsAt, endsAt } = periodAround(period, lastEnd, renewsOn, now);
    const day = renewsOn ?? (lastEnd === 0 ? undefined : dayOfMonth(period, lastEnd));
    const hiddenDay = day === undefined ? undefined : dayHiddenBy(period, endsAt, day);
    const times = [startsAt, endsAt, periodAround(period, endsAt, renewsOn ?? hiddenDay, endsAt).endsAt];
    if (renews(limit)) times.push(lastEnd);
    if (hiddenDay !== undefined) times.push(hiddenDay);
    return appliedLimit(figures, this.allowanceOf(limit), 'calendar', times);
  }
}

function areCurrent(applied: Applied, now: number): boolean {
  return applied.every((limit) => isCurrent(limit, now));
}
