import type { Caller } from '../policy/caller.ts';
import type { Cost } from '../policy/cost.ts';
import type { Policy } from '../policy/policy.ts';
import type { Allowed, Decision, Held, Refused } from '../quota/decision.ts';
import type { Quotas } from '../quotas.ts';
import { isFree, unpaidCost } from './costs.ts';
import type { OpenResponse } from './message.ts';
import { chargeAndWatch } from './pause.ts';
import { type Payee, Payment } from './payment.ts';

export type TillQuotas = Pick<Quotas, 'charge' | 'hold' | 'onPause' | 'policy'>;

export interface Bill {
  readonly cost: Cost;
  /** How many messages the request has that spend no quota. */
  readonly overhead?: number | undefined;
}

export type Sale =
  | { readonly decision: Allowed; readonly payment: Payment }
  | { readonly decision: Refused; readonly payment?: undefined };

const tills = new WeakMap<TillQuotas, Till>();

/** The one till of these quotas, for a new guard. With a second guard, one may have to undo what the other took. */
export function tillFor(quotas: TillQuotas): Till {
  const known = tills.get(quotas);
  known?.expectCorrections();
  const till = known ?? new Till(quotas);
  tills.set(quotas, till);
  return till;
}

/** Takes requests' payments: as a hold if there is a slot to keep or a cost to correct, else as a cheaper charge. */
export class Till implements Payee {
  readonly quotas: TillQuotas;
  #corrects = false;
  #policy: Policy | undefined;
  #hasSlots = false;

  constructor(quotas: TillQuotas) {
    this.quotas = quotas;
  }

  expectCorrections(): void {
    this.#corrects = true;
  }

  /** `earlier` is what the same request has paid so far. It is given back first, so one slot does, and a wait is true. */
  async take(caller: Caller, bill: Bill, response: OpenResponse | undefined, earlier?: Payment): Promise<Sale> {
    const { quotas } = this;
    const sunk = earlier ? await earlier.refund() : 0;
    const cost = isFree(bill.cost) ? 0 : bill.cost;
    const credit = earlier?.caller === caller ? sunk : 0;
    const options = { cost: credit === 0 ? cost : unpaidCost(cost, credit), overhead: bill.overhead };
    const hasSlots = this.#policyHasSlots();
    const holds = cost !== 0 && (cost !== 1 || hasSlots || this.#corrects || quotas.policy.units.size > 1);
    const pay = (): Promise<Decision> => (holds ? quotas.hold(caller, options) : quotas.charge(caller, options));
    const decision = await (caller.agent === undefined || !response
      ? pay()
      : chargeAndWatch(quotas, caller, response, pay));
    if (!decision.allowed) return { decision };
    if (!holds) return { decision, payment: new Payment(this, caller, { cost, held: undefined, sunk: 0 }) };

    const payment = new Payment(this, caller, { cost, held: decision as Held, sunk: credit });
    if (response) response.onOver(() => payment.end(hasSlots));
    else payment.end(hasSlots);
    return { decision, payment };
  }

  #policyHasSlots(): boolean {
    const { policy } = this.quotas;
    if (policy !== this.#policy) {
      this.#policy = policy;
      this.#hasSlots = policy.limits.some(({ period }) => period.kind === 'concurrent');
    }
    return this.#hasSlots;
  }
}
