import { getOrInsert } from '../common/get-or-insert.ts';
import type { Caller } from '../policy/caller.ts';
import type { Amounts } from '../policy/cost.ts';
import { dollarsOf, MONEY_UNIT } from '../policy/money.ts';
import { type CallerKind, kindOf } from './labels.ts';

interface Sum {
  net: number;
  /** The most that `net` has been at any reading. */
  shown: number;
}

/**
 * What finished calls have cost, by kind of caller and unit. A counter must never fall, so a refund of what has been
 * read already comes off the spend that follows: after 100 is read, a refund of 30 and a call of 50 give 100 and then
 * 120.
 */
export class Spend {
  readonly #sums = new Map<CallerKind, Map<string, Sum>>();

  add(caller: Caller, amounts: Amounts, sign: 1 | -1): void {
    const sums = getOrInsert(this.#sums, kindOf(caller), () => new Map<string, Sum>());
    for (const unit in amounts) {
      const net = sign * (amounts[unit] as number);
      const sum = sums.get(unit);
      if (sum) sum.net += net;
      else sums.set(unit, { net, shown: 0 });
    }
  }

  dollars(): { caller: CallerKind; total: number }[] {
    return this.#read((unit) => unit === MONEY_UNIT).map(({ caller, total }) => ({ caller, total: dollarsOf(total) }));
  }

  /** Every unit but money. */
  units(): { caller: CallerKind; unit: string; total: number }[] {
    return this.#read((unit) => unit !== MONEY_UNIT);
  }

  #read(isWanted: (unit: string) => boolean): { caller: CallerKind; unit: string; total: number }[] {
    return [...this.#sums].flatMap(([caller, sums]) =>
      [...sums].flatMap(([unit, sum]) => {
        if (!isWanted(unit)) return [];
        sum.shown = Math.max(sum.shown, sum.net);
        return { caller, unit, total: sum.shown };
      }),
    );
  }
}
