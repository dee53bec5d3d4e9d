import { OVERHEAD_UNIT } from '../../model/limit.ts';
import { type Amounts, amountOf, amountsOf, type Cost } from '../../policy/cost.ts';
import type { UseStore } from '../../settings/reports/store.ts';
import { NOBODY, nobodyIn, Subtotal, type SubtotalKey } from '../../settings/reports/subtotal.ts';

/** It is a stored format, which every later release must read. Use that is `NOBODY`'s has no ids. */
export type StoredUse = [hour: number, cost: Amounts, ids?: Pick<SubtotalKey, 'agent' | 'operator'>];

/** What a hold has added to reports. A true cost replaces it, in the hour in which the call began. */
export class HeldUse {
  readonly #subtotal: SubtotalKey;
  readonly #cost: Record<string, number>;

  constructor(subtotal: SubtotalKey, cost: Cost) {
    this.#subtotal = subtotal;
    this.#cost = typeof cost === 'number' ? { requests: cost } : { ...cost };
  }

  static load(account: string, [hour, cost, ids]: StoredUse): HeldUse {
    return new HeldUse(ids ? { account, agent: ids.agent, operator: ids.operator, hour } : nobodyIn(hour), cost);
  }

  store(): StoredUse {
    const { account, hour, agent, operator } = this.#subtotal;
    return account === NOBODY ? [hour, this.#cost] : [hour, this.#cost, { agent, operator }];
  }

  /** A call that never reached the application used nothing. */
  correct(totals: Amounts | 'unserved', use: UseStore): void {
    const cost = this.#cost;
    const subtotal = this.#openIn(use);
    for (const unit of Object.keys(totals === 'unserved' ? amountsOf(cost) : totals)) {
      if (unit === OVERHEAD_UNIT) continue;
      const total = totals === 'unserved' ? 0 : (totals[unit] as number);
      subtotal.add(unit, total - (amountOf(cost, unit) ?? 0));
      cost[unit] = total;
    }
  }

  /** Takes the call out of the count of allowed calls, and leaves its cost as it is. */
  uncount(use: UseStore): void {
    const subtotal = this.#openIn(use);
    subtotal.allowed--;
    subtotal.add('requests', 1);
  }

  /** Moves all but `units` to a new `HeldUse`. See `Ledger.splitOff`. */
  splitOff(units: readonly string[]): HeldUse {
    const moved: Record<string, number> = { requests: 0 };
    for (const [unit, amount] of Object.entries(amountsOf(this.#cost))) {
      if (units.includes(unit)) continue;
      moved[unit] = amount;
      this.#cost[unit] = 0;
    }
    return new HeldUse(this.#subtotal, moved);
  }

  #openIn(use: UseStore): Subtotal {
    const known = this.#subtotal;
    return known instanceof Subtotal && known.isOpen ? known : use.subtotalOf(known);
  }
}
