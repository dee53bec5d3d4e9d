import { firstPassing } from '../../model/bisect.ts';
import type { LimitDemand, SizeOutcome } from './types.ts';

const PERCENTS = [50, 90, 95, 99, 99.9, 100];
const MAX_SIZES = 20;

/** The round numbers in each power of ten, from fine to coarse. The last always gives few enough sizes. */
const SCALES = [[1, 1.5, 2, 3, 4, 5, 6, 8], [1, 2, 5], [1, 3], [1]];

/** Users' peak demand under one limit. */
export class Distribution {
  /** Smallest first. */
  readonly #peaks: Float64Array;

  constructor(peaks: readonly number[]) {
    this.#peaks = new Float64Array(peaks).sort();
  }

  get users(): number {
    return this.#peaks.length;
  }

  at(size: number): SizeOutcome {
    const firstAbove = firstPassing(-1, this.users, (index) => (this.#peaks[index] as number) > size);
    return { size, met: this.users - firstAbove };
  }

  percentiles(): LimitDemand['percentiles'] {
    return this.users === 0 ? [] : PERCENTS.map((percent) => ({ percent, ...this.at(this.#sizeFor(percent)) }));
  }

  /** From a size that nine users in ten would have met, to one that none would. */
  sizes(): SizeOutcome[] {
    if (this.users === 0) return [];
    const choices = SCALES.map((scale) => roundSizes(scale, this.#sizeFor(10), this.#sizeFor(100)));
    return (choices.find(({ length }) => length <= MAX_SIZES) as number[]).map((size) => this.at(size));
  }

  #sizeFor(percent: number): number {
    // In tenths of a percent, since 99.9 is not exact in binary.
    return this.#peaks[Math.ceil((this.users * Math.round(percent * 10)) / 1000) - 1] as number;
  }
}

/** From the last round size below `least`, if there is one, to the first that is `most` or more. */
function roundSizes(scale: readonly number[], least: number, most: number): number[] {
  const all = Array.from({ length: 13 }, (_, power) => scale.map((step) => step * 10 ** power))
    .flat()
    .filter(Number.isInteger);
  const reaching = (size: number): number => all.findIndex((round) => round >= size);
  return all.slice(Math.max(0, reaching(least) - 1), reaching(most) + 1);
}
