import type { Period } from '../model/limit.ts';
import { DAY_MS, HOUR_MS } from '../model/period.ts';
import { MONEY_UNIT } from '../policy/money.ts';
import { isPrepaid } from './credit.ts';
import { dollarFormat } from './dollars.ts';

const TIME_UNITS = [
  ['day', DAY_MS],
  ['hour', HOUR_MS],
  ['minute', 60_000],
] as const;

/** The largest unit of time that `fits`, or else seconds. */
function timeUnit(fits: (unitMs: number) => boolean): readonly [Intl.RelativeTimeFormatUnit, unitMs: number] {
  return TIME_UNITS.find(([, unitMs]) => fits(unitMs)) ?? ['second', 1000];
}

export const PLACEHOLDER = /\{(\w+)\}/g;

/** The words for amounts and times, which every page needs. */
export const COMMON_TEXTS = {
  call: 'call',
  calls: 'calls',
  rolling: '{amount} per {period}',
  rollingDays: '{amount} in any {period}',
  daily: '{amount} per day',
  weekly: '{amount} per week',
  monthly: '{amount} per month',
  prepaid: '{amount} in credit',
  concurrent: '{amount} at once',
  justNow: 'just now',
};

type CommonName = keyof typeof COMMON_TEXTS;

/** What is counted, and over what time. A limit's own figures tell whether it is prepaid. */
interface Measure {
  readonly unit: string;
  readonly period: Period;
  readonly limit?: number;
  readonly toppedUp?: number;
}

/** Texts, figures and times in a page's language. All of it is plain text, to be escaped where it is shown. */
export class Formats<Name extends string = never> {
  readonly locale: string;
  readonly #texts: Readonly<Record<Name | CommonName, string>>;
  readonly #numbers: Intl.NumberFormat;
  readonly #dollars: (millionths: number) => string;
  readonly #times: Intl.RelativeTimeFormat;

  constructor(locale: string, texts: Readonly<Record<Name | CommonName, string>>) {
    this.locale = locale;
    this.#texts = texts;
    this.#numbers = new Intl.NumberFormat(locale);
    this.#dollars = dollarFormat(locale);
    this.#times = new Intl.RelativeTimeFormat(locale);
  }

  say(name: Name | CommonName, values: Record<string, string | number> = {}): string {
    return this.#texts[name].replace(PLACEHOLDER, (placeholder, key: string) => {
      const value = values[key] ?? placeholder;
      return typeof value === 'number' ? this.number(value) : value;
    });
  }

  number(value: number): string {
    return this.#numbers.format(value);
  }

  /** An amount with no word after it: "1,500", or "$1.50" for money. */
  figure({ unit }: Pick<Measure, 'unit'>, units: number): string {
    return unit === MONEY_UNIT ? this.#dollars(units) : this.number(units);
  }

  /** Such as "50 calls" or "$20". `figure` stands in for the number. */
  quantity(unit: string, units: number, figure: string = this.figure({ unit }, units)): string {
    if (unit === MONEY_UNIT) return figure;
    return `${figure} ${unit === 'requests' ? this.say(units === 1 ? 'call' : 'calls') : unit.replaceAll('_', ' ')}`;
  }

  /** Such as "50 calls per minute". `figure` stands in for the number. */
  amount(measure: Measure, units: number, figure?: string): string {
    const { unit, period } = measure;
    const amount = this.quantity(unit, units, figure);
    if (isPrepaid(measure)) return this.say('prepaid', { amount });
    if (period.kind !== 'rolling')
      return this.say(period.kind === 'calendar' ? period.resets : 'concurrent', { amount });
    // "Per day" would pass for a budget that resets at midnight.
    return this.say(period.perMs < DAY_MS ? 'rolling' : 'rollingDays', { amount, period: this.window(period.perMs) });
  }

  /** Such as "3 hours ago". */
  ago(at: number, now: number): string {
    const [unit, unitMs] = timeUnit((size) => now - at >= size);
    return unit === 'second' ? this.say('justNow') : this.#times.format(-Math.floor((now - at) / unitMs), unit);
  }

  /** Such as "in 3 hours". */
  until(at: number, now: number): string {
    const [unit, unitMs] = timeUnit((size) => at - now >= size);
    return this.#times.format(Math.round((at - now) / unitMs), unit);
  }

  /** Such as "minute", "90 seconds" or "24 hours". */
  window(perMs: number): string {
    const [unit, unitMs] = timeUnit((size) => perMs % size === 0 && (size < DAY_MS || perMs > DAY_MS));
    const format = new Intl.NumberFormat(this.locale, { style: 'unit', unit, unitDisplay: 'long' });
    const alone = perMs === unitMs && format.formatToParts(1).find(({ type }) => type === 'unit')?.value;
    return alone || format.format(perMs / unitMs);
  }
}
