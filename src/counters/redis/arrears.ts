import type { Limit } from '../../quota/limit.ts';
import { expiryOf } from '../../quota/period.ts';
import type { Holder } from '../../quota/pool.ts';
import type { Links } from './links.ts';
import type { Request } from './protocol.ts';

/** Units of a calendar budget, more or fewer, that Redis does not have yet. */
export interface Debt {
  readonly key: string;
  readonly holder: Holder;
  readonly limit: Limit;
  readonly units: number;
  /** Any time in the period that they belong to. */
  readonly at: number;
}

/** What budgets were charged while Redis was away. Each debt is paid once, when it is back. */
export class Arrears {
  readonly #links: Links;
  readonly #owed = new Map<string, Debt>();

  constructor(links: Links) {
    this.#links = links;
  }

  /** For a request that got no answer. If it was sent, its debts are owed only if it turns out not to have run. */
  owe(debts: readonly Debt[], unanswered?: Request): void {
    if (unanswered?.ran) {
      void unanswered.ran.then((ran) => ran || this.owe(debts));
      return;
    }
    for (const debt of debts) {
      const id = JSON.stringify([debt.key, debt.holder, debt.limit.key, expiryOf(debt.limit.period, debt.at)]);
      this.#owed.set(id, { ...debt, units: debt.units + (this.#owed.get(id)?.units ?? 0) });
    }
  }

  /** For when a server is back. What belongs on another that is still away stays owed. */
  payAll(): void {
    const debts = [...this.#owed.values()];
    this.#owed.clear();
    for (const debt of debts) void this.pay(debt);
  }

  async pay(debt: Debt): Promise<void> {
    const { key, holder, limit, units, at } = debt;
    if (units === 0) return;
    const request: Request = { op: 'amend', key, holder, claims: [{ limit, units, at, allowance: 0 }] };
    if (!(await this.#links.ask(request))) this.owe([debt], request);
  }
}
