import type { Amounts } from '../../policy/cost.ts';
import { amountOf, amountsOf, type Cost } from '../../policy/cost.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { UseStore } from '../../settings/reports/store.ts';
import { nobodyIn, Tally, type TallyKey } from '../../settings/reports/tally.ts';

/** It is a stored format, which every later release must read. */
export type StoredUse = [hour: number, agent: string | null, operator: string | null, cost: Record<string, number>];

/** What a hold has added to reports. A true cost replaces it, in the hour in which the call began. */
export class HeldUse {
  readonly #tally: TallyKey;
  readonly #cost: Record<string, number>;

  constructor(tally: TallyKey, cost: Cost) {
    this.#tally = tally;
    this.#cost = typeof cost === 'number' ? { requests: cost } : { ...cost };
  }

  static load(account: string, [hour, agent, operator, cost]: StoredUse): HeldUse {
    const key = { account, hour, agent: agent ?? undefined, operator: operator ?? undefined };
    return new HeldUse(userOfKey(account) ? key : nobodyIn(hour), cost);
  }

  store(): StoredUse {
    const { hour, agent, operator } = this.#tally;
    return [hour, agent ?? null, operator ?? null, this.#cost];
  }

  /** A call that never reached the application used nothing. */
  correct(totals: Amounts | 'unserved', use: UseStore): void {
    const cost = this.#cost;
    const known = this.#tally;
    const tally = known instanceof Tally && known.isOpen ? known : use.tallyOf(known);
    for (const unit of Object.keys(totals === 'unserved' ? amountsOf(cost) : totals)) {
      const total = totals === 'unserved' ? 0 : (totals[unit] as number);
      tally.add(unit, total - (amountOf(cost, unit) ?? 0));
      cost[unit] = total;
    }
  }

  /** Moves all but `units` to a new `HeldUse`. See `Ledger.splitOff`. */
  splitOff(units: readonly string[]): HeldUse {
    const moved: Record<string, number> = { requests: 0 };
    for (const [unit, amount] of Object.entries(amountsOf(this.#cost))) {
      if (units.includes(unit)) continue;
      moved[unit] = amount;
      this.#cost[unit] = 0;
    }
    return new HeldUse(this.#tally, moved);
  }
}
