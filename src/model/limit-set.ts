import { type AppliedLimit, appliedLimit, isCurrent } from './applied-limit.ts';
import { isReservedKey, type Limit } from './limit.ts';
import type { OwnerState } from './owner-state.ts';
import { followsLastPeriod, lastPeriodEnd, periodAround, renews } from './renewal.ts';

/** Users who renew on the same day share a list of limits, so there are a few for each day of the month. */
const MOST_LISTS = 200;

/** The limits that one owner sets for one kind of caller. It is made once, and serves every call of that kind. */
export class LimitSet {
  readonly limits: readonly Limit[];
  readonly hasSlots: boolean;
  private readonly allowanceOf: (limit: Limit) => number;
  /** The indexes of the limits whose period is the user's own. */
  private readonly renewing: readonly number[];
  private applied: readonly AppliedLimit[] = [];
  private startsAt = Infinity;
  private endsAt = -Infinity;
  /** For users whose month is not the calendar's, by their day and the ends of their last periods. */
  private appliedByRenewal: Map<string, readonly AppliedLimit[]> | undefined = undefined;

  constructor(limits: readonly Limit[], allowanceOf: (limit: Limit) => number) {
    this.limits = limits;
    this.hasSlots = limits.some(({ period }) => period.kind === 'concurrent');
    this.allowanceOf = allowanceOf;
    this.renewing = limits.flatMap((limit, i) => (renews(limit) ? [i] : []));
  }

  /** In the order of `limits`, with the calendar's own months. It is the same list until a period ends. */
  at(now: number): readonly AppliedLimit[] {
    if (now < this.startsAt || now >= this.endsAt) this.applyAt(now);
    return this.applied;
  }

  /** Like `at`, with the months of the user whose state this is. See renewal.ts. */
  forUser(state: OwnerState, renewsOn: number | undefined, now: number): readonly AppliedLimit[] {
    const applied = this.at(now);
    for (let i = 0; i < this.renewing.length; i++) {
      const limit = applied[this.renewing[i] as number] as AppliedLimit;
      if (renewsOn !== undefined || !followsLastPeriod(state, limit, now)) return this.renewed(state, renewsOn, now);
    }
    return applied;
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

  private renewed(state: OwnerState, renewsOn: number | undefined, now: number): readonly AppliedLimit[] {
    const lastEnds = this.limits.map((limit) => (renews(limit) ? lastPeriodEnd(state, limit.key, now) : 0));
    const name = `${renewsOn} ${lastEnds}`;
    const known = this.appliedByRenewal?.get(name);
    if (known?.every((limit) => isCurrent(limit, now))) return known;
    const applied = this.limits.map((limit, i) =>
      this.apply(limit, lastEnds[i] as number, renews(limit) ? renewsOn : undefined, now),
    );
    if (this.appliedByRenewal === undefined || this.appliedByRenewal.size >= MOST_LISTS)
      this.appliedByRenewal = new Map();
    this.appliedByRenewal.set(name, applied);
    return applied;
  }

  private apply(limit: Limit, lastEnd: number, renewsOn: number | undefined, now: number): AppliedLimit {
    const { period } = limit;
    const figures = { ...limit, isTally: limit.tallyOf !== undefined || isReservedKey(limit.key) };
    if (period.kind !== 'calendar') {
      const kind = period.kind === 'rolling' && period.aligned ? 'aligned' : period.kind;
      return appliedLimit(figures, this.allowanceOf(limit), kind, [period.perMs]);
    }
    const { startsAt, endsAt } = periodAround(period, lastEnd, renewsOn, now);
    const edges = [startsAt, endsAt, periodAround(period, endsAt, renewsOn, endsAt).endsAt];
    return appliedLimit(figures, this.allowanceOf(limit), 'calendar', renews(limit) ? [...edges, lastEnd] : edges);
  }
}
