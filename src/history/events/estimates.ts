import type { Call, StoreVerdict } from '../../counters/counters.ts';
import type { UseTotals } from '../../model/use.ts';
import { type Budget, forEachBudget } from './budgets.ts';

/** A hold that is open this long may never be settled, so its estimate counts as use from then on. */
const MAX_AGE_MS = 10 * 60_000;

/** The estimates of this process's running holds. They are in the counters, but may yet be refunded. */
export class RunningEstimates {
  /** Oldest first. */
  readonly #holds = new Map<Call, StoreVerdict>();

  add(call: Call, verdict: StoreVerdict): void {
    this.#dropOld(verdict.at);
    this.#holds.set(call, verdict);
  }

  delete(call: Call): void {
    this.#holds.delete(call);
  }

  /** A budget's totals without the estimates. It visits every running hold, so ask only when an event is at stake. */
  subtractFrom(totals: UseTotals, { table, owner, holder, applied }: Budget, now: number): UseTotals {
    this.#dropOld(now);
    let { used, agents, held } = totals;
    for (const [call, verdict] of this.#holds) {
      if (table === 'user' && call.user !== owner) continue;
      forEachBudget(call, verdict, (other, _, units) => {
        if (other.table !== table || other.owner !== owner || units <= 0) return;
        if (other.applied.key !== applied.key || other.applied.endsAt !== applied.endsAt) return;
        used -= units;
        if (other.holder !== undefined) agents -= units;
        if (other.holder === holder) held -= units;
      });
    }
    return { used, agents, held };
  }

  #dropOld(now: number): void {
    for (const [call, { at }] of this.#holds) {
      if (now - at < MAX_AGE_MS) return;
      this.#holds.delete(call);
    }
  }
}
