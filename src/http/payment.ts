import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import type { Held } from '../quota/decision.ts';
import type { Quotas } from '../quotas.ts';
import { type Amounts, amountsOf, higherCost, unpaidCost } from './costs.ts';

/** What a payment needs of the till that took it. */
export interface Payee {
  readonly quotas: Pick<Quotas, 'charge' | 'policy'>;
  /** Hears that a payment which was no hold should have been one. */
  expectCorrections(): void;
}

export interface Taken {
  /** All that the request has been charged. */
  readonly cost: Cost;
  /** Absent for a plain charge. */
  readonly held: Held | undefined;
  /** How many requests of `cost` were paid before the hold, and cannot be given back. */
  readonly sunk: number;
}

/** What one request has paid, from its admission until its true cost is known. */
export class Payment {
  readonly caller: Caller;
  readonly cost: Cost;
  readonly #payee: Payee;
  readonly #sunk: number;
  /** Until it is settled or released. */
  #held: Held | undefined;
  #counted: Cost;
  #reported: Amounts | undefined;
  #over = false;

  constructor(payee: Payee, caller: Caller, { cost, held, sunk }: Taken) {
    this.caller = caller;
    this.cost = cost;
    this.#payee = payee;
    this.#sunk = sunk;
    this.#held = held;
    this.#counted = cost;
  }

  /** The units in which a true cost may be reported. */
  get units(): ReadonlySet<string> {
    return this.#payee.quotas.policy.units;
  }

  /** Takes the true cost in some of `units`. It is counted when the response is over, so a stream keeps its slot. */
  report(amounts: Amounts): void {
    if (this.cost === 0) return;
    this.#reported = { ...this.#reported, ...amounts };
    if (this.#held && !this.#over) return;
    this.#settle(this.#reported);
  }

  /** The response is over. A hold with no slot to free stays open, for a report that comes later still. */
  end(hasSlot: boolean): void {
    this.#over = true;
    if (this.#held && (hasSlot || this.#reported)) this.#settle(this.#reported ?? {});
  }

  /** Gives back the payment and its slot. Resolves to the number of requests that stay charged. */
  async refund(): Promise<number> {
    const held = this.#held;
    this.#held = undefined;
    if (!held) this.#payee.expectCorrections();
    await held?.settle(Object.fromEntries(Object.keys(amountsOf(this.cost)).map((unit) => [unit, 0])));
    return held ? this.#sunk : (amountsOf(this.#counted).requests ?? 0);
  }

  #settle(actual: Amounts): void {
    const held = this.#held;
    const before = this.#counted;
    const after = { ...amountsOf(before), ...actual };
    this.#held = undefined;
    this.#counted = held ? after : higherCost(before, after);
    // Only closed quotas, or a unit that a new policy has brought or dropped, can fail these. Then the estimate stands.
    if (held) {
      const requests = Math.max(0, (after.requests ?? 0) - this.#sunk);
      held.settle({ ...actual, requests }).catch(() => held.release().catch(() => {}));
    } else {
      this.#payee.expectCorrections();
      this.#chargeExcess(unpaidCost(after, before)).catch(() => {});
    }
  }

  /** With no open hold nothing can be given back, and an excess that does not fit takes all that the caller has left. */
  async #chargeExcess(excess: Cost): Promise<void> {
    if (excess === 0) return;
    const { quotas } = this.#payee;
    const { allowed, limits } = await quotas.charge(this.caller, { cost: excess });
    if (allowed || limits.length === 0) return;
    const cost = { ...amountsOf(excess) };
    for (const { limit, remaining } of limits) cost[limit.unit] = Math.min(cost[limit.unit] ?? 0, remaining);
    await quotas.charge(this.caller, { cost });
  }
}
