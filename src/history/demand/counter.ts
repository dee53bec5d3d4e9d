import type { Call, Counters, OnCounted, StoreVerdict } from '../../counters/counters.ts';
import { type AppliedLimit, expiryOf } from '../../model/applied-limit.ts';
import { demandKeyOf, demandTally, isDemandTally, sizeNeeded } from '../../model/demand.ts';
import { isEnforced, NO_VIOLATIONS } from '../../model/explain.ts';
import { type Limit, WHOLE } from '../../model/limit.ts';
import { LimitSet } from '../../model/limit-set.ts';
import { DAY_MS } from '../../model/period.ts';
import { NO_ESTIMATE } from '../../model/transaction.ts';
import type { Change, Update } from '../../model/update.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Plan } from '../../policy/policy.ts';
import type { CompiledLimits } from '../../users/compiler.ts';
import type { Settings } from '../../users/settings.ts';

/** What a served call has been counted under. A hold corrects all of it when the true cost is known. */
export interface Counted {
  readonly call: Call;
  readonly verdict: StoreVerdict;
}

/** The demand tallies of one kind of caller. */
interface Tallies {
  /** Where each tally's limit is among the call's. */
  readonly indexes: readonly number[];
  /** The tallies by themselves, and the call's limits followed by the tallies. */
  readonly alone: LimitSet;
  readonly afterLimits: LimitSet;
}

/**
 * Counts each served call in its user's demand tallies (see model/demand.ts), and notes how large each limit had to be.
 * The tallies are in the counter store, so they have the calls of all processes. No call waits for them.
 */
export class DemandCounter {
  readonly #counters: Counters;
  readonly #settings: Settings;
  /** Updates that are on their way to the counter store, and may each bring a peak. */
  readonly #counting = new Set<Promise<unknown>>();
  /** A set of limits belongs to one plan of one policy. */
  readonly #tallies = new WeakMap<LimitSet, Tallies>();

  constructor(counters: Counters, settings: Settings) {
    this.#counters = counters;
    this.#settings = settings;
  }

  /** For a call that will be served. Gives nothing if it counts under no shadow limit. */
  count(compiled: CompiledLimits, call: Call, verdict: StoreVerdict, isAllShadow: boolean): Counted | undefined {
    const { share = WHOLE } = compiled;
    const plan = compiled.plan as Plan;
    const { indexes, alone, afterLimits } = this.#talliesOf(call.limits, plan, isAllShadow);
    // No size has room for an agent whose operator caps its share at 0%.
    if (indexes.length === 0 || verdict.unavailable || share === 0) return undefined;
    const units = indexes.map((index) => call.units[index] as number);
    const applied = alone.limits.map(({ key }, i) =>
      demandTally(verdict.applied[indexes[i] as number] as AppliedLimit, key, plan.reserve, share),
    );
    this.#add(call, applied, units, verdict.at);

    // With the whole policy in shadow mode, a call that would have been refused is charged to nothing else.
    if (verdict.violations.some(isEnforced)) {
      return {
        call: { ...call, limits: alone, units, shared: [], sharedUnits: [] },
        verdict: { ...verdict, applied, violations: NO_VIOLATIONS },
      };
    }
    return {
      call: { ...call, limits: afterLimits, units: call.units.concat(units) },
      verdict: { ...verdict, applied: verdict.applied.concat(applied) },
    };
  }

  /** Resolves once the peaks of all calls so far are in their users' records. */
  async counted(): Promise<void> {
    await Promise.all(this.#counting);
  }

  /** What to call once an update is counted, if it adds to demand, as a true cost above its estimate does. */
  observerOf(user: string, update: Update): OnCounted | undefined {
    return update.changes.some(addsDemand) ? this.#observer(user, update, []) : undefined;
  }

  /** `unestimated` are the tallies under which the call took nothing, but needed room for one unit. */
  #observer(user: string, { holder, changes }: Update, unestimated: readonly AppliedLimit[]): OnCounted {
    return (state, at) => {
      const account = userOfKey(user);
      if (account === undefined) return;
      const record = this.#settings.records.open(account);
      this.#settings.writer.add(record);
      const note = (tally: AppliedLimit, more: number): void =>
        record.notePeak(tally.key, Math.floor(at / DAY_MS), sizeNeeded(state, holder, tally, more, at));
      for (const change of changes) if (addsDemand(change) && change.expiresAt > at) note(change.limit, 0);
      for (const tally of unestimated) note(tally, 1);
    };
  }

  #add({ user, holder }: Call, tallies: readonly AppliedLimit[], units: readonly number[], chargedAt: number): void {
    const changes = tallies
      .map((limit, i) => ({ limit, expiresAt: expiryOf(limit, chargedAt), units: units[i] as number }))
      .filter(addsDemand);
    const unestimated = tallies.filter((_, i) => units[i] === NO_ESTIMATE);
    if (changes.length + unestimated.length === 0) return;
    const update = { holder, changes };
    const counting = this.#counters.update('user', user, update, this.#observer(user, update, unestimated));
    if (!(counting instanceof Promise)) return;
    this.#counting.add(counting);
    void counting.then(() => this.#counting.delete(counting));
  }

  #talliesOf(set: LimitSet, plan: Plan, isAllShadow: boolean): Tallies {
    const known = this.#tallies.get(set);
    if (known) return known;
    const byKey = new Map<string, number>();
    // A call's limits begin with its plan's.
    for (const [index, { key, shadow }] of plan.limits.entries())
      if (shadow || isAllShadow) byKey.set(demandKeyOf(key, plan.name), index);
    const limits = [...byKey].map(([key, index]): Limit => ({ ...(plan.limits[index] as Limit), key }));
    const tallies = {
      indexes: [...byKey.values()],
      alone: new LimitSet(limits, () => WHOLE),
      afterLimits: set.with(limits),
    };
    this.#tallies.set(set, tallies);
    return tallies;
  }
}

function addsDemand({ limit, units }: Change): boolean {
  return units > 0 && isDemandTally(limit);
}
