import type { Cost } from '../policy/cost.ts';
import type { UseRow } from '../settings/reports/store.ts';
import { ALLOWED, REFUSED } from '../settings/reports/use.ts';

interface UnitCount {
  readonly unit: string;
  amount: number;
  readonly next: UnitCount | undefined;
}

/** One caller's calls and cost in one hour, since they were last written for reports. */
export class Counts {
  /** The person and a machine have none. */
  readonly agent: string | undefined;
  operator: string | undefined;
  /** Since 1970. */
  hour: number;
  allowed = 0;
  refused = 0;
  /** A linked list, which is far smaller than a map. Under `requests` it has only what calls cost beyond one each. */
  private units: UnitCount | undefined = undefined;

  constructor(agent: string | undefined, operator: string | undefined, hour: number) {
    this.agent = agent;
    this.operator = operator;
    this.hour = hour;
  }

  /** Counts `calls` allowed calls that cost so much together. */
  addAllowed(calls: number, cost: Cost): void {
    this.allowed += calls;
    this.add('requests', (typeof cost === 'number' ? cost : (cost.requests ?? 1)) - calls);
    if (typeof cost === 'number') return;
    for (const unit of Object.keys(cost)) if (unit !== 'requests') this.add(unit, cost[unit] as number);
  }

  /** `amount` is below 0 where a true cost was less than its estimate. */
  add(unit: string, amount: number): void {
    if (amount === 0) return;
    let count = this.units;
    while (count !== undefined && count.unit !== unit) count = count.next;
    if (count === undefined) this.units = { unit, amount, next: this.units };
    else count.amount += amount;
  }

  /** Gives all that has been counted, and starts again from nothing. */
  take(): UseRow['amounts'] {
    const amounts: [string, number][] = [];
    if (this.allowed !== 0) amounts.push([ALLOWED, this.allowed]);
    if (this.refused !== 0) amounts.push([REFUSED, this.refused]);
    for (let count = this.units; count !== undefined; count = count.next)
      if (count.amount !== 0) amounts.push([count.unit, count.amount]);
    this.allowed = 0;
    this.refused = 0;
    this.units = undefined;
    return amounts;
  }

  /** Adds what `take` gave. */
  addAll(amounts: UseRow['amounts']): void {
    for (const [measure, amount] of amounts) {
      if (measure === ALLOWED) this.allowed += amount;
      else if (measure === REFUSED) this.refused += amount;
      else this.add(measure, amount);
    }
  }
}
