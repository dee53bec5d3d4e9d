import { expiryOf } from '../../model/period.ts';
import type { Claim } from '../../model/rules.ts';
import type { Links } from './links.ts';
import type { Request, Written } from './protocol.ts';

type Amount = Pick<Claim, 'limit' | 'units'>;

/** Whose pools, and if a request to them was sent but never answered, what came of it. */
type Debtor = Pick<Request, 'key' | 'holder' | 'written'>;

/** Units of a calendar budget or of slots, more or fewer, that Redis does not have yet. */
interface Debt extends Amount, Pick<Request, 'key' | 'holder'> {
  /** The time of the call that they belong to. */
  readonly at: number;
}

/** What Redis has missed while it was away. Each debt is paid once, when it is back. */
export class Arrears {
  readonly #links: Links;
  readonly #owed = new Map<string, Debt>();
  #inDoubt = 0;

  constructor(links: Links) {
    this.#links = links;
  }

  /** Whether nothing waits for Redis to come back. */
  get isClear(): boolean {
    return this.#owed.size === 0 && this.#inDoubt === 0;
  }

  /** Redis is to have these units, unless an unanswered request turns out to have written them. */
  owe({ key, holder, written }: Debtor, amounts: readonly Amount[], at: number): void {
    if (amounts.length === 0) return;
    if (written) this.#once(written, (found) => found || this.owe({ key, holder }, amounts, at));
    else for (const { limit, units } of amounts) this.#add({ key, holder, limit, units, at });
  }

  /** Redis is not to have what an unanswered request turns out to have written. With no `units`, Redis says how many. */
  undo({ key, holder, written }: Debtor, amounts: readonly (Pick<Amount, 'limit'> & Partial<Amount>)[]): void {
    if (written === undefined || amounts.length === 0) return;
    this.#once(written, (found) => {
      if (found === undefined) return;
      const refunds = amounts.map(({ limit, units = found.units }) => ({ limit, units: -units }));
      this.owe({ key, holder }, refunds, found.at);
    });
  }

  /** For when a server is back. What belongs on another that is still away stays owed. */
  payAll(): void {
    for (const [id, debt] of this.#owed) {
      if (!this.#links.reaches(debt.key)) continue;
      this.#owed.delete(id);
      void this.#pay(debt);
    }
  }

  #once(written: Promise<Written | undefined>, act: (found: Written | undefined) => unknown): void {
    this.#inDoubt++;
    void written.then((found) => {
      this.#inDoubt--;
      act(found);
    });
  }

  #add(debt: Debt): void {
    const id = JSON.stringify([debt.key, debt.holder, debt.limit.key, expiryOf(debt.limit.period, debt.at)]);
    const sum = { ...debt, units: debt.units + (this.#owed.get(id)?.units ?? 0) };
    this.#owed.delete(id);
    if (sum.units === 0) return;
    // The server may have come back since the call was decided, and then no recovery is left to wait for.
    if (this.#links.reaches(debt.key)) void this.#pay(sum);
    else this.#owed.set(id, sum);
  }

  async #pay(debt: Debt): Promise<void> {
    const { key, holder, limit, units, at } = debt;
    const request: Request = { op: 'amend', key, holder, claims: [{ limit, units, at, allowance: 0 }] };
    if (!(await this.#links.ask(request))) this.owe(request, [debt], at);
  }
}
