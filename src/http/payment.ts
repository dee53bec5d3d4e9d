import type { Quotas } from '../engine/quotas.ts';
import type { Allowed, Decision, Held, Refused } from '../model/decision.ts';
import type { Caller } from '../policy/caller.ts';
import type { Amounts, Cost } from '../policy/cost.ts';
import { amountsOf, isFree } from './costs.ts';
import type { OpenResponse } from './message.ts';
import { watchForPause } from './pause.ts';

export type Payee = Pick<Quotas, 'charge' | 'hold' | 'onPause' | 'policy'>;

export interface Bill {
  readonly cost: Cost;
  /** How many messages the request has that spend no quota. */
  readonly overhead?: number | undefined;
  /** How many calls it has that run side by side. Default 1. */
  readonly slots?: number | undefined;
}

export type Sale =
  | { readonly decision: Allowed; readonly payment: Payment }
  | { readonly decision: Refused; readonly payment?: undefined };

/**
 * Takes a request's payment as a hold, unless it is free. `earlier` is what the same request has paid so far. It is
 * given back first, so one slot does, and a wait is true.
 */
export async function pay(
  quotas: Payee,
  caller: Caller,
  bill: Bill,
  response: OpenResponse | undefined,
  earlier?: Payment,
): Promise<Sale> {
  if (earlier) await earlier.refund();
  const cost = isFree(bill.cost) ? 0 : bill.cost;
  const options = { cost, overhead: bill.overhead, slots: bill.slots };
  const onDecided = caller.agent !== undefined && response ? watchForPause(quotas, caller, response) : undefined;
  let decision: Decision | undefined;
  try {
    decision = await (cost === 0 ? quotas.charge(caller, options) : quotas.hold(caller, options));
  } finally {
    onDecided?.(decision?.allowed === true);
  }
  if (!decision.allowed) return { decision };

  const payment = new Payment(caller, cost, decision, quotas.policy.units);
  if (response) response.onOver(() => payment.end());
  else void payment.end();
  return { decision, payment };
}

/** What one request has paid, from its admission until its true cost is known. */
export class Payment {
  readonly caller: Caller;
  readonly cost: Cost;
  readonly decision: Allowed;
  /** Those in which a true cost may be reported. */
  readonly units: ReadonlySet<string>;
  readonly #held: Held | undefined;
  #reported: Amounts | undefined;
  #over = false;

  constructor(caller: Caller, cost: Cost, decision: Allowed | Held, units: ReadonlySet<string>) {
    this.caller = caller;
    this.cost = cost;
    this.units = units;
    this.decision = decision;
    this.#held = 'settle' in decision ? decision : undefined;
  }

  /** Takes the true cost in some of `units`. It is counted when the response is over, so a stream keeps its slot. */
  report(amounts: Amounts): void {
    this.#reported = { ...this.#reported, ...amounts };
    if (this.#over) void this.end();
  }

  /** The response is over. The hold stays open to further reports, since a handler may outlast its client. */
  end(): Promise<unknown> | undefined {
    this.#over = true;
    // It fails only for a unit that a new policy has brought. Then the estimate stands.
    const revising = this.#reported && this.#held?.revise(this.#reported).catch(() => {});
    const freeing = this.#held?.freeSlots();
    return revising ? Promise.all([revising, freeing]) : freeing;
  }

  /** The client has given the call up, though its response is still open. */
  cancel(): void {
    void this.#held?.freeSlots();
  }

  /** Gives back the payment and its slot. */
  async refund(): Promise<void> {
    await this.#held?.settle(Object.fromEntries(Object.keys(amountsOf(this.cost)).map((unit) => [unit, 0])));
  }
}
